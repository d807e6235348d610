"""Lean convolutions train as TensorLy-Torch's do, and the two load each other's state."""

import copy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("tensorly")

from torch import nn

from pytest_energy.ops import count_ops
from pytest_energy.workloads.conv import _direct, _plan, factorize, random_layer
from pytest_energy.workloads.conv._geometry import Geometry
from pytest_energy.workloads.conv._layers import TensorLyConv
from pytest_energy.workloads.conv._lean import LeanConv
from pytest_energy.workloads.factors import _product, _stamp
from pytest_energy.workloads.factors._factors import Factors, factor_shapes

METHODS = ["cp", "tucker", "tt"]
RELEASE = Path(__file__).parents[1] / "data" / "release-1"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_same(output, expected):
    assert output.shape == expected.shape
    assert (output - expected).norm() <= 2e-5 * expected.norm()


def small(method="cp", ratio=0.4, engine="lean", bias=True):
    conv = nn.Conv2d(12, 20, 3, padding=1, bias=bias)
    return factorize(conv, method, ratio, engine=engine, iterations=1)


@torch.no_grad()
def assert_follows_its_factors(layer, batch, call=None):
    moves = layer.geometry.stride, layer.geometry.padding
    expected = torch.conv2d(batch, layer.kernel(), layer.bias, *moves)
    assert_same((layer if call is None else call)(batch), expected)


@pytest.mark.parametrize(
    ("taps", "geometry"),
    [
        ((3, 3), Geometry(padding=(1, 1))),
        ((3, 2), Geometry((2, 1), (2, 0), (1, 2))),
        ((5, 5), Geometry((2, 1))),
        ((1, 3), Geometry((2, 2), (1, 1))),
        ((1, 1), Geometry(padding=(1, 1))),
    ],
)
@pytest.mark.parametrize(
    ("method", "ranks"),
    [("cp", [11]), ("tucker", [5, 6, 1, 1]), ("tucker", [5, 6, 1, 2]), ("tt", [9, 2, 5])],
)
def test_every_plan_has_the_gradients_of_tensorly_torch(method, ranks, taps, geometry, monkeypatch):
    shapes = factor_shapes(method, (14, 10, *taps), ranks)
    factors, bias = Factors(method, [torch.randn(shape) for shape in shapes]), torch.randn(14)
    ours, theirs = LeanConv(factors, geometry, bias), TensorLyConv(factors, geometry, bias)
    batch = torch.randn(3, 10, 7, 6, requires_grad=True)
    theirs(batch).square().sum().backward()
    own = [p for name, p in theirs.conv.weight.named_parameters() if name != "weights"]
    expected = [batch.grad, theirs.conv.bias.grad, *(p.grad for p in own)]
    for index, _ in enumerate(_plan.every_plan(factors)):
        monkeypatch.setattr(_direct, "_cheapest", lambda *_, index=index: index)
        found = torch.autograd.grad(ours(batch).square().sum(), [batch, ours.bias, *ours.tensors()])
        for gradient, theirs_too in zip(found, expected, strict=True):
            assert_same(gradient, theirs_too.view_as(gradient))


@pytest.mark.parametrize(("taps", "size"), [((3, 3), (4, 4)), ((5, 5), (4, 4)), ((3, 2), (2, 5))])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_small_images_train_by_winograds_algorithm(taps, size, layout, monkeypatch):
    monkeypatch.setattr(_product, "_ONEDNN_IS_FASTER", False)
    shapes = factor_shapes("tucker", (200, 192, *taps), (160, 150, *taps))
    factors = Factors("tucker", [torch.randn(shape) for shape in shapes])
    layer, used = LeanConv(factors, Geometry(padding=(1, 1)), torch.randn(200)), []
    winograd = _direct.winograd
    monkeypatch.setattr(_direct, "winograd", lambda *given: used.append(1) or winograd(*given))
    batch = torch.randn(128, 192, *size).contiguous(memory_format=layout).requires_grad_()
    outputs = layer(batch), torch.conv2d(batch, layer.kernel(), layer.bias, padding=1)

    assert used
    assert outputs[0].is_contiguous(memory_format=layout)
    found = (torch.autograd.grad(y.square().sum(), [batch, *layer.parameters()]) for y in outputs)
    for gradient, expected in zip(*found, strict=True):
        assert (gradient - expected).norm() <= 1e-4 * expected.norm()


def test_a_small_batch_does_not_pay_for_a_contraction():
    layer = random_layer("tucker", 0.9, in_channels=128, out_channels=128)
    layer.factors[0] = nn.Parameter(torch.randn(128, 128, 3, 3))
    for index in (1, 2):
        layer.factors[index] = nn.Parameter(torch.randn(128, 128))
    shapes = tuple(tuple(tensor.shape) for tensor in layer.tensors())
    plans = list(_plan.every_plan(Factors("tucker", layer.tensors())))
    few, many = (
        _direct._cheapest("tucker", shapes, layer.geometry, (4, 4), n, 1) for n in (1, 4096)
    )
    assert (len(plans[few]), len(plans[many])) == (3, 1)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_trained_layer_gives_the_output_of_its_new_factors(method, fused):
    layer, batch = small(method), torch.randn(4, 12, 6, 6)
    optimizer, losses = torch.optim.Adam(layer.parameters(), 0.01, fused=fused), []
    for _ in range(4):
        losses.append(layer(batch).square().mean())
        losses[-1].backward()
        assert_follows_its_factors(layer, batch)
        optimizer.step()
        optimizer.zero_grad()
        assert_follows_its_factors(layer, batch)
    assert losses[-1] < losses[0]


def test_edits_are_followed():
    layer, batch = small(), torch.randn(2, 12, 5, 5)
    layer.factors[0].data.mul_(2)  # as a moving average of a model does
    assert_follows_its_factors(layer, batch)
    with torch.no_grad():
        layer.factors[1][3, 2] += 1
    assert_follows_its_factors(layer, batch)
    layer(batch).sum().backward()
    for row in range(20):
        layer.factors[0].data[row, 1] += 1
        assert_follows_its_factors(layer, batch)
    layer.factors[2].data.neg_()
    assert_follows_its_factors(layer.to("cpu").requires_grad_(False), batch)


def test_contracting_again_happens_once_and_is_not_counted():
    layer, batch, found = small(), torch.randn(2, 12, 5, 5), []
    layer(batch).sum().backward()
    for _ in range(2):
        with torch.no_grad(), count_ops() as ops:
            layer(batch)
        found.append((ops.macs, ops.kernels, ops.intermediate_bytes, id(layer.plans)))
    assert found[0] == found[1]


def test_what_inference_mode_made_can_be_trained():
    batch = torch.randn(2, 12, 5, 5, requires_grad=True)
    with torch.inference_mode():
        layer = random_layer("tt", 0.5, in_channels=12, out_channels=20)
        layer.factors[0].mul_(2)
        layer(batch)
    layer.requires_grad_(False)(batch).sum().backward()
    layer.requires_grad_()(batch).sum().backward()
    assert all(tensor.grad.any() for tensor in (batch, *layer.tensors()))


@pytest.mark.parametrize("frozen", ["nothing", "factors", "layer"])
def test_it_runs_in_a_model_without_no_grad(frozen):
    layer = factorize(nn.Conv2d(256, 256, 3, padding=1), "cp", 0.25, iterations=0)
    layer.requires_grad_(frozen != "layer").factors.requires_grad_(frozen == "nothing")
    model, batch = nn.Sequential(nn.BatchNorm2d(256), layer).eval(), torch.randn(2, 256, 10, 10)
    outputs = model(batch), torch.conv2d(model[0](batch), layer.kernel(), layer.bias, padding=1)
    wanted = [tensor for tensor in model.parameters() if tensor.requires_grad]
    found = (torch.autograd.grad(output.relu_().sum(), wanted) for output in outputs)
    for gradient, expected in zip(*found, strict=True):
        assert (gradient - expected).norm() <= 1e-3 * expected.norm()


def test_an_empty_batch_has_gradients_of_zero():
    layer = small()
    layer(torch.zeros(0, 12, 5, 5)).sum().backward()
    assert not any(tensor.grad.any() for tensor in layer.parameters())


@pytest.mark.parametrize("method", METHODS)
def test_it_trains_compiled_and_is_exported_as_trained(method):
    layer, batch = small(method), torch.randn(2, 12, 5, 5)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_follows_its_factors(layer, batch, compiled)
    compiled(batch).square().mean().backward()
    torch.optim.SGD(layer.parameters(), 1.0).step()
    assert_follows_its_factors(layer, batch, compiled)
    assert_follows_its_factors(layer, batch, torch.export.export(layer, (batch,)).module())


def test_it_trains_under_autocast_and_with_borrowed_factors():
    layer, batch = small("tucker"), torch.randn(2, 12, 5, 5)
    with torch.autocast("cpu"):
        layer(batch).float().square().sum().backward()

    def loss(state):
        return torch.func.functional_call(layer, state, batch).square().sum()

    state = {name: tensor.detach() for name, tensor in layer.named_parameters()}
    for name, gradient in torch.func.grad(loss)(state).items():
        assert (layer.get_parameter(name).grad - gradient).norm() < 0.1 * gradient.norm()
    with torch.no_grad():
        assert loss({name: 0 * tensor for name, tensor in state.items()}) == 0


@pytest.mark.parametrize("method", METHODS)
def test_a_layer_saved_by_the_release_trains(method):
    layer = torch.load(RELEASE / f"lean-{method}.pt", weights_only=False).requires_grad_()
    batch, before = torch.randn(2, 8, 6, 6), layer.kernel().detach()
    layer(batch).square().mean().backward()
    torch.optim.SGD(layer.parameters(), 1.0).step()
    assert not torch.allclose(layer.kernel(), before)
    assert_follows_its_factors(layer, batch)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("into", ["lean", "tltorch"])
@pytest.mark.parametrize("saver", ["lean", "tltorch"])
@pytest.mark.parametrize("method", METHODS)
def test_the_engines_load_each_others_state(method, saver, into, bias):
    source, target = (
        nn.Sequential(nn.ReLU(), nn.Sequential(small(method, ratio, engine, bias)))
        for ratio, engine in ((0.6, saver), (0.3, into))
    )
    for tensor in source.parameters():
        tensor.data.mul_(1.1)  # TensorLy's weights of CP are no longer ones
    state, batch = source.state_dict(), torch.randn(2, 12, 5, 5)
    keys = list(state)
    target.load_state_dict(state, strict=True)
    assert list(state) == keys
    saved, loaded = source[1][0], target[1][0]
    assert (loaded.ranks, loaded.kept, loaded.error) == (saved.ranks, saved.kept, None)
    shapes = factor_shapes(method, (20, 12, 3, 3), saved.ranks)
    assert [tensor.shape for tensor in loaded.tensors()] == shapes
    with torch.no_grad():
        assert_same(target(batch), source(batch))
    target(batch).sum().backward()
    assert all(tensor.grad is not None for tensor in target.parameters())


@pytest.mark.parametrize(("saver", "into"), [("lean", "tltorch"), ("tltorch", "lean")])
def test_the_state_of_another_layer_is_refused(saver, into):
    layer = small("cp", engine=into)
    before = copy.deepcopy(layer)
    wider = factorize(nn.Conv2d(12, 24, 3), "cp", 0.4, engine=saver, iterations=1)
    for other in (small("tucker", engine=saver), small("tt", engine=saver), wider):
        with pytest.raises(RuntimeError, match="Missing key"):
            layer.load_state_dict(other.state_dict())
    assert torch.equal(layer.kernel(), before.kernel())


@pytest.mark.parametrize("engine", ["lean", "tltorch"])
def test_a_layer_made_and_loaded_in_inference_mode_trains(engine):
    _stamp._places.cache_clear()
    batch = torch.randn(2, 12, 5, 5, dtype=torch.float64)
    with torch.inference_mode():
        layer = factorize(nn.Conv2d(12, 20, 3).double(), "tucker", 0.4, engine=engine)
        layer.load_state_dict(factorize(nn.Conv2d(12, 20, 3), "tucker", 0.2).state_dict())
    layer.eval()(batch).sum().backward()
    torch.optim.SGD(layer.parameters(), 0.1).step()
    assert all(value.grad.any() for value in layer.parameters())


@pytest.mark.parametrize("method", METHODS)
def test_every_plan_trains_under_autocast(method, monkeypatch):
    layer, batch = small(method), torch.randn(2, 12, 5, 5)
    expected = layer(batch)
    for index, _ in enumerate(_plan.every_plan(layer._factors())):
        monkeypatch.setattr(_direct, "_cheapest", lambda *_, index=index: index)
        with torch.autocast("cpu"):
            output = layer(batch)
        output.sum().backward()
        assert (output - expected).norm() < 0.05 * expected.norm()


@torch.no_grad()
def test_a_compiled_call_uses_the_factors_that_it_is_lent():
    layer, other, batch = small(), small(), torch.randn(2, 12, 5, 5)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    def call(state):
        return torch.func.functional_call(layer, state, batch)

    for state in dict(other.named_parameters()), dict(other.state_dict()):
        assert_same(torch.compile(call, backend=backend, fullgraph=True)(state), other(batch))
    torch.compile(copy.deepcopy(layer), backend=backend, fullgraph=True)(batch)
    assert "plans" in graphs[-1]


@pytest.mark.parametrize("make", [lambda: nn.Conv2d(12, 20, 3), lambda: nn.Linear(12, 20)])
@pytest.mark.parametrize(("weight", "bias"), [(False, False), (False, True), (True, False)])
def test_what_was_frozen_stays_frozen(make, weight, bias):
    original = make()
    original.weight.requires_grad_(weight)
    original.bias.requires_grad_(bias)
    with torch.no_grad():
        layer = factorize(original, "tt", 0.5)
    assert {factor.requires_grad for factor in layer.tensors()} == {weight}
    assert layer.bias.requires_grad == bias


def test_tensorly_torch_takes_an_empty_batch():
    assert small(engine="tltorch")(torch.zeros(0, 12, 5, 5)).shape == (0, 20, 5, 5)
