"""The statistics behind verdicts, on figures whose truth is known."""

import math
import random
from dataclasses import replace

import pytest
from records import record

from pytest_energy import stats
from pytest_energy.gate.evidence import Evidence
from pytest_energy.gate.load import judge_stored
from pytest_energy.gate.paired import NEW, OLD
from pytest_energy.reports.sentences import explain
from pytest_energy.results.metrics import JOULES


@pytest.mark.parametrize(
    ("freedom", "tail", "value"), [(1, 0.025, 12.706), (2, 0.01, 6.965), (9, 0.001, 4.297)]
)
def test_student_t_matches_the_tables(freedom, tail, value):
    assert stats.student_t(freedom, tail) == pytest.approx(value, abs=1e-3)


ANY = record()


def add(evidence, turns):
    evidence.add(ANY, ANY, [(side, {"joules": joules}) for side, joules in turns])


def judge_energy(old, runs, tolerance):
    return judge_stored(JOULES, old, runs, tolerance)


def pair_up(chance, ratio, noise, results_in_run=1):
    evidence = Evidence()
    while not evidence.settled and evidence.pairs < 40:
        mood = chance.uniform(1, 2)
        new = mood * ratio * math.exp(chance.gauss(0, noise))
        add(evidence, [(OLD, mood), (NEW, new)])
        check = evidence.judge(0.05, results_in_run, last=False)["joules"]
    return check.verdict, evidence.pairs


@pytest.mark.parametrize("noise", [0.01, 0.04])
def test_looking_again_and_again_does_not_turn_noise_red(noise):
    chance = random.Random(1)
    same = [pair_up(chance, 1, noise)[0] for _ in range(500)]
    slower = [pair_up(chance, 1.1, noise)[0] for _ in range(500)]
    assert same.count("regressed") <= 1 and same.count("pass") >= 495
    assert slower.count("regressed") >= 495


def test_more_results_in_a_run_need_more_evidence():
    alone, crowded = (
        sum(pair_up(random.Random(seed), 1.1, 0.02, count)[1] for seed in range(50))
        for count in (1, 100)
    )
    assert crowded > 1.3 * alone


def judged(new_joules):
    """Five pairs on a core whose speed halves and returns every few turns."""
    chance, evidence, slow = random.Random(3), Evidence(), False
    for _ in range(5):
        turns = []
        for index in range(32):
            for side in chance.sample([OLD, NEW], 2):
                slow ^= chance.random() < 0.15
                turns.append((side, (1 + slow) * (new_joules(index) if side == NEW else 1)))
        add(evidence, turns)
    return evidence.judge(0.05, 1, last=False)["joules"]


def test_a_core_that_changes_speed_does_not_blur_the_ratio():
    check = judged(lambda index: 1.1)
    assert (check.low, check.high) == pytest.approx((1.1, 1.1))


def test_a_cost_that_only_some_calls_pay_is_seen():
    assert judged(lambda index: 9 if index % 8 == 0 else 1).verdict == "regressed"


def paced(joules, interpreter=1.0, native=1.0, share=0.0, provenance="estimated"):
    made = record(joules=joules)
    pace = {
        "seconds": {"interpreter": interpreter, "zlib": native},
        "native_share": share,
        "scatter": 0.005,
        "crowding": 0.0,
    }
    figures = made.figures.figures(provenance=provenance, seconds=joules, others={"pace": pace})
    return replace(made, figures=figures, spread=0.1)


@pytest.mark.parametrize(
    ("share", "joules", "verdict"),
    [(0, 1.3, "pass"), (0, 1.5, "inconclusive"), (0, 1.5 * 1.3, "regressed"), (1, 1.1, "pass"),
     (1, 1.5, "regressed")],
)  # fmt: skip
def test_a_slower_machine_excuses_only_the_kind_of_code_that_it_slows(share, joules, verdict):
    new = paced(joules, interpreter=1.5, native=1.1, share=share)
    assert judge_energy(paced(1, share=share), [new], 0.05)[0].verdict == verdict


def test_a_faster_machine_hides_no_regression():
    assert judge_energy(paced(1), [paced(1, 0.7, 0.7)], 0.05)[0].verdict == "regressed"


@pytest.mark.parametrize(
    ("joules", "interpreter", "native"), [(1.77, 2.15, 1.84), (1.2, 1.6, 1.3), (0.78, 0.49, 0.66)]
)
def test_yardsticks_that_differ_cannot_reverse_a_change(joules, interpreter, native):
    check, _ = judge_energy(paced(1), [paced(joules, interpreter, native)] * 2, 0.05)
    assert check.verdict == "inconclusive"
    assert f"{joules - 1:+.0%} as measured" in check.note


def test_a_reversal_decides_nothing_within_the_tolerance_or_against_other_runs():
    overshot = paced(1.3, 1.7, 1.4)
    assert judge_energy(paced(1), [overshot], 0.5)[0].verdict == "pass"
    assert (
        judge_energy(paced(1), [overshot, paced(1.3), paced(1.3)], 0.05)[0].verdict == "regressed"
    )


def test_a_sensor_on_a_slower_machine_is_neither_red_nor_green():
    old, new = paced(1, provenance="measured"), paced(1.5, 1.5, 1.5, provenance="measured")
    assert judge_energy(old, [new], 0.05)[0].verdict == "inconclusive"


@pytest.mark.parametrize(("spread", "verdict"), [(0.002, "regressed"), (0.15, "inconclusive")])
def test_the_spread_is_learned_from_saves(spread, verdict):
    chance = random.Random(2)
    history = tuple(paced(math.exp(chance.gauss(0, spread))).history_entry() for _ in range(20))
    assert judge_energy(paced(1), [paced(1.12)], 0.05)[0].verdict == "inconclusive"
    assert (
        judge_energy(replace(paced(1), history=history), [paced(1.12)], 0.05)[0].verdict == verdict
    )


def test_a_steady_rise_in_a_single_window_is_caught_once_processes_agree():
    old, new = paced(1, share=None), paced(1.25, share=None)
    assert judge_energy(old, [new], 0.05)[0].verdict == "inconclusive"
    assert judge_energy(old, [new] * 3, 0.05)[0].verdict == "regressed"
    scattered = [paced(joules, share=None) for joules in (1.0, 1.22, 1.5)]
    assert judge_energy(old, scattered, 0.05)[0].verdict == "inconclusive"


def with_pace(made, busy=1.0, **changes):
    pace = {k: v for k, v in (made.figures.figure("pace") | changes).items() if v is not None}
    cpu_seconds = busy * made.figures.seconds
    return replace(
        made, figures=made.figures.figures(cpu_seconds=cpu_seconds, others={"pace": pace})
    )


def of_release_1(joules, busy=1.0, **seconds):
    yardsticks = {"interpreter": 1.0, "zlib": 1.0, **seconds}
    return with_pace(paced(joules, share=1), busy, crowding=None, seconds=yardsticks)


QUIET, CROWDED = with_pace(paced(1)), with_pace(paced(1), crowding=0.6)


@pytest.mark.parametrize("joules", [0.3, 1, 4])
@pytest.mark.parametrize(
    ("old", "changes", "cause"),
    [
        (CROWDED, {}, "baseline was saved while other programs crowded"),
        (QUIET, {"crowding": 0.6}, "other programs crowded the machine; --energy-against"),
        (QUIET, {"seconds": {"interpreter": 1, "zlib": 2}}, "interpreter 1×, zlib 2×"),
        (QUIET, {"seconds": {"interpreter": 5, "zlib": 5}}, "cannot be allowed for"),
        (of_release_1(1, torch=5), {}, "baseline was saved while"),
        (of_release_1(1, torch=200), {}, "baseline was saved while"),
        (of_release_1(1, busy=0.5), {}, "baseline was saved while"),
    ],
)
def test_no_verdict_rests_on_a_crowded_run_or_on_yardsticks_that_disagree(
    old, changes, cause, joules
):
    check, _ = judge_energy(old, [with_pace(paced(joules), **changes)], 0.05)
    assert check.verdict == "inconclusive" and cause in check.note


def test_a_quiet_confirmation_stands_in_for_a_crowded_run():
    runs = [with_pace(paced(3), crowding=0.6), with_pace(paced(1))]
    assert judge_energy(QUIET, runs, 0.05)[0].verdict == "pass"


@pytest.mark.parametrize(
    ("joules", "verdict"), [(1, "pass"), (1.6, "inconclusive"), (2.5, "regressed")]
)
def test_threads_that_release_1_left_spinning_hide_no_regression(joules, verdict):
    old = of_release_1(1.8, busy=1.8, torch=1.2)
    assert judge_energy(old, [with_pace(paced(joules))], 0.05)[0].verdict == verdict


def test_a_corrected_verdict_shows_todays_own_figure():
    new = paced(3, interpreter=1.5, native=1.5)
    check, run = judge_energy(paced(1), [new], 0.05)
    text = explain(run.judged_by({"joules": check}), "joules")
    assert "1.50 J to 3.00 J" in text and "saved as 1.00 J, but the machine is slower" in text


def test_a_crowded_run_confirms_no_regression():
    runs = [with_pace(paced(3)), with_pace(paced(3.1), crowding=0.6)]
    assert "not confirmed" in judge_energy(QUIET, runs, 0.05)[0].note
    assert judge_energy(QUIET, [*runs, runs[0]], 0.05)[0].verdict == "regressed"


@pytest.mark.parametrize(("interpreter", "native"), [(1.5, 1), (1, 1.5)])
def test_a_wrong_guess_of_the_mix_neither_invents_a_regression_nor_hides_one(interpreter, native):
    """The code was taken for interpreted, but follows the compiled yardstick."""
    same, slower = (paced(growth * native, interpreter, native) for growth in (1, 1.3))
    assert judge_energy(paced(1), [same] * 3, 0.05)[0].verdict in ("pass", "inconclusive")
    assert judge_energy(paced(1), [slower] * 3, 0.05)[0].verdict in ("regressed", "inconclusive")
