"""What each kind of domain stands for: which lies inside which, and the most that it can draw.

A domain's kind is its name up to the colon, so ``gpu:1`` is a ``gpu``.
"""

from collections.abc import Iterable, Sequence

from .protocol import Domain

WHOLE_MACHINE = ("wall", "battery", "system")
"""Each contains those after it, and all else."""
PROCESSOR = ("cpu", "platform", "apu")
"""An ``apu`` is a processor as its built-in GPU's driver sees it."""

_CONTAINS = {
    "module": (*PROCESSOR, "dram", "gpu", "ane"),
    "platform": ("apu",),
    "cpu": ("apu",),
}
_CHIPS = (*PROCESSOR, "dram", "gpu", "ane", "core", "uncore")
_HIGHEST_CHIP_WATTS, _HIGHEST_WATTS = 2000.0, 1e8


def kind_of(name: str) -> str:
    return name.partition(":")[0]


def highest_watts(domain: Domain) -> float:
    """No true reading is higher. A device may pass its own limit, but never doubles it."""
    if domain.max_watts:
        return 2 * domain.max_watts
    if kind_of(domain.name) in _CHIPS:
        return _HIGHEST_CHIP_WATTS
    # A meter's counter is made to last an hour at least.
    return (
        max(_HIGHEST_CHIP_WATTS, domain.wrap_joules / 3600)
        if domain.wrap_joules
        else _HIGHEST_WATTS
    )


def outermost(names: Iterable[str]) -> list[str]:
    """Those that lie inside no other, as far as their kinds tell."""
    names = list(names)
    kinds = set(map(kind_of, names))
    if whole := next((kind for kind in WHOLE_MACHINE if kind in kinds), None):
        return [name for name in names if kind_of(name) == whole]
    inside = {inner for kind in kinds for inner in _CONTAINS.get(kind, ())}
    return [name for name in names if kind_of(name) not in inside]


def covered_kinds(domains: Iterable[Domain]) -> set[str]:
    """All that these domains see, themselves included."""
    kinds = set()
    for domain in domains:
        kinds |= {kind_of(domain.name), *domain.contains, *_CONTAINS.get(kind_of(domain.name), ())}
    return kinds | {"cpu"} if kinds & set(PROCESSOR) else kinds


def add_up(measured: Sequence[Domain], estimated: Sequence[Domain]) -> list[str]:
    """The names of the domains that make up a total, in which nothing counts twice."""
    measured = [domain for domain in measured if domain.counted]
    if "cpu" in covered_kinds(measured):
        estimated = ()
    return outermost(
        domain.name
        for domain in (*measured, *estimated)
        if not any(kind_of(domain.name) in d.contains for d in measured if d is not domain)
    )
