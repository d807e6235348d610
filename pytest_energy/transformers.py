"""`EnergyCallback` for Hugging Face's `Trainer`."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from .errors import EnergyError, needs_extra
from .training.phases import EVALUATE, PREDICT, SAVE
from .training.trainers import TrainingRun

with needs_extra("transformers"):
    from transformers import Trainer, TrainerCallback

_STATE = "pytest_energy"
"""Not the class's name, by which the trainer would put a new callback in this one's place."""


class EnergyCallback(TrainingRun, TrainerCallback):  # type: ignore[misc]
    """Records the energy of training, evaluation and saving apart, for the whole job.

    >>> energy = EnergyCallback(save="energy.json")
    >>> Trainer(model, args, train_dataset=data, callbacks=[energy]).train()
    >>> energy.job["train"].joules_per_unit, energy.figures()["joules_per_epoch"]

    The arguments are those of `TrainingRun`.
    """

    _epoch = 0.0
    _share = 1.0

    def _attach(self) -> None:
        """Stand around some of the trainer's methods.

        Its hooks tell neither when an evaluation or a save begins, nor of a batch or a crash, and
        its loggers get a log before any callback of the user's. Nor do they hand over the trainer.
        """
        frame: Any = sys._getframe()
        while frame and not isinstance(trainer := frame.f_locals.get("self"), Trainer):
            frame = frame.f_back
        if not frame:
            raise EnergyError("EnergyCallback works only among the callbacks of a Trainer")
        if self in (attached := vars(trainer).setdefault("_energy_callbacks", [])):
            return
        attached.append(self)
        # A callback that is added later first meets the trainer inside `train`.
        arounds: dict[str, Callable[..., Any]] = {
            "train": self._guard, "_run_epoch": self._guard, "log": self._log,
            "training_step": self._step, "prediction_step": self._step,
            "evaluate": functools.partial(self._evaluate, EVALUATE),
            "predict": functools.partial(self._evaluate, PREDICT),
            "save_model": self._save, "_save_checkpoint": self._checkpoint,
        }  # fmt: skip
        for name, around in arounds.items():
            if method := getattr(trainer, name, None):
                wrapper = functools.partial(self._if_listed, around, trainer, method)
                setattr(trainer, name, functools.update_wrapper(wrapper, method))
        sizes = (getattr(trainer, f"get_{kind}_size", lambda: 1)() for kind in ("tp", "cp", "sp"))
        self._share = 1 if (ranks := math.prod(sizes)) == 1 else 1 / ranks

    def _if_listed(
        self, around: Callable[..., Any], trainer: Any, method: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        call = functools.partial(method, *args, **kwargs)
        return around(trainer, call) if self in trainer.callback_handler.callbacks else call()

    def _guard(self, trainer: Any, call: "functools.partial[Any]") -> Any:
        try:
            return call()
        except BaseException:
            self._crash()
            raise

    def _step(self, trainer: Any, call: "functools.partial[Any]") -> Any:
        if self._training or self._phase:
            batch = call.args[1] if len(call.args) > 1 else call.keywords.get("inputs")
            self._count_samples(batch, self._share)
        return call()

    def _evaluate(self, name: str, trainer: Any, call: "functools.partial[Any]") -> Any:
        if self._training:
            with self._during(name):
                return call()
        self._enter(name)
        result = self._guard(trainer, call)
        self._end()
        return result

    def _save(self, trainer: Any, call: "functools.partial[Any]") -> Any:
        with self._during(SAVE):
            return call()

    def _checkpoint(self, trainer: Any, call: "functools.partial[Any]") -> Any:
        self._meet(everyone=True)
        trainer.state.stateful_callbacks[_STATE] = self._state_of(self.job)
        with self._during(SAVE):
            result = call()
            self._await_others()
        return result

    def _log(self, trainer: Any, call: "functools.partial[Any]") -> Any:
        """Only the trainer's own logs get the figures: a user's may come from one rank alone."""
        logs = call.args[0] if call.args else call.keywords["logs"]
        ends_evaluation = self._phase and any(name.endswith("_runtime") for name in logs)
        if ends_evaluation:
            self._leave()
        is_own = self._training and ("learning_rate" in logs or "train_loss" in logs)
        if (ends_evaluation or is_own) and self._meet():
            logs.update(self._logged())
        return call()

    def on_init_end(self, *hook: Any, **more: Any) -> None:
        self._attach()

    def on_train_begin(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        self._attach()
        if state.global_step and _STATE in state.stateful_callbacks:
            self._resume(state.stateful_callbacks[_STATE])
        self._epoch = state.epoch or 0.0
        self._begin_training(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        before, self._epoch = self._epoch, state.epoch
        self._count_steps(1, max(0.0, state.epoch - before))

    def on_prediction_step(self, *hook: Any, **more: Any) -> None:
        if not self._phase:
            self._attach()

    def on_train_end(self, *hook: Any, **more: Any) -> None:
        self._end()
