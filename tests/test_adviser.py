"""The adviser, on a simulated sensor that charges each layer for its planned work."""

import copy
import sys

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("tensorly")

from torch import nn

from pytest_energy import advise, compare
from pytest_energy.cli import main
from pytest_energy.measuring import plan
from pytest_energy.workloads.conv import ConvLayer, random_layer


def network():
    """One layer of low rank, one of full rank, and one that cannot be factorized."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(48, 48, 3, padding=1, groups=groups) for groups in (1, 1, 2)]
    low = random_layer("cp", 0.08, in_channels=48, out_channels=48)
    layers[0].weight.data = low.kernel().detach()
    return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.BatchNorm2d(48), layers[2])


@pytest.fixture
def charge(powercap, monkeypatch):
    powercap.zone("intel-rapl:0", "package-0")
    monkeypatch.setattr(plan, "DEFAULT_SECONDS", 0.02)
    prices = {"factorized": 1e-3}

    def spend(module, inputs, output):
        if isinstance(module, ConvLayer):
            powercap.add(prices["factorized"] * module.kept)
        elif isinstance(module, nn.Conv2d):
            powercap.add(1e-3)

    with nn.modules.module.register_module_forward_hook(spend):
        yield powercap.source, prices


BATCH = torch.randn(4, 48, 8, 8, generator=torch.Generator().manual_seed(1))
QUICK = {"ratios": (0.1, 0.4), "methods": ("cp", "tt")}


def test_it_changes_what_the_limit_allows_and_leaves_the_original(charge):
    model = network()
    before = copy.deepcopy(model.state_dict())
    new, table = advise(model, BATCH, max_error=0.05, sources=charge[0], **QUICK)

    assert [(row.layer, row.method) for row in table.rows] == [
        ("0", "cp"),
        ("2", "dense"),
        ("4", "dense"),
    ]
    assert "over the limit" in table.rows[1].reason
    assert "groups=2" in str(table)
    assert model.training
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    model.eval()
    assert table.error == pytest.approx(
        ((new(BATCH) - model(BATCH)).norm() / model(BATCH).norm()).item(), abs=1e-5
    )
    assert table.error <= 0.05
    fresh = compare({"old": lambda: model(BATCH), "new": lambda: new(BATCH)}, sources=charge[0])
    assert table.saved.low < 1 - fresh.ratio("new").value < table.saved.high
    assert table.saved.value == pytest.approx(0.3, abs=0.01)


def test_a_prediction_that_measuring_refutes_changes_nothing(charge):
    charge[1]["factorized"] = 1.0
    new, table = advise(network(), BATCH, sources=charge[0], **QUICK)
    assert not any(isinstance(module, ConvLayer) for module in new.modules())
    assert (table.saved, table.rows[0].reason) == (None, "no saving was measured")
    assert "Nothing saves energy" in str(table)


def test_a_quality_function_is_the_limit(charge):
    def quality(model):
        return float(isinstance(model[0], nn.Conv2d))

    _, table = advise(
        network(), (BATCH,), quality=quality, min_quality=1, sources=charge[0], **QUICK
    )
    assert ([row.saved is not None for row in table.rows], table.quality) == (
        [False, True, False],
        1,
    )
    with pytest.raises(ValueError, match="own quality is 1"):
        advise(network(), BATCH, quality=quality, min_quality=2)


def test_the_command(charge, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    torch.save(BATCH, batch := tmp_path / "batch.pt")
    options = ["--input", str(batch), "--source", charge[0], "-o", str(tmp_path / "new.pt")]
    assert main(["advise", f"{__file__}:network", *options]) == 0
    assert "whole model" in capsys.readouterr().out
    assert isinstance(torch.load(tmp_path / "new.pt", weights_only=False)[0], ConvLayer)
    assert main(["advise", "no.such:model", *options]) == 2
    assert main(["advise", f"{__file__}:network", "--input=1x3x8x8"]) == 2
    assert "48 channels" in capsys.readouterr().err
