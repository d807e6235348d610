"""The adviser, on a simulated sensor that charges each layer for its planned work."""

import copy
import sys
from dataclasses import dataclass

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("tensorly")

from torch import nn
from torch.nn.utils import prune

from pytest_energy import advise, compare
from pytest_energy.cli import main
from pytest_energy.measuring import schedules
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
    monkeypatch.setattr(schedules, "DEFAULT_SECONDS", 0.02)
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


@dataclass
class Output:
    logits: object


class Around(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.conv, self.call = network()[0], call

    def forward(self, batch):
        return self.call(self.conv, batch)


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda conv, x: Output(conv(x)), id="dataclass"),
        pytest.param(lambda conv, x: conv(input=x), id="keyword"),
        pytest.param(lambda conv, x: conv(x.mul_(0.5)), id="changes its input"),
        pytest.param(lambda conv, x: conv(x[:0]).sum() + conv(x), id="empty batch"),
        pytest.param(torch.autocast("cpu")(lambda conv, x: conv(x.bfloat16())), id="autocast"),
    ],
)
def test_unusual_models(charge, call):
    batch = BATCH.clone()
    _, table = advise(Around(call), batch, sources=charge[0], methods="cp", ratios=[0.1])
    assert (table.rows[0].method, table.warnings) == ("cp", [])
    assert torch.equal(batch, BATCH)


@pytest.mark.parametrize("context", [torch.autocast("cpu"), torch.device("meta")])
def test_under_autocast_or_another_default_device(charge, context):
    conv = network()[0]
    with context:
        new, _ = advise(conv, BATCH, sources=charge[0], **QUICK)
    assert {factor.dtype for factor in new.factors} == {torch.float32}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Around(lambda conv, x: conv(x.to(conv.weight.dtype))), "reads its .weight"),
        (lambda: Around(lambda conv, x: nn.functional.dropout(conv(x))), "between calls"),
        (lambda: prune.l1_unstructured(network()[0], "weight", 0.1), "it has hooks"),
        (lambda: torch.jit.script(network()), "no convolution was found"),
    ],
)
def test_the_table_says_what_stood_in_the_way(charge, make, message):
    assert message in str(advise(make(), BATCH, sources=charge[0], **QUICK))


def test_a_compiled_model_is_advised_uncompiled(charge):
    compiled = torch.compile(network(), backend=lambda *_: pytest.fail("compiled"))
    assert isinstance(advise(compiled, BATCH, sources=charge[0], **QUICK).model[0], ConvLayer)


def test_a_gpu_that_no_source_measures_is_named(charge):
    model = Around(lambda conv, x: x)
    model.conv.to("meta")
    assert "GPU that no source measures" in str(advise(model, BATCH, sources=charge[0]))


def test_a_quality_function_cannot_change_the_result(charge):
    def quality(model):
        return model.train()(BATCH).std()

    new, _ = advise(network(), BATCH, quality=quality, min_quality=0, sources=charge[0], **QUICK)
    assert (new.training, new[3].num_batches_tracked) == (False, 0)


def test_bad_arguments_are_refused_before_any_work():
    with pytest.raises(TypeError, match="not function"):
        advise(network, BATCH)
    for options, message in [({"methods": []}, "at least one"), ({"ratios": [0.5, 0]}, "above 0")]:
        with pytest.raises(ValueError, match=message):
            advise(nn.Identity(), BATCH, **options)


def unpicklable():
    return Around(lambda conv, x: conv(x))


def test_the_command_names_what_is_wrong_with_a_model(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "random.py").write_text("def seed(): ...")
    for model, message in [
        (f"{tmp_path}/random.py:seed", "rename the file"),
        (f"{tmp_path}/test_adviser.py:network", "is not module:name"),
        (f"{__file__}:Around", "called with no arguments"),
        (f"{__file__}:unpicklable", "cannot be saved"),
    ]:
        assert main(["advise", model, "--input=2x48x8x8", "-o", str(tmp_path / "new.pt")]) == 2
        assert message in capsys.readouterr().err


def test_it_warns_when_images_cannot_be_kept_back(charge):
    model = Around(lambda conv, x: conv(x).flatten())
    _, table = advise(model, BATCH, sources=charge[0], methods="cp", ratios=[0.1])
    assert any("batch as its first axis" in warning for warning in table.warnings)
