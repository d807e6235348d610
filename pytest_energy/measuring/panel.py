"""Several instruments, worked as one. None of them can make the code under test fail."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from operator import index
from typing import Any, TypeVar

from ..errors import EnergyError
from ..instruments.protocol import Instrument, Observation, Occasion, Round, Setting, Stage, Turn
from ..instruments.registry import wanted
from ..warning import CodedWarning

T = TypeVar("T")
Kinds = Sequence[type[Instrument]]


class Panel:
    """The instruments of one result. One that fails is dropped, and its figures are unknown."""

    def __init__(self, setting: Setting, occasion: Occasion, kinds: Kinds | None = None) -> None:
        self._working: list[Instrument] = []
        self._failures: list[Observation] = []
        for kind in kinds or wanted(setting, occasion):
            try:
                if kind.is_wanted(setting):
                    self._working.append(kind(setting, occasion))
            except Exception as error:
                self._drop(kind, error)

    def _drop(self, kind: type[Instrument], error: Exception) -> None:
        if isinstance(error, EnergyError):  # the user asked for something that cannot be done
            raise error
        text = f"the instrument {kind.__name__} failed: {error!r}"
        unknown = dict.fromkeys(metric.name for metric in kind.metrics)
        self._failures.append(Observation(unknown, [CodedWarning(text, "failed")], unknown))
        self._working = [each for each in self._working if type(each) is not kind]

    def _try(self, instrument: Instrument, action: Callable[[Instrument], T]) -> T | None:
        try:
            return action(instrument)
        except Exception as error:
            self._drop(type(instrument), error)
            return None

    def _observe(self, action: Callable[[Instrument], object]) -> Observation:
        seen = Observation({})
        for instrument in self._working[::-1]:
            if part := self._try(instrument, lambda each: _checked(action(each), each)):
                seen.merge(part)
        for failure in self._failures:
            seen.merge(failure)
        return seen

    def start(self) -> None:
        for instrument in self._working:
            try:
                self._try(instrument, lambda each: each.start())
            except BaseException:
                self._working = self._working[: self._working.index(instrument)]
                self.stop()
                raise

    def stop(self) -> Observation:
        return self._observe(_stop)

    def summarize(self, rounds: Sequence[Round]) -> Observation:
        return self._observe(lambda each: each.summarize(rounds))

    def wants_more(self) -> bool:
        return any(self._try(i, lambda each: bool(each.wants_more())) for i in self._working)

    def next_calls(self) -> int:
        counts = [self._try(i, lambda each: index(each.next_calls())) for i in self._working]
        return max((count or 0 for count in counts), default=0)

    @contextlib.contextmanager
    def during(self, stage: Stage, turn: Turn) -> Iterator[None]:
        def enter(instrument: Instrument) -> None:
            context = instrument.during(stage, turn)
            context.__enter__()
            stack.callback(self._try, instrument, lambda _: context.__exit__(None, None, None))

        with contextlib.ExitStack() as stack:
            for instrument in self._working:
                self._try(instrument, enter)
            yield


def _stop(instrument: Instrument) -> Observation:
    seen = instrument.stop()
    if instrument.occasion == "rounds" and isinstance(seen, Observation):
        for name, value in seen.values.items():  # all of them are added up, declared or not
            _check_number(name, value)
    return seen


def _check_number(name: str, value: object) -> None:
    if value is not None and not isinstance(value, (int, float, Real)):
        raise TypeError(f"it gave {value!r:.50} for {name}, not a number")


def _checked(seen: Any, instrument: Instrument) -> Observation:
    """Refuse here what would raise later, in the middle of the user's code."""
    if not isinstance(seen, Observation):
        raise TypeError(f"it gave a {type(seen).__name__}, not an Observation")
    for metric in instrument.metrics:
        _check_number(metric.name, seen.values.get(metric.name))
    for name, room in seen.unseen.items():
        _check_number(name, room)
    for warning in seen.warnings:
        if not isinstance(warning, CodedWarning):
            raise TypeError(f"it gave the warning {warning!r:.50}, not a CodedWarning")
    return seen
