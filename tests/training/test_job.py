"""Putting ranks' parts together. Recorders in one process stand for the ranks."""

import random
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from simulators import RANGE_JOULES, Card, Powercap, nvml_driver

from pytest_energy import Domain, Recorder
from pytest_energy.sources.pool import SourcePool
from pytest_energy.sources.shared_state import this_process
from pytest_energy.training.coverage import Coverage
from pytest_energy.training.job import job_of


def recorder(sources, clock=None):
    """With sensors of its own, as a process has."""
    return Recorder(
        sources=SourcePool(clock or this_process().clock).sensors(sources), memory=False
    )


def job(*runs):
    return job_of({rank: run._part() for rank, run in enumerate(runs)})


@pytest.fixture
def virtual_dates(clock, monkeypatch):
    monkeypatch.setattr("pytest_energy.training.stretch.epoch", clock.now)


def test_coverage_keeps_its_share_in_fixed_memory():
    rng, covered, now = random.Random(0), Coverage(1e9, 1e9), 1e9
    for _ in range(3000):
        covered = covered.adding(now, now + (length := rng.random()))
        now += 4 * length
    share = covered.bits.bit_count() / (covered.bits | covered.gaps().bits).bit_count()
    assert share == pytest.approx(0.25, rel=0.02) and covered.bits.bit_length() <= 2**15


def test_a_shared_counter_counts_once_however_windows_lie_and_across_a_wrap(powercap):
    spend = powercap.zone("intel-rapl:0", "package-0", RANGE_JOULES - 1).add
    first = recorder(powercap.source)
    with first.measure("alone"):
        spend(2)
    second = recorder(powercap.source)
    for _ in range(5):
        with first.measure("step", units=1):
            spend(1)
            (late := second.measure("step", units=1)).__enter__()
            spend(2)
        spend(3)
        late.__exit__(None, None, None)
        with second.measure("turn"):
            spend(4)
        spend(1)
    whole = job(first, second)
    found = {name: each.joules for name, each in whole.items()}
    assert found == pytest.approx({"alone": 2, "step": 30, "turn": 20}, rel=0.01)
    assert (whole.total.joules, whole.between.joules) == pytest.approx((52, 4), rel=0.01)
    assert [r.total.joules for r in whole.ranks.values()] == pytest.approx([12, 40], rel=0.01)
    assert (whole["step"].count, whole["step"].units) == (5, 10)


def test_a_gpu_goes_to_the_rank_that_uses_it_and_an_idle_one_counts_once(
    clock, virtual_dates, monkeypatch
):
    cards = [Card(clock, idle=watts) for watts in (100, 300, 50)]
    with nvml_driver(cards):
        sensors = SourcePool(clock).sensors("nvml")
        runs = [Recorder(sources=sensors, memory=False) for _ in range(2)]
        with runs[0].measure("step"), runs[1].measure("step"):
            clock.sleep(20)
        monkeypatch.setenv("LOCAL_RANK", "0")
        runs[0]._part()
        cuda = SimpleNamespace(  # its first device is NVML's second
            device_count=lambda: 2,
            memory_reserved=lambda index: index == 0,
            get_device_properties=lambda index: SimpleNamespace(uuid="1abc0000-1111"),
        )
        monkeypatch.setattr("pytest_energy.training.parts.torch_cuda", lambda: cuda)
        whole = job(*runs)
    assert [r.total.joules for r in whole.ranks.values()] == pytest.approx([2500, 6500], rel=0.02)


def test_a_meter_counts_once_and_holds_the_other_ranks_estimates(clock, virtual_dates):
    class Meter:
        """It begins at zero in each process, so ranks are laid together by time."""

        name, close = "meter", list

        def open(self):
            self.began = clock.now()
            return [Domain("wall", "joules", 0.001)]

        def read(self):
            return [("wall", 100 * (clock.now() - self.began), None)]

    first = recorder(Meter(), clock)
    clock.sleep(7)
    second, third = recorder(Meter(), clock), recorder("estimate:1000", clock)
    with third.measure("step"):
        with first.measure("step"):
            clock.sleep(1)
        with second.measure("step"), first.measure("other"):
            clock.sleep(2)
    whole = job(first, second, third)
    assert (whole.total.joules, whole["other"].joules) == pytest.approx((300, 100), rel=0.01)


def test_estimates_add_up_but_not_a_rank_inside_the_one_that_started_it(monkeypatch):
    runs, seconds = [recorder("estimate:10") for _ in range(2)], [0.0]
    for run, used in zip(runs, (5, 2), strict=True):
        monkeypatch.setattr(run._sources.cpu, "seconds", lambda on_tick=False: seconds[0])
        with run.measure("step"):
            seconds[0] += used
    assert job(*runs).total.joules == pytest.approx(70)
    parent, child = (run._part() for run in runs)
    child = replace(child, place=replace(child.place, lineage=(sys.maxsize, *child.place.lineage)))
    ranks = job_of({0: parent, 1: child}).ranks
    assert [each["step"].joules for each in ranks.values()] == pytest.approx([30, 20])


def test_a_rank_that_could_not_read_its_sensor_makes_the_total_unknown(powercap, spend, tmp_path):
    other = Powercap(tmp_path / "other").zone("intel-rapl:0", "package-0")
    runs = [recorder(each.source) for each in (powercap, other)]
    with runs[0].measure("step"), runs[1].measure("step"):
        spend(1)
        other.set("intel-rapl:0", 1)  # a reset
    assert job(*runs).total.joules is None


def test_without_torch_distributed_ranks_do_not_overwrite_each_other(monkeypatch, tmp_path):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    run = Recorder(sources="estimate", memory=False)
    with run.measure("step"):
        pass
    with pytest.warns(UserWarning, match="this one wrote"):
        run.save(tmp_path / "run.md")
    run.save(tmp_path / "run-1.md")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run-1.md", "run.rank1.md"]
    assert run.gather().missing == (0,)
