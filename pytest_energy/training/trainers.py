"""What the trainers' callbacks share: the phases of a run, its figures, its file and resuming."""

import atexit
import contextlib
import os
import uuid
import warnings
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import EnergyError
from ..instruments.accelerators import wait_for_queued_work
from ..reports.formats import check_report_path, write_report
from ..results.file import read_results
from ..runtime.system import time
from ..sources.pool import Sources
from ..warning import CodedWarning
from .exchange import TIMEOUT_SECONDS, Topic
from .parts import Part
from .phases import TRAIN, PhaseRecorder
from .recording import Recording
from .resuming import from_plain, rolled_back, to_plain
from .totals import Totals, times

_SHARE_FOR_KEEPING = 0.0005
_KEEPING_SECONDS = 1.0, 30.0
"""The shortest and the longest time between two writes of a running job's file."""
_UNCOUNTED = CodedWarning(
    "the run was resumed from a checkpoint without figures, so its first steps are not counted",
    "resumed-uncounted",
)


class TrainingRun:
    """The core of an `EnergyCallback`. A trainer's hooks tell it what happens.

    Args:
        save: A results file (``.json``) or a report, kept up to date while the run goes on.
        name: The run's name in them.
        grid_intensity, price, sources: As in `Recorder`.
        timeout: The seconds to wait for another rank's figures.
    """

    def __init__(
        self,
        save: str | os.PathLike[str] | None = None,
        *,
        name: str = "training",
        grid_intensity: float | None = None,
        price: float | None = None,
        sources: Sources = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        self._path, self._timeout = None if save is None else Path(save).absolute(), timeout
        if self._path:
            check_report_path(self._path)
        self.recorder = PhaseRecorder(
            name, grid_intensity=grid_intensity, price=price, sources=sources, memory=False
        )
        """This process's figures, under "train", "evaluate", "predict" and "save"."""
        self.job: Recording = self.recorder.recording()
        """The whole job's, as of the last log. Every rank has them once training has ended."""
        self._run, self._epochs = uuid.uuid4().hex, 0.0
        self._begin_here()

    def _begin_here(self) -> None:
        self._training: contextlib.ExitStack | None = None
        self._phase: tuple[str, contextlib.ExitStack] | None = None
        self._topic: Topic | None = None
        self._turn, self._keep_at, self._has_crashed = 0, 0.0, False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("_training", "_phase", "_topic", "_at_exit"))

    def _begin_training(self, steps_before: int) -> None:
        self._end_windows()
        if steps_before and not (self.recorder.earlier or self.recorder.steps):
            nothing = replace(self.job, windows={TRAIN: replace(self.job.total, name=TRAIN)})
            self.recorder.earlier = nothing.with_each(
                lambda t: t.warned(_UNCOUNTED, lower_bound=True)
            )
        self._training, self._has_crashed, self._keep_at = contextlib.ExitStack(), False, 0.0
        self._training.enter_context(self.recorder.training())
        self.recorder._part()  # the first looks the machine up, which no step should pay for
        self._at_exit = partial(_keep_at_exit, weakref.ref(self), os.getpid())
        atexit.register(self._at_exit)
        self._training.callback(atexit.unregister, self._at_exit)

    def _count_samples(self, batch: object, share: float = 1) -> None:
        """`share` is this rank's, where several work on one batch."""
        if self._phase:
            self.recorder.add_units(self._phase[0], _size_of(batch) * share)
        else:
            self.recorder.samples += _size_of(batch) * share

    def _count_steps(self, steps: int, epochs: float) -> None:
        self.recorder.steps += steps
        self._epochs += epochs
        if steps and self._path and time.perf_counter() >= self._keep_at:
            self._keep()

    def _enter(self, name: str) -> bool:
        """Open a window, unless it would lie inside another."""
        if self._phase:
            return False
        self._phase = name, contextlib.ExitStack()
        self._phase[1].enter_context(self.recorder.measure(name))
        return True

    def _leave(self) -> None:
        phase, self._phase = self._phase, None
        if phase:
            phase[1].close()

    @contextlib.contextmanager
    def _during(self, name: str) -> Iterator[None]:
        is_outermost = self._enter(name)
        try:
            yield
        finally:
            if is_outermost:
                self._leave()
                self._keep()

    def _end_windows(self) -> None:
        self._leave()
        training, self._training = self._training, None
        if training:
            wait_for_queued_work()
            training.close()

    def _end(self) -> None:
        """At the end of training, or of an evaluation on its own, which every rank reaches."""
        self._end_windows()
        self._meet(everyone=True)
        if not self.recorder._group().rank:
            self._write(self.job)

    def _crash(self) -> None:
        """Any rank writes then, since torchrun is about to kill the others."""
        if self._training or self._phase:
            self._end_windows()
            self._has_crashed = True
            self._keep()

    def _post(self) -> tuple[Topic, Part]:
        group, part = self.recorder._group(), self.recorder._part()
        if not self._topic or self._topic.group.store is None:
            self._topic = group.next_topic(f"trainer/{self.recorder.name}")
            self._run = self._topic.agree_on(self._run)
        self._topic.post(part, self._turn)
        return self._topic, part

    def _meet(self, everyone: bool = False) -> bool:
        """Bring `job` up to date at a point that every rank passes. Tells whether this one did."""
        self._turn += 1
        topic, part = self._post()
        if topic.group.rank and not everyone:
            return False
        parts, missing = topic.read(part, self._turn, 0 if self._has_crashed else self._timeout)
        if everyone:
            topic.leave(missing, self._turn)
        self.job = self.recorder._job(parts, missing)
        return True

    def _await_others(self) -> None:
        """After a `_meet`. A rank that went ahead would count its wait for them as training."""
        if self._topic:
            self._topic.await_all(self._turn, self._timeout)

    def _keep(self) -> None:
        """Write what is known without waiting, at a point that other ranks need not pass."""
        began = time.perf_counter()
        topic, part = self._post()
        if self._has_crashed or not topic.group.rank:
            # Once all have met for the last time, the others have nothing more to tell.
            is_over = not (self._training or self._has_crashed)
            job = self.recorder._job(*topic.read(part, self._turn + (not is_over)))
            self.job = self.job if self._training and job.missing else job
            self._write(job)
        now, (shortest, longest) = time.perf_counter(), _KEEPING_SECONDS
        self._keep_at = now + min(longest, max(shortest, (now - began) / _SHARE_FOR_KEEPING))

    def _write(self, job: Recording) -> None:
        if not self._path:
            return
        ended = not (self._training or self._has_crashed)
        training = self._figures_of(job) | {"ended": ended} | self._state_of(job)
        notes = [] if ended else ["The run had not ended when this was written."]
        results = replace(job.results(), notes=tuple(notes), unknown={"training": training})
        try:
            write_report(results, self._path, grid_intensity=job.total.grid_intensity)
        except EnergyError as error:  # a full disk must not end the training
            warnings.warn(f"the run's energy was not saved: {error}", stacklevel=2)

    def figures(self) -> dict[str, float]:
        """The figures of `job` that the loggers get. One that is unknown is left out."""
        return self._figures_of(self.job)

    def _figures_of(self, job: Recording) -> dict[str, float]:
        train = job.get(TRAIN) or Totals(TRAIN)
        found = {
            "joules": job.total.joules,
            **{f"{name}_joules": each.joules for name, each in job.items()},
            "joules_per_step": times(train.joules, 1 / train.count if train.count else None),
            "joules_per_sample": train.joules_per_unit,
            "joules_per_epoch": times(train.joules, 1 / self._epochs if self._epochs else None),
            "estimated": float(job.total.provenance != "measured"),
            "lower_bound": float(job.total.is_lower_bound),
        }
        return {name: value for name, value in found.items() if value is not None}

    def _logged(self) -> dict[str, float]:
        return {f"energy/{name}": value for name, value in self.figures().items()}

    def _state_of(self, job: Recording) -> dict[str, Any]:
        return {"run": self._run, "epochs": self._epochs, "job": to_plain(job)}

    def _resume(self, state: Mapping[str, Any]) -> None:
        """Go on from a checkpoint's figures, and from what the file knows of the time after it."""
        job, later = from_plain(state["job"]), self._latest_of(state["run"])
        self._end_windows()
        if later and later.total.seconds > job.total.seconds:
            job = rolled_back(later, job)
        self.recorder.begin_again(job)
        self.job, self._run, self._epochs = job, state["run"], state["epochs"]

    def _latest_of(self, run: str) -> Recording | None:
        found = [self.job] if run == self._run else []
        with contextlib.suppress(EnergyError, KeyError, ValueError):
            if self._path and self._path.suffix.lower() == ".json":
                kept = read_results(self._path).unknown["training"]
                found += [from_plain(kept["job"])] if kept["run"] == run else []
        return max(found, key=lambda job: job.total.seconds, default=None)


def _keep_at_exit(run: "weakref.ref[TrainingRun]", pid: int) -> None:
    if (alive := run()) and pid == os.getpid():
        alive._crash()


def _size_of(batch: Any) -> int:
    """The length of the first array or list of texts in a batch, or 0 if it has none."""
    if isinstance(graphs := getattr(batch, "num_graphs", None), int):  # PyTorch Geometric's
        return graphs
    if hasattr(batch, "shape"):
        return int(batch.shape[0]) if len(batch.shape) else 0
    if isinstance(batch, list | tuple) and batch and isinstance(batch[0], str):
        return len(batch)
    if isinstance(batch, Mapping):
        batch = batch.values()
    elif not isinstance(batch, list | tuple):
        batch = vars(batch).values() if hasattr(batch, "__dataclass_fields__") else ()
    return next(filter(None, map(_size_of, batch)), 0)
