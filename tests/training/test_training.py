"""`Recorder` and `profile_layers`."""

import asyncio
import csv
import pickle
import threading

import numpy as np
import pytest
import torch
from torch import nn

from pytest_energy import Recorder, profile_layers
from pytest_energy.results.file import read_results


@pytest.fixture
def spend(powercap):
    powercap.zone("intel-rapl:0", "package-0")
    counter = powercap.root / "intel-rapl:0/energy_uj"

    def spend(joules):
        with counter.open("r+") as file:
            value = int(file.read()) + round(joules * 1e6)
            file.seek(0)
            file.write(f"{value:020d}")

    return spend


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
        sizes.append(len(pickle.dumps(run._sums)))
    assert sizes[-1] < sizes[2] + 100 and "overlap" not in [w.code for w in run.warnings]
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
    assert saved == pytest.approx({"step": 3, "forward": 2, "load": 1})
    with (tmp_path / "run.csv").open() as file:
        assert [float(row["total_joules"]) for row in csv.DictReader(file)] == pytest.approx(
            [100, 150, 50]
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

    def add_late(window, **more):
        if window.name == "outer":
            (other := threading.Thread(target=brief)).start()
            other.join()
        add(window, **more)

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
