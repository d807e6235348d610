"""The rule for code without a benchmark, on noisy pairs whose truth is known."""

import math
import random

import pytest
from records import record

from pytest_energy.gate.incidental import TOLERANCE
from pytest_energy.gate.judge import judge
from pytest_energy.gate.paired import pair_sample
from pytest_energy.gate.samples import Incidental, Samples
from pytest_energy.results.rules import Rules


def judged(own, around, noise, seed=0, least=0.01, strict=False, share=0.5):
    """Pairs are added for as long as the judge wants them."""
    chance, outermost, explained = random.Random(seed), [], []
    samples = Samples(
        incidental=Incidental({"joules": least, "seconds": least}, outermost, explained)
    )

    def pair(growth, noise=noise):
        old, new = (each * chance.lognormvariate(0, noise) for each in (1, growth))
        return pair_sample(*(record(joules=each, seconds=each) for each in (old, new)), [])

    for _ in range(16):
        samples.pairs.append(pair(own))
        outermost.append(pair(around).changes)
        ratio = math.exp(samples.pairs[-1].changes["joules"].total)
        explained.append(pair(1 + share * (ratio - 1), noise=0).changes)
        judgement = judge(Rules(TOLERANCE, strict=strict), samples, samples.pairs[-1].new)
        if len(outermost) >= 3 and not judgement.wants_pairs:
            break
    return judgement.record


@pytest.mark.parametrize(
    ("own", "around", "failures"), [(1, 1, 0), (1.2, 1.2, 0), (5, 1, 0), (2, 1.5, 40)]
)
def test_only_certain_and_felt_growth_fails(own, around, failures):
    assert sum(judged(own, around, 0.1, seed).fails for seed in range(40)) == failures


def test_gross_growth_fails_on_a_very_noisy_machine():
    assert sum(judged(40, 1.8, 0.25, seed, share=0.02).fails for seed in range(40)) == 40


def test_a_function_is_not_blamed_for_what_another_added_to_the_calls_around_it():
    assert judged(1.5, 2, 0.01, share=0.02).verdict == "pass"


def test_noise_fails_nothing_unless_the_run_is_strict():
    noisy = judged(1.3, 1.3, 0.1)
    assert (noisy.verdict, noisy.fails) == ("inconclusive", False)
    assert judged(1.3, 1.3, 0.1, strict=True).fails


def test_growth_that_nobody_could_feel_passes_with_a_note():
    check = judged(2, 2, 0.01, least=1.5).checks["joules"]
    assert (check.verdict, check.note) == ("pass", "it grew, but by too little to be felt")
