"""Jobs of real processes on gloo, with simulated sensors."""

import sys

import pytest
import torch
from simulators import codes

from pytest_energy.results.file import read_results

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked"),
    pytest.mark.filterwarnings("ignore"),
]


@pytest.fixture
def ranks():
    import ranks

    return ranks


def near(expected):
    return pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("size", "machines"), [(1, [9]), (2, [27]), (4, [90]), (4, [27, 63])])
def test_every_rank_gets_the_jobs_total(ranks, tmp_path, size, machines):
    wholes = ranks.launch(tmp_path, ranks.shared, size, len(machines))
    assert len(wholes) == size
    for whole in wholes:
        assert whole.total.joules == near(sum(machines)) and not whole.total.is_lower_bound
        assert whole["forward"].joules == near(sum(machines) / 3)
        assert (whole["forward"].count, whole["forward"].units) == (3, 24 * size)
        assert whole.between.joules == near(2 * size)
        assert [each.total.joules for each in whole.machines.values()] == near(machines)
        assert sum(each.total.joules for each in whole.ranks.values()) == near(sum(machines))


@pytest.mark.parametrize(("dead", "joules"), [(1, 9), (0, 18)], ids=["a guest", "the store's host"])
def test_a_dead_rank_makes_a_lower_bound(ranks, tmp_path, dead, joules):
    (whole,) = ranks.launch(tmp_path, ranks.dying, 2, 2, victim=dead)
    assert whole.missing == (dead,) and whole.total.joules == near(joules)
    assert whole.total.is_lower_bound and whole.results().session.is_lower_bound
    assert "rank-missing" in codes(whole) and "≥" in whole._repr_html_()


def test_two_ranks_save_load_and_train(ranks, tmp_path):
    if torch.cuda.is_available():
        pytest.skip("beside a GPU, autograd does not survive a fork")
    first, second = pair = ranks.launch(tmp_path, ranks.everything, 2)

    both = read_results(tmp_path / "both.json")
    assert {"rank 0", "rank 1"} < {record.figures.name for record in both.records}
    assert both.session.joules == near(31) and not both.session.is_lower_bound

    loading = [each["loading"].joules for each in pair]
    assert min(loading) > 0.9 and first["loaded"].total.joules == pytest.approx(sum(loading))

    for (own, _, outputs), (other, adopted, others) in zip(
        first["lean"], second["lean"], strict=True
    ):
        assert other != own == adopted
        assert outputs == others and outputs[0] != outputs[1]

    truth = first["truth"]
    for job in (first["job"], second["job"]):
        assert job.total.joules == near(truth) and not job.missing
        assert (job["train"].count, job["train"].units, job["evaluate"].units) == (4, 32, 8)
        assert sum(each.joules for each in job.values()) == near(truth)
        assert job["train"].joules == pytest.approx(32, rel=0.25)  # shared while phases differ
    assert first["log"]["energy/joules"] == near(truth)
    assert read_results(tmp_path / "trainer.json").session.joules == near(truth)
    assert first["resumed"].total.joules == near(truth + first["again"])
    assert (first["resumed"]["train"].count, first["resumed"]["discarded"].count) == (4, 2)
