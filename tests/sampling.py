"""Made-up samples whose truth is known, taken to the real judge."""

from dataclasses import replace

from records import record, run

from pytest_energy.gate.baseline import Baseline
from pytest_energy.gate.judge import judge
from pytest_energy.gate.paired import NEW, OLD, pair_sample
from pytest_energy.gate.samples import Samples
from pytest_energy.results.rules import Rules

ANY = record()
RULES = Rules()


def in_pairs(next_turns, old=ANY, new=ANY, rules=RULES, most=40, **facts):
    """Add pairs for as long as the judge wants them. Gives the result, and how many it took."""
    samples = Samples(**facts)
    while True:
        samples.pairs.append(pair_sample(old, new, next_turns()))
        found = judge(rules, samples, new)
        if not found.wants_pairs or len(samples.pairs) == most:
            return found.record, len(samples.pairs)


def turns_of(old, new):
    """One turn of each side, with these figures for one call. What is left out is 1."""
    return [(side, {"joules": 1, "seconds": 1, **each}) for side, each in ((OLD, old), (NEW, new))]


def against_stored(old, runs, rules=RULES, **facts):
    samples = Baseline(run(old)).samples_for(runs[0], {})
    samples = replace(samples, runs=list(runs), **facts)
    return judge(rules, samples, samples.today())
