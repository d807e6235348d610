"""The energy of one call, from a benchmark's rounds.

A fine sensor is read around each round. A coarse one gives the mean power of a whole turn.
"""

import contextlib
from collections.abc import Iterator, Sequence

from ... import stats
from ...results.metrics import JOULES
from ...runtime.system import math
from ...sources.protocol import Reading
from ...warning import CodedWarning
from ..protocol import Instrument, Observation, Occasion, Round, Setting, Stage, Turn, per_call
from . import escapes, observed
from .coarse import StepWatcher
from .idle import idle_watts, net_joules

_NEGLIGIBLE_SETUP_SHARE = 0.01


class EnergyOfRounds(Instrument):
    """The instrument that gives the joules of one call, from rounds of many."""

    metrics = (JOULES,)
    watches = ("rounds",)

    def __init__(self, setting: Setting, occasion: Occasion) -> None:
        self.setting, self.occasion, self._sensors = setting, occasion, setting.sensors
        self._idle = idle_watts(setting.sensors) if setting.idle else None
        self._turn_watts: list[dict[str, Reading]] = []
        self._watching: tuple[StepWatcher, int, float] | None = None
        self._busy_seconds = self._setup_share = 0.0
        self._warnings: list[CodedWarning] = []
        self._paused: list[CodedWarning] = []
        self._escaped = self._on_tick = False
        self._own_seconds = self._machine_seconds = 0.0

    def start(self) -> None:
        self._start = self._sensors.start(self._sensors.fine, on_tick=self._on_tick)

    def stop(self) -> Observation:
        sensors = self._sensors
        end = sensors.end(sensors.fine, on_tick=self._on_tick)
        warnings: list[CodedWarning] = []
        seconds, cpu_seconds, domains = sensors.between(sensors.fine, self._start, end, warnings)
        self._busy_seconds += seconds
        joules = {name: reading.joules for name, reading in domains.items()}
        values = {f"domain {name}": each for name, each in joules.items()}
        values.update(
            cpu_seconds=cpu_seconds, joules=None if sensors.coarse else sensors.total(joules)
        )
        self._paused = self._paused or [w for w in warnings if w.code == "counter-paused"]
        # Rounds add up to a long window, so of the other warnings only failed reads matter.
        return Observation(values, [warning for warning in warnings if warning.code == "unknown"])

    @contextlib.contextmanager
    def during(self, stage: Stage, turn: Turn) -> Iterator[None]:
        sensors = self._sensors
        self._on_tick = stage != "warm-up"
        if stage != "turn" and (stage != "setups" or self._setup_share < _NEGLIGIBLE_SETUP_SHARE):
            yield
            return
        escapes_before, busy_before = escapes(sensors), sensors.own_share.start()
        with StepWatcher(sensors) as watcher:
            self._busy_seconds, start = 0.0, sensors.clock.now()
            self._watching = watcher, turn.steps, start
            yield
            self._watching, end = None, sensors.clock.now()
        watts = watcher.watts(start, end, self._warnings)
        if stage == "setups":
            both, share = self._turn_watts[-1], self._setup_share
            self._turn_watts[-1] = {n: _without_setup(both[n], watts[n], share) for n in both}
            return
        self._escaped |= escapes(sensors) != escapes_before
        if busy := sensors.own_share.since(busy_before, end - start):
            self._own_seconds += busy[0]
            self._machine_seconds += busy[1]
        self._turn_watts.append(watts)
        self._setup_share = 1 - self._busy_seconds / (end - start) if watts else 0.0

    def wants_more(self) -> bool:
        return bool(self._watching and not self._watching[0].has(*self._watching[1:]))

    def summarize(self, rounds: Sequence[Round]) -> Observation:
        sensors, calls = self._sensors, sum(each.calls for each in rounds)
        seconds = sum(each.seconds for each in rounds)
        rows = [self._by_domain(each, self._turn_watts[each.turn]) for each in rounds]
        turns = {each.turn for each in rounds}
        warnings, domains = [*self._warnings, *self._paused], {}
        for channel, domain in ((c, d) for c in sensors.channels for d in c.domains):
            name = domain.name
            values = [value for row in rows if (value := row[name]) is not None]
            if len(values) < len(rows):
                domains[name] = channel.reading(None)
                continue
            never_rests = channel.provenance == "measured" and not domain.may_rest
            if never_rests and not channel.coarse:
                values = _until_last_step(values)
            counts = [each.calls for each in rounds[: len(values)]]
            joules = sum(v * count for v, count in zip(values, counts, strict=True)) / sum(counts)
            if channel.coarse:
                doubts = [self._turn_watts[turn][name].uncertainty or 0 for turn in turns]
                doubt = math.hypot(*doubts) / len(doubts) * seconds / calls
            elif sensors.counts_ticks:  # which were waited for, and what is left shows as spread
                doubt = 0.0
            else:
                doubt = joules * min(1, channel.resolution_seconds / (seconds or 1))
                if channel.too_short(seconds):
                    text = f"the run was too short for {channel.name}: raise min_time"
                    warnings.append(CodedWarning(text, "too-short"))
            if not joules and never_rests:
                domains[name] = channel.standing_still(domain, warnings)
                continue
            spread = stats.margin(stats.batch_means(values))
            domains[name] = channel.reading(joules, math.hypot(spread, doubt))
        seen = observed(sensors, domains, warnings, self._escaped)
        seen.values["cpu_seconds"] = per_call(rounds, "cpu_seconds")
        if seen.values["joules"] is not None:
            seen.values["round_joules"] = [sensors.total(row) for row in rows]
        if self._machine_seconds:
            busy = self._own_seconds, self._machine_seconds
            seen.values["own_joules"] = sensors.own_share.joules(busy, domains)
        if self._idle is not None:
            seen.values["net_joules"] = net_joules(sensors, self._idle, domains, seconds / calls)
        return seen

    def _by_domain(self, done: Round, watts: dict[str, Reading]) -> dict[str, float | None]:
        """Joules a call in one round."""
        names = [domain.name for channel in self._sensors.fine for domain in channel.domains]
        joules = {name: per_call([done], f"domain {name}") for name in names}
        for name, each in watts.items():
            joules[name] = None if each.joules is None else each.joules * done.seconds / done.calls
        return joules


def _until_last_step(joules: list[float]) -> list[float]:
    """Rounds after a counter's last step are not free: it has yet to count them, or it froze."""
    moved = [index for index, each in enumerate(joules) if each]
    return joules[: moved[-1] + 1] if moved else joules


def _without_setup(both: Reading, alone: Reading, share: float) -> Reading:
    """A coarse sensor sees calls and setups as one load, so setups were also run alone."""
    if both.joules is None or alone.joules is None:
        return Reading(None, None, both.provenance, both.source)
    watts = max(0.0, both.joules - share * alone.joules) / (1 - share)
    doubt = math.hypot(both.uncertainty or 0, share * (alone.uncertainty or 0)) / (1 - share)
    return Reading(watts, doubt, both.provenance, both.source)
