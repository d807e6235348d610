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
from pytest_energy.workloads.adviser import Agreement, load_model, save_model
from pytest_energy.workloads.conv import ConvLayer, random_layer


def network():
    """One layer of low rank, and two of full rank."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(48, 48, 3, padding=1, groups=groups) for groups in (1, 1, 2)]
    low = random_layer("cp", 0.08, in_channels=48, out_channels=48)
    layers[0].weight.data = low.kernel().detach()
    return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.BatchNorm2d(48), layers[2])


BATCH = torch.randn(4, 48, 8, 8, generator=torch.Generator().manual_seed(1))
QUICK = {"ratios": (0.1, 0.4), "methods": ("cp", "tt"), "int8": False}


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
    assert "new.pt" not in capsys.readouterr().err  # its own file may be replaced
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


def test_factors_are_credited_only_with_what_they_save_beyond_lossless_steps(charge, tmp_path):
    charge[1].update({"norm": 1e-3, "channels last": 0.8e-3})
    model = network().eval()
    model[3].running_mean.normal_()
    new, table = advise(model, BATCH, sources=charge[0], **QUICK)

    assert table.lossless == ("batch norm folded", "channels last")
    # From 4 mJ, to three convolutions of 0.8 mJ, one of which then costs 0.1 mJ.
    assert table.saved_losslessly.value == pytest.approx(0.4, abs=0.01)
    assert table.saved_by_factors.value == pytest.approx(0.7 / 2.4, abs=0.01)
    assert table.saved.value == pytest.approx(2.3 / 4, abs=0.01)
    assert (new(BATCH) - model(BATCH)).norm() < 0.05 * model(BATCH).norm()
    save_model(new, path := tmp_path / "new.safetensors")
    loaded = load_model(network(), path)
    assert torch.equal(loaded(BATCH), new(BATCH))
    assert loaded[2].weight.stride() == new[2].weight.stride()


class Shortcut(nn.Module):
    """The first norm cannot be folded, and the `view` refuses channels last."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Conv2d(48, 48, 3, groups=2) for _ in range(2))
        self.around, self.plain = nn.BatchNorm2d(48), nn.BatchNorm2d(48)
        self.around.running_var.fill_(4)

    def forward(self, x):
        x = self.first(x)
        return self.plain(self.second(x + self.around(x))).view(len(x), -1)


def test_a_step_that_would_change_the_output_is_not_called_lossless(charge):
    charge[1].update({"norm": 1e-3, "channels last": 0.5e-3})
    model = Shortcut().eval()
    new, table = advise(model, BATCH, sources=charge[0], **QUICK)
    assert table.lossless == ("batch norm folded",)
    assert [isinstance(norm, nn.BatchNorm2d) for norm in (new.around, new.plain)] == [True, False]
    torch.testing.assert_close(new(BATCH), model(BATCH))


class Classifier(nn.Module):
    """Its weights have full rank, but its inputs lie in 3 directions of 64."""

    def __init__(self, give=lambda scores: {"logits": scores}):
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding.from_pretrained(torch.randn(50, 3) @ torch.randn(3, 64))
        self.hidden, self.head, self.give = nn.Linear(64, 64), nn.Linear(64, 3), give

    def forward(self, *, input_ids, attention_mask):
        hidden = self.hidden(self.words(input_ids)).tanh() * attention_mask[..., None]
        return self.give(self.head(hidden.mean(1)))


def sentences(batches, rows=64):
    generator = torch.Generator().manual_seed(batches)
    ids = [torch.randint(50, (rows, 5), generator=generator) for _ in range(batches)]
    return [{"input_ids": each, "attention_mask": torch.ones_like(each)} for each in ids]


@pytest.mark.parametrize("give", [lambda s: {"logits": s}, lambda s: s.argmax(1)])
def test_linear_layers_keep_their_output_on_real_inputs_and_not_their_weights(charge, give):
    model, data = Classifier(give), sentences(6)
    new, table = advise(model, data[0], data=data, min_agreement=0.95, sources=charge[0], **QUICK)

    assert (table.rows[0].method, table.rows[0].ratio) == ("svd", 0.1)
    assert new.hidden.error > 0.8
    assert table.agreement.total == 3 * 64
    assert table.agreement.low >= 0.95
    model.give = new.give = lambda scores: scores.argmax(1)
    (unseen,) = sentences(1, rows=500)
    assert (new(**unseen) == model(**unseen)).float().mean() >= 0.95


def test_too_few_answers_show_nothing(charge):
    (batch,) = sentences(1, rows=20)
    _, table = advise(Classifier(), batch, min_agreement=0.95, sources=charge[0], **QUICK)
    assert table.saved is None
    assert "10 kept-back answers cannot show" in str(table)
    assert "with 206 inputs" in str(table)


def test_a_mask_that_is_passed_through_hides_no_changed_answer(charge):
    model = Classifier(lambda scores: (torch.ones(len(scores), 99, dtype=torch.long), scores))
    model.words = nn.Embedding(50, 64)
    data = sentences(4)
    _, table = advise(
        model, data[0], data=data, min_agreement=0.9, ratios=[0.04], sources=charge[0], int8=False
    )
    assert (table.saved, table.agreement) == (None, Agreement(128, 128))


def test_the_error_is_spent_on_the_layer_that_the_output_hardly_feels(charge):
    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.loud, self.quiet = nn.Linear(64, 64), nn.Linear(64, 64)

        def forward(self, x):
            return self.loud(x) + 0.01 * self.quiet(x)

    torch.manual_seed(0)
    _, table = advise(Branches(), torch.randn(256, 64), sources=charge[0], **QUICK)
    assert [(row.method, row.ratio) for row in table.rows] == [("dense", 1), ("svd", 0.1)]


@torch.no_grad()
def test_fine_tuning_brings_the_factors_nearer_to_the_original(charge):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32))
    data, unseen = torch.randn(2048, 32).split(64), torch.randn(512, 32)
    options = {"data": data, "ratios": [0.4], "sources": charge[0], "int8": False}
    untrained = advise(model, data[0], 10, **options).table
    limit = 0.98 * max(untrained.error, untrained.held_out_error)
    before = advise(model, data[0], limit, **options).table
    new, after = advise(model, data[0], limit, fine_tune=10, **options)

    assert after.saved.value > before.saved.value + 0.2
    assert (new(unseen) - model(unseen)).norm() < 1.05 * limit * model(unseen).norm()
    assert not any(factor.requires_grad for factor in new[0].factors)


@pytest.mark.skipif(torch.backends.quantized.engine == "none", reason="this torch has no int8")
def test_the_table_shows_when_int8_is_the_better_tool(charge):
    data = sentences(2)
    _, table = advise(Classifier(), data[0], 0.2, data=data, ratios=[0.7], sources=charge[0])
    assert table.int8.kind == "dynamic"
    assert table.int8.saved.value == pytest.approx(0.75, abs=0.01)
    assert 0 < table.int8.error < 0.2
    assert "torch's int8 saves more" in str(table)
    _, table = advise(Classifier(), data[0], 1e-4, data=data, ratios=[0.7], sources=charge[0])
    assert "torch's int8 does not keep the limit" in str(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fine_tune": 2}, "needs data="),
        ({"data": BATCH}, "not one batch"),
        ({"data": [BATCH]}, "two batches or more"),
        ({"min_agreement": 95}, "a share of the answers"),
        ({"min_agreement": 0.9}, "scores for classes"),
    ],
)
def test_limits_and_data_that_cannot_work_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        advise(network(), BATCH, **options)


def test_the_command_takes_data_and_writes_safetensors(charge, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    torch.save(BATCH, batch := tmp_path / "batch.pt")
    torch.save(torch.cat([BATCH, -BATCH]), data := tmp_path / "data.pt")
    options = [f"--input={batch}", f"--data={data}", f"--source={charge[0]}", "--no-int8"]
    path = tmp_path / "new.safetensors"
    assert main(["advise", f"{__file__}:network", *options, "-o", str(path)]) == 0
    assert isinstance(load_model(network(), path)[0], ConvLayer)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.hidden = nn.Linear(64, 64)

    def forward(self, x):
        return x[:, :3] * 100, self.hidden(x)


def test_the_answers_of_a_second_head_count(charge):
    model = TwoHeads()
    data = torch.randn(400, 64).split(100)
    _, table = advise(model, data[0], data=data, min_agreement=0.9, sources=charge[0], **QUICK)
    assert table.saved is None


class Branch(nn.Module):
    """Only inputs unlike the example take a shortcut around the norm."""

    def __init__(self, give):
        super().__init__()
        torch.manual_seed(0)
        self.give = give
        self.conv, self.norm = nn.Conv2d(4, 4, 1, groups=2), nn.BatchNorm2d(4)
        self.norm.running_mean.normal_(std=3)

    def forward(self, x):
        y = self.conv(x)
        return self.give((self.norm(y) + (y if x.max() > 1 else 0)).flatten(1))


@pytest.mark.parametrize(
    ("give", "limit"),
    [(lambda y: y, {}), (lambda y: y, {"max_error": 0}), (lambda y: y.long(), {})],
)
def test_lossless_steps_keep_the_limit_on_the_inputs_that_are_kept_back(charge, give, limit):
    charge[1]["norm"] = 1e-3
    model, example = Branch(give).eval(), torch.rand(8, 4, 1, 1)
    options = {"sources": charge[0], **limit, **QUICK}
    assert advise(model, example, data=[example] * 2, **options).table.lossless
    assert not advise(model, example, data=[example, example + 5], **options).table.lossless


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_torchs_transformer_stays_closed_if_its_output_has_the_zeros_of_its_padding(charge):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    mask = (torch.arange(5) > 2).expand(4, 5)
    batch = {"src": torch.randn(4, 5, 8), "src_key_padding_mask": mask}
    _, table = advise(model, batch, sources=charge[0], **QUICK)
    assert [row.reason for row in table.rows] == [
        "the model reads its .weight",
        *["its input is a nested tensor"] * 2,
    ]


def test_a_model_that_takes_its_dtype_from_a_layers_parameters(charge):
    class Typed(nn.Sequential):
        def forward(self, x):
            return super().forward(x.to(next(self.parameters()).dtype))

    _, table = advise(Typed(network()[0]), BATCH, sources=charge[0], **QUICK)
    assert table.rows[0].method == "cp"


def test_inference_mode_changes_nothing(charge):
    def weights():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 3))
        data = torch.randn(256, 64).split(64)
        new, _ = advise(model, data[0], 0.5, data=data, fine_tune=1, sources=charge[0], **QUICK)
        return new[0].tensors()

    with torch.inference_mode():
        found = weights()
    torch.testing.assert_close(found, weights())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[BATCH, None]] * 2, "as a DataLoader's batches are"),
        ([BATCH, BATCH[:0]], "is empty or not finite"),
        ([BATCH, BATCH / 0], "is empty or not finite"),
    ],
)
def test_data_that_can_check_nothing_is_refused(charge, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        advise(network(), BATCH, data=data, sources=charge[0], **QUICK)
