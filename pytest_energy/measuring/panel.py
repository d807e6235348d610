"""Several instruments, worked as one. None of them can make the code under test fail."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..errors import EnergyError
from ..instruments.protocol import Instrument, Observation, Occasion, Round, Setting, Stage, Turn
from ..instruments.registry import wanted
from ..warning import CodedWarning

Kinds = Sequence[type[Instrument]]


class Panel:
    def __init__(self, setting: Setting, occasion: Occasion, kinds: Kinds | None = None) -> None:
        self._working = [kind(setting, occasion) for kind in kinds or wanted(setting, occasion)]
        self._failures: list[Observation] = []

    def _try(self, instrument: Instrument, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except EnergyError:  # the user asked for something that cannot be done
            raise
        except Exception as error:
            text = f"the instrument {type(instrument).__name__} failed: {error!r}"
            unknown = dict.fromkeys(metric.name for metric in instrument.metrics)
            self._failures.append(Observation(unknown, [CodedWarning(text, "failed")], unknown))
            self._working = [each for each in self._working if each is not instrument]
            return None

    def _merged(self, parts: list[Observation | None]) -> Observation:
        seen = parts[0] if parts and parts[0] else Observation({})
        for part in parts[1:] + self._failures:
            if part:
                seen.merge(part)
        return seen

    def start(self) -> None:
        for instrument in self._working:
            try:
                self._try(instrument, instrument.start)
            except BaseException:
                self._working = self._working[: self._working.index(instrument)]
                self.stop()
                raise

    def stop(self) -> Observation:
        return self._merged([self._try(i, i.stop) for i in self._working[::-1]])

    def summarize(self, rounds: Sequence[Round]) -> Observation:
        return self._merged([self._try(i, i.summarize, rounds) for i in self._working[::-1]])

    def wants_more(self) -> bool:
        return any(self._try(i, i.wants_more) for i in self._working)

    def next_calls(self) -> int:
        return max((self._try(i, i.next_calls) or 0 for i in self._working), default=0)

    @contextlib.contextmanager
    def during(self, stage: Stage, turn: Turn) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for instrument in self._working:
                context = instrument.during(stage, turn)
                self._try(instrument, context.__enter__)
                if instrument in self._working:
                    stack.callback(self._try, instrument, context.__exit__, None, None, None)
            yield
