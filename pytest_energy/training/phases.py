"""`PhaseRecorder`: the recorder behind the trainers' callbacks."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from ..instruments.accelerators import wait_for_queued_work
from .parts import Part
from .recorder import Recorder
from .recording import Recording

TRAIN, EVALUATE, PREDICT, SAVE, DISCARDED = "train", "evaluate", "predict", "save", "discarded"


class PhaseRecorder(Recorder):
    """A recorder in which training is all that no other window covers.

    So a step costs no reading of the sensors, and no wait for a GPU.
    """

    steps = 0
    samples: float = 0
    earlier: Recording | None = None
    """The whole job's figures from before it was resumed."""

    def begin_again(self, earlier: Recording | None) -> None:
        self._forget()
        self.steps, self.samples, self.earlier = 0, 0, earlier

    def training(self) -> contextlib.AbstractContextManager[object]:
        self._windows.setdefault(TRAIN, self._totals_of(TRAIN))
        return self._in_total(TRAIN)

    def _own(self) -> Recording:
        with self._lock:
            total, is_training = self._total, any(name == TRAIN for name, _ in self._open)
            if self._stretch and is_training:
                wait_for_queued_work()
                total = total.plus(self._read_stretch(self._stretch))
            now = replace(super()._own(), total=total)
            between = self._elapsed().without(total, now.between.name)
            if TRAIN not in now.windows:
                return now
            rest, covered = total, self._coverage.get(None, {})
            for name in now.windows.keys() - {TRAIN}:
                rest, part = rest.without(now[name], TRAIN), self._coverage.get(name, {})
                covered = {a: c.less(part[a]) if a in part else c for a, c in covered.items()}
            self._coverage = self._coverage | {TRAIN: covered}
            train = replace(rest, name=TRAIN, count=self.steps, units=self.samples)
            if total.count < 2:
                between = replace(self._empty, name=between.name)
            return replace(now, windows=now.windows | {TRAIN: train}, between=between)

    def recording(self) -> Recording:
        group, earlier = self._group(), self.earlier
        if earlier and group.size > 1:
            earlier = earlier.ranks.get(group.rank)
        return replace(earlier, ranks={}, machines={}).then(self._own()) if earlier else self._own()

    def _job(self, parts: Mapping[int, Part], missing: list[int]) -> Recording:
        job = super()._job(parts, missing)
        return self.earlier.then(job) if self.earlier else job
