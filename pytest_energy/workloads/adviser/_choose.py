"""Spending the allowed error where it saves most."""

from collections.abc import Callable, Mapping, Sequence

from pytest_energy.workloads.adviser._candidates import Candidate
from pytest_energy.workloads.adviser._trial import Layers, Site

Choices = Mapping[Site, Candidate]

_ATTEMPTS = 3
_STEPS_TRIED_AGAIN = 3


def layers_of(choices: Choices) -> Layers:
    return {site: candidate.layer for site, candidate in choices.items()}


def joules_of(choices: Choices) -> float:
    return sum(candidate.joules for candidate in choices.values())


def error_of(choices: Choices) -> float:
    """The layers' errors are nearly independent, so it is their squares that add."""
    return float(sum(candidate.error**2 for candidate in choices.values()) ** 0.5)


def steps_in_order(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Each step is the one that saves most for its error, after those before it."""
    chosen: dict[Site, Candidate] = {}

    def worth(candidate: Candidate) -> float:
        now = chosen.get(candidate.site)
        joules, error = (now.joules, now.error) if now else (0.0, 0.0)
        return (candidate.joules - joules) / max(1e-12, candidate.error**2 - error**2)

    steps = []
    while candidates and worth(best := max(candidates, key=worth)) > 0:
        chosen[best.site] = best
        steps.append(best)
    return steps


def after(steps: Sequence[Candidate]) -> Choices:
    """A later step on a layer takes the place of an earlier one."""
    return {step.site: step for step in steps}


def longest(steps: Sequence[Candidate], acceptable: Callable[[Choices], bool]) -> int:
    """How many of the steps the real model can take, by bisection."""
    good, bad = 0, len(steps) + 1
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if acceptable(after(steps[:middle])) else (good, middle)
    return good


def choose(steps: Sequence[Candidate], acceptable: Callable[[Choices], bool]) -> Choices:
    """The longest run of steps that keeps the limit, and then those of a few other layers.

    A prediction can be wrong about one layer, which must not block all that come after it.
    """
    taken: list[Candidate] = []

    def acceptable_on_top(more: Choices) -> bool:
        return acceptable({**after(taken), **more})

    for _ in range(_ATTEMPTS):
        if not steps:
            break
        count = longest(steps, acceptable_on_top)
        taken += steps[:count]
        blocking = steps[count].site if count < len(steps) else None
        steps = [step for step in steps[count:] if step.site is not blocking][:_STEPS_TRIED_AGAIN]
    return after(taken)
