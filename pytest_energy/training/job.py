"""A job's figures from its ranks' parts, in which nothing counts twice.

What a sensor saw while several ranks had a window open is split evenly among them. A GPU that
some ranks work on is split among those alone. An estimate is each process's own.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from ..sources.kinds import add_up
from ..warning import CodedWarning
from .coverage import TIME, Coverage
from .parts import Part, Sensor
from .recording import BETWEEN, Recording
from .totals import Totals, times

Shares = Mapping[str | None, float]
"""The part of a sensor's joules that a rank keeps: by its windows' name, or None for the total."""


def job_of(parts: Mapping[int, Part], missing: Sequence[int] = ()) -> Recording:
    """`parts` are by rank. Those that are `missing` are absent from them, or out of date."""
    shares: dict[int, dict[str, Shares]] = defaultdict(dict)
    for seers in _by_device(parts):
        users = {rank: sensor for rank, sensor in seers.items() if sensor.is_own} or seers
        split = _split({rank: parts[rank] for rank in users}, next(iter(users.values())))
        for rank, sensor in seers.items():
            shares[rank][sensor.domain.name] = split.get(rank, {})
    ranks, machines = {}, {}
    for name, members in _by_machine(parts).items():
        counted = _counted(members.values())
        for rank, part in members.items():
            ranks[rank] = _own_figures(part, shares[rank], counted, _children(part, members))
        machines[name] = reduce(Recording.beside, (ranks[rank] for rank in members))
    job = reduce(Recording.beside, machines.values())
    if missing:
        text = (
            f"the latest figures of {'ranks' if missing[1:] else 'rank'} "
            f"{', '.join(map(str, missing))} are missing, so the job's are a lower bound"
        )
        job = job.with_each(
            lambda t: t.warned(CodedWarning(text, "rank-missing"), lower_bound=True)
        )
    return replace(
        job, ranks=dict(sorted(ranks.items())), machines=machines, missing=tuple(missing)
    )


def _by_device(parts: Mapping[int, Part]) -> Iterable[dict[int, Sensor]]:
    devices: dict[tuple[str, ...], dict[int, Sensor]] = defaultdict(dict)
    for rank, part in parts.items():
        for sensor in part.place.sensors:
            devices[sensor.identity][rank] = sensor
    return devices.values()


def _by_machine(parts: Mapping[int, Part]) -> dict[str, dict[int, Part]]:
    nodes = {(part.place.host, part.place.node) for part in parts.values()}
    hosts = [host for host, _ in nodes]
    machines: dict[str, dict[int, Part]] = defaultdict(dict)
    for rank, part in sorted(parts.items()):
        host, node = part.place.host, part.place.node
        machines[host if hosts.count(host) == 1 else f"{host}, node {node}"][rank] = part
    return machines


def _counted(members: Iterable[Part]) -> list[str]:
    """Ranks may differ in their sensors, as where only one can open the machine's meter."""
    sensors = [sensor for part in members for sensor in part.place.sensors]
    measured = [sensor.domain for sensor in sensors if sensor.cpu_watts is None]
    return add_up(measured, [sensor.domain for sensor in sensors if sensor.cpu_watts is not None])


def _children(parent: Part, members: Mapping[int, Part]) -> list[Recording]:
    """The ranks that it started, as Lightning's rank 0 does. Their CPU time is in its own."""
    pid = parent.place.lineage[0]
    return [part.figures for part in members.values() if pid in part.place.lineage[1:]]


def _own_figures(
    part: Part, shares: Mapping[str, Shares], counted: Collection[str], children: list[Recording]
) -> Recording:
    watts = {sensor.domain.name: sensor.cpu_watts or 0.0 for sensor in part.place.sensors}

    def own(totals: Totals, key: str | None) -> Totals:
        theirs = (child.total if key is None else child.get(key) for child in children)
        cpu = totals.cpu_seconds or 0.0
        own_cpu = max(0.0, cpu - sum(each.cpu_seconds or 0 for each in theirs if each))
        domains = {}
        for name, reading in totals.domains.items():
            share, joules = shares.get(name, {key: 1.0}).get(key, 0.0), reading.joules
            if joules is not None:
                joules = max(0.0, joules - watts.get(name, 0) * cpu) * share
                joules += watts.get(name, 0) * own_cpu
            elif not (share or watts.get(name)):  # what it could not read is another's anyway
                joules = 0.0
            domains[name] = replace(reading, joules=joules)
        each = [reading.joules for name, reading in domains.items() if name in counted]
        is_known = None not in each and (totals.domains or totals.joules is not None)
        joules = math.fsum(filter(None, each)) if is_known else None
        doubt = times(joules, totals.uncertainty / totals.joules if totals.joules else 0) or 0.0
        return replace(
            totals, joules=joules, domains=domains, cpu_seconds=own_cpu, uncertainty=doubt
        )

    figures = part.figures
    return replace(
        figures,
        windows={name: own(each, name) for name, each in figures.windows.items()},
        total=own(figures.total, None),
        between=own(figures.between, BETWEEN),
    )


def _split(users: Mapping[int, Part], sensor: Sensor) -> dict[int, Shares]:
    users = {rank: part for rank, part in users.items() if part.coverage}
    if len(users) < 2:
        return {r: dict.fromkeys([*part.coverage, None, BETWEEN], 1.0) for r, part in users.items()}
    bits = _on_one_grid(users, sensor)
    any_open = reduce(or_, (each[None] for each in bits.values()))
    working = _by_crowd([each[None] for each in bits.values()])
    waiting = _by_crowd([each[BETWEEN] & ~any_open for each in bits.values()])

    def share(own: int, crowds: Sequence[int]) -> float:
        if not own:  # its windows fell between the points
            return 1 / len(users)
        return sum((own & at).bit_count() / n for n, at in enumerate(crowds, 1)) / own.bit_count()

    # On the axis of time, the even split is right only at even power, so it is scaled.
    name = sensor.domain.name
    split = sum(
        _joules(part.figures.total, name) * share(bits[rank][None], working)
        for rank, part in users.items()
    )
    seen = _while_any_was_open({rank: part.figures for rank, part in users.items()}, bits, name)
    scale = seen / split if split else 1.0
    return {
        rank: {name: share(own, working) * scale for name, own in each.items()}
        | {BETWEEN: share(each[BETWEEN], waiting)}
        for rank, each in bits.items()
    }


def _joules(totals: Totals, domain: str) -> float:
    reading = totals.domains.get(domain)
    return (reading and reading.joules) or 0.0


def _fraction(part: int, whole: int) -> float:
    return (part & whole).bit_count() / whole.bit_count() if whole else 0.0


def _while_any_was_open(
    figures: Mapping[int, Recording], bits: Mapping[int, Mapping[str | None, int]], domain: str
) -> float:
    """A domain's joules in the hungriest rank's windows, and in the others' edges outside them."""
    first, *others = sorted(figures, key=lambda r: _joules(figures[r].total, domain), reverse=True)
    covered, gaps, in_edges = bits[first][None], bits[first][BETWEEN], 0.0
    for rank in others:
        in_edges += _joules(figures[rank].total, domain) * _fraction(~covered, bits[rank][None])
        covered |= bits[rank][None]
    # Edges in the first rank's gaps may have had the mean power of the others' windows, or that of
    # those gaps. Each guess weighs as much as the odds that a moment of its own is such an edge.
    edges = covered & ~bits[first][None]
    of_windows = _fraction(edges, reduce(or_, (bits[rank][None] for rank in others)))
    of_gaps = _fraction(edges, gaps)
    by_windows = in_edges * _fraction(gaps, edges)
    by_gaps = _joules(figures[first].between, domain) * of_gaps
    odds = of_gaps * (1 - of_windows), of_windows * (1 - of_gaps)
    in_edges += (by_gaps - by_windows) * (odds[0] / sum(odds) if sum(odds) else 0.0)
    return _joules(figures[first].total, domain) + in_edges


def _on_one_grid(users: Mapping[int, Part], sensor: Sensor) -> dict[int, dict[str | None, int]]:
    axis, wrap = sensor.domain.name, sensor.domain.wrap_joules
    if not all(axis in axes for part in users.values() for axes in part.coverage.values()):
        axis, wrap = TIME, None
    first = next(iter(users.values())).coverage[None][axis]
    found: dict[int, dict[str | None, Coverage]] = {}
    for rank, part in users.items():
        whole = part.coverage[None][axis]
        # The counter may have wrapped between the moments at which two ranks opened it.
        shift = round((first.low - whole.low) / wrap) * wrap if wrap else 0.0
        own = {name: axes[axis] for name, axes in part.coverage.items()} | {BETWEEN: whole.gaps()}
        found[rank] = {name: each.moved(shift) for name, each in own.items()}
    everything = [each for own in found.values() for each in own.values()]
    low, high = min(each.low for each in everything), max(each.high for each in everything)
    return {r: {name: each.on(low, high) for name, each in own.items()} for r, own in found.items()}


def _by_crowd(masks: Sequence[int]) -> list[int]:
    """The bits that are set in exactly one of the masks, in exactly two, and so on."""
    exactly = [-1]
    for mask in masks:
        pairs = zip([*exactly, 0], [0, *exactly], strict=True)
        exactly = [(same & ~mask) | (fewer & mask) for same, fewer in pairs]
    return exactly[1:]
