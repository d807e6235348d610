"""`EnergyCallback` for Lightning's `Trainer`."""

import functools
import math
import sys
from importlib.util import find_spec
from typing import Any

from .errors import needs_extra
from .training.phases import EVALUATE, PREDICT, SAVE
from .training.trainers import TrainingRun

with needs_extra("lightning"):
    # Lightning has two names, and a trainer of one refuses the callbacks of the other.
    if "lightning" not in sys.modules and (
        "pytorch_lightning" in sys.modules
        or (not find_spec("lightning") and find_spec("pytorch_lightning"))
    ):
        from pytorch_lightning import Callback
    else:
        from lightning.pytorch import Callback


class EnergyCallback(TrainingRun, Callback):  # type: ignore[misc]
    """Records the energy of training, evaluation and saving apart, for the whole job.

    >>> energy = EnergyCallback(save="energy.json")
    >>> Trainer(callbacks=[energy]).fit(model, loader)
    >>> energy.job["train"].joules_per_unit, energy.figures()["joules_per_epoch"]

    The arguments are those of `TrainingRun`.
    """

    _step = 0
    _is_fitting = False

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        """No hook tells when a checkpoint has been written, so stand around that method."""
        self._is_fitting, self._has_crashed = stage == "fit", False
        self._unwrap(trainer)
        trainer.save_checkpoint = functools.partial(self._save, trainer.save_checkpoint)

    def _unwrap(self, trainer: Any) -> None:
        if getattr(trainer.save_checkpoint, "func", None) == self._save:
            trainer.save_checkpoint = trainer.save_checkpoint.args[0]

    def _save(self, save: Any, /, *args: Any, **kwargs: Any) -> None:
        self._meet()
        with self._during(SAVE):
            save(*args, **kwargs)

    def _log(self, trainer: Any) -> None:
        """Straight to the loggers: the module's `log` would average a running total."""
        if trainer.is_global_zero:
            step = trainer.fit_loop.epoch_loop._batches_that_stepped  # as in Lightning's own rows
            for logger in trainer.loggers:
                logger.log_metrics(self._logged(), step=step)

    def state_dict(self) -> dict[str, Any]:
        return self._state_of(self.job)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._is_fitting:  # testing the best checkpoint takes nothing back
            self._resume(state)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._step = trainer.global_step
        self._begin_training(self._step)

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        steps, self._step = trainer.global_step - self._step, trainer.global_step
        self._count_samples(batch)
        self._count_steps(steps, 1 / (trainer.num_training_batches or math.inf))
        every = trainer.log_every_n_steps
        if steps and every and trainer.loggers and self._step % every < steps:
            self._meet()
            self._log(trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if math.isinf(trainer.num_training_batches):  # a stream tells its length only now
            self._count_steps(0, 1)

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._enter(EVALUATE)

    def on_predict_start(self, trainer: Any, module: Any) -> None:
        self._enter(PREDICT)

    def on_validation_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, *place: int, **more: int
    ) -> None:
        self._count_samples(batch)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        self._leave()

    on_test_start = on_validation_start
    on_test_batch_end = on_predict_batch_end = on_validation_batch_end
    on_test_end = on_predict_end = on_validation_end

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._crash()

    def teardown(self, trainer: Any, module: Any, stage: str) -> None:
        self._unwrap(trainer)
        self._end()
        self._log(trainer)
