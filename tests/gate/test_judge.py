"""The one judge, on figures whose truth is known."""

import math
import random
from dataclasses import replace

import pytest
from records import record
from sampling import ANY, RULES, against_stored, in_pairs, turns_of

from pytest_energy import CodedWarning, stats
from pytest_energy.gate.judge import judge
from pytest_energy.gate.paired import NEW, OLD, pair_sample
from pytest_energy.gate.samples import Samples
from pytest_energy.results.checks import Obstacle
from pytest_energy.results.rules import Rules

UNBUILT = Obstacle("the extension was not built", "add --energy-install")


@pytest.mark.parametrize(
    ("freedom", "tail", "value"), [(1, 0.025, 12.706), (2, 0.01, 6.965), (9, 0.001, 4.297)]
)
def test_student_t_matches_the_tables(freedom, tail, value):
    assert stats.student_t(freedom, tail) == pytest.approx(value, abs=1e-3)


def pair_up(chance, ratio, noise, results_in_run=1):
    def turns():
        return turns_of({}, {"joules": ratio * math.exp(chance.gauss(0, noise))})

    return in_pairs(turns, results_in_run=results_in_run)


@pytest.mark.parametrize("noise", [0.01, 0.04])
def test_looking_again_and_again_does_not_turn_noise_red(noise):
    chance = random.Random(1)
    same = [pair_up(chance, 1, noise)[0] for _ in range(200)]
    slower = [pair_up(chance, 1.1, noise)[0].verdict for _ in range(200)]
    assert not any(each.fails for each in same)
    assert [each.verdict for each in same].count("pass") >= 198
    assert slower.count("regressed") >= 198


def test_more_results_in_a_run_need_more_evidence():
    alone, crowded = (
        sum(pair_up(random.Random(seed), 1.1, 0.02, count)[1] for seed in range(50))
        for count in (1, 100)
    )
    assert crowded > 1.3 * alone


@pytest.mark.parametrize(("swing", "fails"), [(1.04, False), (1.5, True)])
def test_a_wide_interval_passes_only_if_it_rules_out_a_quarter(swing, fails):
    ratios = iter([swing, 1 / swing] * 2)
    found, _ = in_pairs(lambda: turns_of({}, {"joules": next(ratios)}), most=4)
    check = found.checks["joules"]
    assert (check.verdict, check.fails, check.high > 1.25) == ("inconclusive", fails, fails)
    assert check.remedy == ("raise --energy-time-budget" if fails else None)


def on_an_unsteady_core(new_joules):
    """Its speed halves and returns every few turns."""
    chance, slow = random.Random(3), False

    def turns():
        nonlocal slow
        for index in range(32):
            for side in chance.sample([OLD, NEW], 2):
                slow ^= chance.random() < 0.15
                cost = (1 + slow) * (new_joules(index) if side == NEW else 1)
                yield side, {"joules": cost, "seconds": 1}

    return in_pairs(lambda: list(turns()))[0].checks["joules"]


def test_a_core_that_changes_speed_does_not_blur_the_ratio():
    check = on_an_unsteady_core(lambda index: 1.1)
    assert (check.low, check.high) == pytest.approx((1.1, 1.1))


def test_a_cost_that_only_some_calls_pay_is_seen():
    assert on_an_unsteady_core(lambda index: 9 if index % 8 == 0 else 1).verdict == "regressed"


@pytest.mark.parametrize(
    ("new", "verdict"),
    [({"seconds": 1.2}, "regressed"), ({"seconds": 0.5}, "improved"),
     ({"seconds": 2, "own_seconds": 1}, "pass")],
)  # fmt: skip
def test_waiting_is_a_regression_of_time_unless_it_is_for_a_cpu(new, verdict):
    found, _ = in_pairs(lambda: turns_of({}, new))
    assert found.checks["seconds"].verdict == found.verdict == verdict


@pytest.mark.parametrize(
    ("seconds", "own", "verdict"), [(0.9, 1.1, "pass"), (1.5, 1.5, "regressed"), (1.5, 0.9, "pass")]
)
def test_a_budget_for_time(seconds, own, verdict):
    new = record(seconds=seconds, others={"own_seconds": own})
    assert judge(Rules(budgets={"max_seconds": 1}), Samples(), new).record.verdict == verdict


@pytest.mark.parametrize(
    ("joules", "uncertainty", "verdict", "fails"),
    [(1.1, 0.05, "regressed", True), (1.05, 0.1, "inconclusive", False),
     (3, 2.5, "inconclusive", True), (None, None, "inconclusive", True)],
)  # fmt: skip
def test_an_uncertain_figure_over_its_budget(joules, uncertainty, verdict, fails):
    new = record(joules=joules, uncertainty=uncertainty)
    found = judge(Rules(budgets={"max_joules": 1}), Samples(), new).record
    assert (found.verdict, found.fails) == (verdict, fails)


@pytest.mark.parametrize(
    ("joules", "verdict"), [(0.3, "inconclusive"), (1, "inconclusive"), (2, "regressed")]
)
def test_nothing_is_green_where_the_sides_may_be_unlike(joules, verdict):
    found, _ = in_pairs(lambda: turns_of({}, {"joules": joules}), obstacles=[UNBUILT])
    assert (found.verdict, found.fails) == (verdict, True)
    assert UNBUILT.cause in found.checks["joules"].note


@pytest.mark.parametrize(
    ("facts", "rules", "verdict", "fails"),
    [
        ({"obstacles": [UNBUILT]}, RULES, "inconclusive", True),
        ({"obstacles": [UNBUILT]}, Rules(accepted="--energy-accept t"), "accepted", False),
        ({"obstacles": [UNBUILT], "lacking": "main lacks shop"}, RULES, "new", False),
        ({"lacking": "main lacks shop"}, Rules(strict=True), "new", True),
    ],
)
def test_only_code_that_the_old_side_lacks_passes_without_samples(facts, rules, verdict, fails):
    found = judge(rules, Samples(**facts), ANY).record
    assert (found.verdict, found.fails, found.rules) == (verdict, fails, rules)


def test_one_cold_call_is_not_compared_with_warm_ones():
    once = record(warnings=[CodedWarning("only the first call was measured", "called-once")])
    for old, new, fails in ((once, ANY, True), (ANY, once, True), (once, once, False)):
        assert in_pairs(lambda: turns_of({}, {}), old, new)[0].fails == fails
        assert against_stored(old, [new]).record.fails == fails


def test_a_wait_behind_a_cache_shows_in_the_first_call():
    old, new = (record(others={"first_call": {"seconds": each}}) for each in (0.001, 0.2))
    found, _ = in_pairs(lambda: turns_of({}, {}), old, new)
    assert found.checks["first_call.seconds"].verdict == "regressed"


def paced(joules, interpreter=1.0, native=1.0, crowding=0.0, provenance="estimated", spread=0.1):
    yardsticks = {"interpreter": interpreter, "zlib": native}
    pace = {"seconds": yardsticks, "scatter": 0.005, "crowding": crowding}
    return record(
        joules=joules, seconds=joules, cpu_seconds=joules, provenance=provenance, spread=spread,
        others={"pace": pace},
    )  # fmt: skip


def energy_check(old, runs):
    return against_stored(old, runs).record.checks["joules"]


@pytest.mark.parametrize(
    ("new", "verdict"),
    [(paced(1.02), "pass"), (paced(1.15, 1.15, 1.15), "pass"), (paced(1.3), "regressed"),
     (paced(1, 0.7, 0.7), "regressed"), (paced(1.5, 1.5, 1.1), "inconclusive"),
     (paced(0.5), "improved")],
)  # fmt: skip
def test_a_stored_figure_allows_for_the_machines_pace(new, verdict):
    assert energy_check(paced(1), [new] * 2).verdict == verdict


def test_no_slowdown_of_30_percent_passes_and_unchanged_code_never_regresses():
    """The code follows a yardstick's change only in part, or overshoots it."""
    chance = random.Random(4)
    for _ in range(500):
        speeds = [math.exp(chance.uniform(-0.7, 0.7)) for _ in range(2)]
        machine = chance.choice(speeds) ** chance.uniform(0.5, 1.3)
        then, now = (chance.choice([0, 0, 0.6]) for _ in range(2))
        machine *= (chance.uniform(1, 2) if now else 1) / (chance.uniform(1, 2) if then else 1)
        old = paced(1, crowding=then)
        same, slower = (paced(growth * machine, *speeds, crowding=now) for growth in (1, 1.3))
        assert against_stored(old, [slower]).record.fails
        assert energy_check(old, [same]).verdict != "regressed"


@pytest.mark.parametrize("joules", [10, 20])
@pytest.mark.parametrize(("then", "now"), [(0, 2), (2, 0), (2, 2)])
def test_no_load_explains_tenfold(joules, then, now):
    new = paced(joules, 1.5, 1.2, crowding=now)
    assert energy_check(paced(1, crowding=then), [new]).verdict == "regressed"


def test_a_baseline_that_was_saved_under_load_proves_no_pass():
    spinning = paced(1)
    spinning.figures.others["pace"]["seconds"]["torch"] = 1.2
    for old in (paced(1, crowding=0.6), spinning):
        check = energy_check(old, [paced(1)])
        assert check.fails and "saved while other programs crowded" in check.note


def test_a_quiet_run_stands_in_for_a_crowded_one():
    assert energy_check(paced(1), [paced(3, crowding=0.6), paced(1)]).verdict == "pass"


def test_two_runs_that_differ_need_a_third():
    found = against_stored(paced(1), [paced(1.4), paced(1)])
    assert found.wants_run and found.record.fails
    for third, verdict in ((1, "pass"), (1.4, "regressed")):
        assert energy_check(paced(1), [paced(1.4), paced(1), paced(third)]).verdict == verdict


def test_a_sensor_on_a_slower_machine_is_neither_red_nor_green():
    old, new = paced(1, provenance="measured"), paced(1.5, 1.5, 1.5, provenance="measured")
    assert energy_check(old, [new]).verdict == "inconclusive"


@pytest.mark.parametrize(("spread", "verdict"), [(0.002, "regressed"), (0.15, "inconclusive")])
def test_the_spread_is_learned_from_saves(spread, verdict):
    chance = random.Random(2)
    history = tuple(paced(math.exp(chance.gauss(0, spread))).history_entry() for _ in range(20))
    assert energy_check(paced(1), [paced(1.12)]).verdict == "inconclusive"
    assert energy_check(replace(paced(1), history=history), [paced(1.12)]).verdict == verdict


def test_a_steady_rise_in_a_single_window_is_caught_once_processes_agree():
    old, new = paced(0.1, spread=None), paced(0.12, spread=None)
    assert energy_check(old, [new]).verdict == "inconclusive"
    assert energy_check(old, [new] * 3).verdict == "regressed"


def test_a_corrected_verdict_shows_todays_own_figure():
    check = energy_check(paced(1), [paced(3, 1.5, 1.5)])
    assert (check.old, check.new) == pytest.approx((1.5, 3))
    assert "saved as 1.00 J, but the machine is slower" in check.note


@pytest.mark.parametrize(
    ("stored", "paired", "verdict"),
    [(1, 1.1, "regressed"), (1.2, 1, "pass"), (1.3, 1, "regressed"), (5, 1, "regressed")],
)
def test_pairs_settle_what_a_stored_figure_leaves_open(stored, paired, verdict):
    """Gross growth stands: the cause may be the environment, which pairs share."""
    runs = [paced(stored + 0.001 * index) for index in range(3)]
    assert bool(against_stored(paced(1), runs).wants_pairs) == (stored < 5)
    pairs = [pair_sample(ANY, ANY, turns_of({}, {"joules": paired}))] * 3
    assert against_stored(paced(1), runs, pairs=pairs).record.verdict == verdict
    assert against_stored(paced(1), runs[:1], pairs=pairs).wants_run == (stored > 1.25)


def test_another_machines_baseline_fails_with_what_kept_its_commit_from_running():
    shallow = Obstacle("this repository lacks its commit", "run git fetch")
    new = replace(paced(1), machine="other")
    check = against_stored(paced(1), [new], obstacles=[shallow]).record.checks["joules"]
    assert check.fails and check.remedy == "run git fetch"
    assert "another machine" in check.note and shallow.cause in check.note
