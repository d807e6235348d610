"""`Recorder` and `profile_layers`."""

import asyncio
import copy
import csv
import pickle
import threading

import numpy as np
import pytest
import torch
from simulators import codes
from torch import nn

from pytest_energy import Domain, EnergyError, Recorder, close_sources, profile_layers
from pytest_energy.results.file import read_results


def test_a_loop_adds_up_in_flat_memory_and_nested_windows_count_once(powercap, spend, tmp_path):
    run = Recorder("net", grid_intensity=360, price=0.36, sources=powercap.source)
    sizes = []
    for _ in range(50):
        with run.measure("step", units=4):
            spend(1)
            with run.measure("forward", units=4):
                spend(2)
        with pytest.raises(KeyError), run.measure("load"):
            spend(1)
            raise KeyError
        sizes.append(len(pickle.dumps(run)))
    assert max(sizes) < 50_000 and "overlap" not in [w.code for w in run.warnings]
    step = run["step"]
    assert (step.count, step.joules, step.joules_per_unit) == pytest.approx((50, 150, 0.75))
    assert (run.total.joules, run.total.co2_grams, run.total.cost) == pytest.approx(
        (200, 0.02, 2e-5)
    )
    assert {row["name"]: row["joules_per_unit"] for row in run.rows()}["load"] is None
    assert "750 mJ" in str(run) and "750 mJ" in run._repr_html_()

    for kind in ("json", "md", "html", "csv"):
        run.save(tmp_path / f"run.{kind}")
    for kind in ("md", "html"):
        text = (tmp_path / f"run.{kind}").read_text("utf-8")
        assert "(measured): 200 J" in text and "20.0 mg CO2" in text and "750 mJ" in text
    saved = {r.figures.name: r.figures.joules for r in read_results(tmp_path / "run.json").records}
    assert saved == pytest.approx({"step": 3, "forward": 2, "load": 1, "between windows": 0})
    with (tmp_path / "run.csv").open() as file:
        assert [float(row["total_joules"]) for row in csv.DictReader(file)] == pytest.approx(
            [100, 150, 50, 0]
        )


def test_windows_that_count_each_others_work_say_so(powercap, spend):
    run = Recorder(sources=powercap.source)

    async def request():
        with run.measure("request", units=1):
            await asyncio.sleep(0)
            spend(1)
            await asyncio.sleep(0)

    async def serve():
        await asyncio.gather(request(), request(), request())

    asyncio.run(serve())
    assert (run["request"].joules, run.total.joules) == pytest.approx((9, 3))
    assert "each counts the others' work" in str(run)


def test_a_window_that_opens_as_another_closes_counts_once(powercap, spend, monkeypatch):
    run = Recorder(sources=powercap.source)
    add = run._add

    def brief():
        with run.measure("brief"):
            spend(1)

    def add_late(window, *more):
        if window.name == "outer":
            (other := threading.Thread(target=brief)).start()
            other.join()
        add(window, *more)

    monkeypatch.setattr(run, "_add", add_late)
    with run.measure("outer"):
        spend(2)
    with run.measure("outer"), run.measure("inner"):
        spend(4)
    assert run.total.joules == pytest.approx(8)


def test_amounts_may_be_numpys(tmp_path):
    run = Recorder(price=np.float32(0.5), sources="estimate")
    for _ in range(2):
        with run.measure("step", units=np.uint8(200)):
            pass
    run.save(tmp_path / "run.json")
    assert run["step"].units == 400


def test_units_may_be_a_tensor_or_come_later():
    run = Recorder(sources="estimate", memory=False)
    with run.measure("step", units=torch.ones(3, dtype=torch.long).sum()):
        pass
    with run.measure("new"):
        run.add_units("new", 2)
    run.add_units("step", torch.tensor([4]))
    assert (run["step"].units, run["step"].count, run["new"].units) == (7, 1, 2)
    with pytest.raises(KeyError, match="no window named 'stpe'"):
        run.add_units("stpe", 1)
    with pytest.raises(ValueError, match="units must be"):
        run.add_units("step", torch.ones(2))


def test_the_time_between_windows_has_its_row(powercap, spend, tmp_path):
    run = Recorder(sources=powercap.source, memory=False)
    for _ in range(3):
        spend(5)
        with run.measure("step"):
            spend(1)
    spend(100)
    assert list(run) == ["step"]
    assert (run.total.joules, run.between.joules, run.overall.joules) == pytest.approx((3, 10, 13))
    assert [row["joules"] for row in run.rows()] == pytest.approx([3, 10])
    assert "between windows" in str(run)
    run.save(tmp_path / "run.json")
    assert read_results(tmp_path / "run.json").session.joules == pytest.approx(13)

    close_sources()
    with run.measure("step"):
        spend(1)
    assert (run.total.joules, run.between.joules) == (pytest.approx(4), None)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))]
)
def test_a_copy_goes_on_by_itself(powercap, spend, clone):
    run = Recorder(sources=powercap.source, memory=False)
    with run.measure("step", units=1):
        spend(1)
    with run.measure("step"):
        other = clone(run)
        spend(2)
    with other.measure("step", units=1):
        spend(4)
    assert (run["step"].joules, other["step"].joules, other.overall.joules) == pytest.approx(
        (3, 5, 5)
    )


def test_figures_outlive_a_source_that_cannot_be_pickled():
    class Meter:
        name, joules, close = "meter", 0, list

        def open(self):
            return [Domain("wall", "joules", 0.001)]

        def read(self):
            return [("wall", self.joules, None)]

    run = Recorder(sources=(meter := Meter()), memory=False)
    with run.measure("step"):
        meter.joules += 3
    other = pickle.loads(pickle.dumps(run))
    assert other["step"].joules == 3
    with pytest.raises(EnergyError, match="can only be read"), other.measure("step"):
        pass


def test_amounts_must_be_numbers():
    with pytest.raises(ValueError, match="price must be a number"):
        Recorder(price="30 ct")
    with pytest.raises(ValueError, match="units must be"), Recorder().measure("a", units=-1):
        pass


def test_each_layer_has_its_own_cost_and_the_model_is_left_as_it_was(powercap, spend):
    class Costly(nn.Linear):
        def forward(self, x):
            spend(self.out_features)
            return super().forward(x)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(Costly(8, 4), nn.BatchNorm1d(4), nn.Dropout())
            self.twice, self.unused = Costly(4, 4), nn.ReLU()

        def forward(self, x, scale):
            spend(1)
            return self.twice(self.twice(self.body(x))) * scale * torch.rand(1)

    model, batch = Net(), {"x": torch.ones(2, 8), "scale": 2}
    model.twice.eval()
    before = pickle.dumps(
        [{k: v.tolist() for k, v in model.state_dict().items()}, torch.get_rng_state().tolist()]
    )
    layers = profile_layers(model, batch, min_time=0, sources=powercap.source)
    rows = {row.name: row for row in layers.rows}
    assert {name: row.joules for name, row in rows.items()} == pytest.approx(
        {"(Net)": 1, "body": 0, "body.0": 4, "body.1": 0, "body.2": 0, "twice": 8}, abs=1e-6
    )
    assert layers.joules == pytest.approx(13) and "body.0" in str(layers)
    assert (rows["body.0"].macs, rows["twice"].macs, rows["twice"].calls, rows["body"].macs) == (
        64,
        64,
        2,
        0,
    )
    assert rows["body.0"].peak_memory == 2 * 4 * 4
    after = pickle.dumps(
        [{k: v.tolist() for k, v in model.state_dict().items()}, torch.get_rng_state().tolist()]
    )
    assert after == before and model.training and not model.twice.training
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())


def test_what_evaluation_itself_changes_is_undone():
    class Merging(nn.Identity):
        """As a LoRA layer, which folds its update into the weights for evaluation."""

        merged = False

        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    class Observer(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("highest", torch.zeros(()))

        def forward(self, x):
            self.highest.copy_(x.max())
            return x

    model = nn.Sequential(Merging(), Merging().eval(), Observer())
    profile_layers(model, torch.ones(4), min_time=0, sources="estimate")
    assert (model[0].merged, model[1].merged, model[2].highest) == (False, True, 0)


def test_a_packed_sequence_is_one_argument():
    batch = nn.utils.rnn.pack_sequence([torch.ones(3, 4)])
    assert profile_layers(nn.LSTM(4, 4), batch, min_time=0, sources="estimate").rows[0].calls == 1


@pytest.mark.parametrize("how", ["wrapped", "in place", "a part"])
def test_a_compiled_model_shows_its_layers_and_says_that_it_ran_uncompiled(how):
    def refuse(graph, inputs):
        raise AssertionError("it was compiled")

    model = nn.Sequential(nn.Sequential(nn.Linear(8, 4)), nn.ReLU())
    if how == "wrapped":
        model = torch.compile(model, backend=refuse)
    elif how == "in place":
        model.compile(backend=refuse)
    else:
        model[0] = torch.compile(model[0], backend=refuse)
    layers = profile_layers(model, torch.ones(2, 8), min_time=0, sources="estimate")
    macs = {row.name: row.macs for row in layers.rows}
    assert macs == {"(Sequential)": 0, "0": 0, "0.0": 64, "1": 0} and "uncompiled" in codes(layers)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_model_whose_layers_cannot_be_seen_says_so():
    model = torch.jit.trace(nn.Sequential(nn.Linear(8, 4)), batch := torch.ones(2, 8))
    assert "no-layers" in codes(profile_layers(model, batch, min_time=0, sources="estimate"))
