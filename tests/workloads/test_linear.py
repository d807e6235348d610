"""Linear layers in factors: their size, output, gradients and state."""

import copy
import pickle

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("tensorly")

from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

from pytest_energy.ops import count_ops
from pytest_energy.workloads.conv import factorize
from pytest_energy.workloads.conv._build import layer_like
from pytest_energy.workloads.factors import _cache
from pytest_energy.workloads.factors._checks import refusal
from pytest_energy.workloads.linear import _tensorly, random_linear

SHARED = ["cp", "tucker", "tt"]
METHODS = [*SHARED, "svd"]
LAYERS = [(m, "lean") for m in METHODS] + [(m, "tltorch") for m in SHARED]
SHAPES = [(24, 40), (40, 24), (23, 29), (35, 13)]

every_method = pytest.mark.parametrize("method", METHODS)
every_layer = pytest.mark.parametrize(("method", "engine"), LAYERS)
every_shape = pytest.mark.parametrize(("ins", "outs"), SHAPES)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def small(method, engine="lean", ratio=0.4, ins=24, outs=40, bias=True):
    return factorize(nn.Linear(ins, outs, bias), method, ratio, engine=engine, iterations=3)


def by_definition(layer, x):
    """The output from the textbook formula, which shares no code with the engines."""
    formulas = {
        "cp": "ar,br,cr->abc",
        "tucker": "xyz,ax,by,cz->abc",
        "tt": "xair,rbjy->abij",
        "svd": "ar,rb->ab",
    }
    weight = torch.einsum(formulas[layer.method], *layer.tensors())
    return nn.functional.linear(x, weight.reshape(-1, layer.in_features), layer.bias)


@every_method
@pytest.mark.parametrize(("ins", "outs"), [(128, 192), (192, 128), (127, 131), (105, 143)])
def test_the_ratio_is_exact_and_more_of_it_loses_less(method, ins, outs):
    dense, errors = nn.Linear(ins, outs), []
    for ratio in (0.1, 0.25, 0.5, 0.9):
        layer = factorize(dense, method, ratio, iterations=3)
        drawn = random_linear(method, ratio, in_features=ins, out_features=outs)
        assert ratio - 0.02 <= layer.kept <= ratio
        assert ratio - 0.02 <= drawn.kept <= ratio
        lost = (layer.weight - dense.weight).norm() / dense.weight.norm()
        assert layer.error == pytest.approx(lost.item(), rel=1e-4)
        errors.append(layer.error)
    assert errors == sorted(errors, reverse=True)


@every_method
@pytest.mark.parametrize(("ins", "outs"), [(64, 96), (96, 64)])
def test_a_weight_that_has_the_structure_is_recovered(method, ins, outs):
    dense = nn.Linear(ins, outs)
    rank = 0.1 if method == "tucker" else 0.07
    dense.weight.data = random_linear(method, rank, in_features=ins, out_features=outs).weight.data
    assert factorize(dense, method, 0.5).error < 0.01


@every_layer
@pytest.mark.parametrize(("ins", "outs"), [(1, 1), (1, 9), (9, 1), (64, 2), (3, 2)])
def test_tiny_layers_get_the_smallest_ranks(method, engine, ins, outs):
    layer, x = small(method, engine, 0.01, ins, outs), torch.randn(3, ins)
    assert set(layer.ranks) == {1}
    assert_close(layer(x), by_definition(layer, x))


@every_method
@pytest.mark.parametrize("scale", [0.0, 1e-25, 1e25])
def test_the_scale_of_a_weight_does_not_matter(method, scale):
    dense = nn.Linear(24, 40)
    expected = factorize(dense, method, 0.4, iterations=3).error if scale else 0
    dense.weight.data *= scale
    layer = factorize(dense, method, 0.4, iterations=3)
    assert layer.error == pytest.approx(expected, abs=0.01)
    assert layer.weight.isfinite().all()


@every_layer
@every_shape
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_output_with_any_leading_dimensions(method, engine, ins, outs, mode):
    for ratio, bias in (0.3, True), (0.3, False), (1.0, True):
        layer = small(method, engine, ratio, ins, outs, bias)
        for leading in (), (0,), (5,), (2, 3, 70):
            x = torch.randn(*leading, 2 * ins)[..., ::2]
            with mode():
                assert_close(layer(x), by_definition(layer, x))


@every_layer
def test_an_input_of_another_width_is_refused(method, engine):
    with pytest.raises(ValueError, match=r"expected 24 features, not \(2, 48\)"):
        small(method, engine)(torch.ones(2, 48))


@pytest.mark.parametrize("method", SHARED)
@every_shape
@pytest.mark.parametrize("ratio", [0.3, 1.0])
@pytest.mark.parametrize("implementation", ["factorized", "reconstructed"])
@pytest.mark.parametrize("rows", [1, 200])
def test_gradients_equal_tensorly_torchs(
    method, ins, outs, ratio, implementation, rows, monkeypatch
):
    monkeypatch.setattr(_tensorly, "implementation", lambda *_: implementation)
    dense = nn.Linear(ins, outs, dtype=torch.float64)
    x = torch.randn(rows, ins, dtype=torch.float64, requires_grad=True)
    gradients = []
    for engine in "lean", "tltorch":
        layer = factorize(dense, method, ratio, engine=engine, iterations=3)
        gradients.append(torch.autograd.grad(layer(x).square().sum(), [x, *layer.parameters()]))
    assert_close(*gradients)
    assert all(gradient.any() for gradient in gradients[0])


def step(layer, **options):
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.05, **options)
    layer(torch.ones(24)).square().sum().backward()
    with torch.no_grad():
        layer(torch.ones(24))  # an evaluation between the gradient and the step
    optimizer.step()


def edit_one_entry(layer):
    with torch.no_grad():
        layer.factors[0].view(-1)[-2] += 5


def replace_a_factor(layer):
    layer.factors[1] = nn.Parameter(2 * layer.factors[1].detach())


CHANGES = {
    "step": step,
    "fused step": lambda layer: step(layer, fused=True),
    "in place": edit_one_entry,
    "through data": lambda layer: layer.factors[1].data.mul_(2),
    "replaced": replace_a_factor,
    "loaded": lambda layer: layer.load_state_dict(small(layer.method).state_dict()),
    "assigned": lambda layer: layer.load_state_dict(small(layer.method).state_dict(), assign=True),
}


@every_layer
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("ratio", [0.4, 1.0])
def test_the_output_follows_the_factors(method, engine, change, ratio):
    layer, x = small(method, engine, ratio), torch.randn(5, 24)
    with torch.no_grad():
        before, _ = layer(x), layer.weight
    CHANGES[change](layer)
    with torch.no_grad():
        assert_close(layer(x), by_definition(layer, x))
        assert_close(nn.functional.linear(x, layer.weight, layer.bias), layer(x))
        assert not torch.allclose(layer(x), before)


@every_layer
def test_the_output_follows_the_dtype(method, engine):
    layer, x = small(method, engine), torch.randn(5, 24, dtype=torch.float64)
    with torch.no_grad():
        layer(x.float())
        assert_close(layer.double()(x), by_definition(layer, x))


@every_method
def test_lean_does_no_more_than_its_products(method):
    x = torch.randn(50, 128)
    for ratio, most in (0.25, 0.4), (1.0, 1.0):
        layer = random_linear(method, ratio, in_features=128, out_features=256)
        with torch.no_grad():
            layer(x)
            with count_ops() as counts:
                layer(x)
        assert 0 < counts.macs <= most * 50 * 128 * 256


@pytest.mark.parametrize("method", SHARED)
@pytest.mark.parametrize(("ins", "outs"), [(128, 256), (256, 128)])
def test_tensorly_torch_is_given_a_good_order_of_products(method, ins, outs):
    layer = random_linear(method, 0.25, in_features=ins, out_features=outs, engine="tltorch")
    with torch.no_grad(), count_ops() as counts:
        layer(torch.ones(50, ins))
    assert 0 < counts.macs <= 0.4 * 50 * ins * outs


@every_layer
def test_a_layer_made_and_run_in_inference_mode_still_trains(method, engine):
    x = torch.randn(5, 24)
    with torch.inference_mode():
        layer = small(method, engine)
        layer(x)
    layer.requires_grad_(False)(x.requires_grad_()).sum().backward()
    assert_close(x.grad[0], layer.weight.sum(0))
    layer.requires_grad_()(x).sum().backward()
    assert all(parameter.grad.any() for parameter in layer.parameters())


@every_method
def test_autocast_leaves_no_rounded_weights_behind(method):
    layer, x = small(method), torch.randn(5, 24)
    with torch.no_grad():
        with torch.autocast("cpu"):
            assert layer(x).dtype == torch.bfloat16
        assert_close(layer(x), by_definition(layer, x))


@every_layer
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copies_are_independent(method, engine, clone):
    layer, x = small(method, engine), torch.randn(5, 24)
    layer(x)
    with torch.no_grad():
        expected, twin = layer(x), clone(layer)
        layer.factors[0].zero_()
        assert_close(twin(x), expected)


@pytest.mark.parametrize("method", SHARED)
@pytest.mark.parametrize(("source", "target"), [("lean", "tltorch"), ("tltorch", "lean")])
def test_engines_load_each_others_state_at_other_ranks(method, source, target):
    saved = nn.Sequential(nn.ReLU(), nn.Sequential(small(method, source, 0.7)))
    model = nn.Sequential(nn.ReLU(), nn.Sequential(small(method, target, 0.2)))
    x = torch.randn(5, 24)
    model(x).sum().backward()
    model.load_state_dict(saved.state_dict())
    layer = model[1][0]
    assert (layer.ranks, layer.kept, layer.error) == (saved[1][0].ranks, saved[1][0].kept, None)
    assert_close(model(x), saved(x))
    model(x).sum().backward()
    assert all(parameter.grad.shape == parameter.shape for parameter in model.parameters())


@every_method
def test_the_state_of_another_shape_is_refused(method):
    with pytest.raises(RuntimeError, match="size mismatch for factors"):
        small(method).load_state_dict(small(method, ins=32).state_dict())


@every_method
def test_compilers_and_functional_calls_see_the_factors(method):
    layer, other, x = small(method), small(method), torch.randn(5, 24)
    with torch.no_grad():
        expected = layer(x)
        assert_close(torch.export.export(layer, (x,)).module()(x), expected)
        assert_close(torch.compile(layer, fullgraph=True, backend="eager")(x), expected)
        assert_close(torch.func.functional_call(layer, other.state_dict(), (x,)), other(x))
        assert_close(layer(x), expected)


@every_layer
@pytest.mark.parametrize("training", [False, True])
def test_inside_torchs_transformer(method, engine, training):
    dense = nn.TransformerEncoderLayer(24, 2, 40, dropout=0, batch_first=True).train(training)
    model, x = copy.deepcopy(dense), torch.randn(2, 5, 24)
    for name in "linear1", "linear2", "self_attn.out_proj":
        layer = factorize(dense.get_submodule(name), method, 0.5, engine=engine, iterations=3)
        model.set_submodule(name, layer)
        dense.get_submodule(name).weight.data = layer.weight.detach().clone()
    with torch.no_grad():
        assert_close(model(x), dense(x))
    (model(x) * x).sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


@every_method
def test_decompositions_are_kept_in_a_folder(method, tmp_path, monkeypatch):
    dense = nn.Linear(24, 40)
    first = factorize(dense, method, 0.4, cache=tmp_path)
    monkeypatch.setattr(_cache, "_recent", {})
    monkeypatch.setattr("pytest_energy.workloads.linear._decompose._compute", None)
    assert_close(factorize(dense, method, 0.4, cache=tmp_path).tensors(), first.tensors())


@pytest.mark.parametrize("method", ["dense", *METHODS])
def test_random_layers_are_seeded_and_keep_the_size_of_their_input(method):
    state, ratio = torch.get_rng_state(), 1.0 if method == "dense" else 0.25
    first, again, other = (
        random_linear(method, ratio, in_features=256, out_features=128, seed=seed)
        for seed in (1, 1, 2)
    )
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first.weight, again.weight)
    assert not torch.equal(first.weight, other.weight)
    assert 0.3 < first(torch.randn(64, 256)).std() < 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "qr"}, "'dense', 'cp', 'tucker', 'tt' or 'svd', not 'qr'"),
        ({"method": "dense"}, "its ratio is 1.0"),
        ({"ratio": 0}, "above 0"),
        ({"in_features": 0}, "at least 1"),
        ({"engine": "tltorch"}, "TensorLy-Torch has no 'svd'"),
    ],
)
def test_random_refusals(arguments, message):
    usual = {"method": "svd", "ratio": 0.5, "in_features": 8, "out_features": 8}
    with pytest.raises(ValueError, match=message):
        random_linear(**{**usual, **arguments})


class Doubled(nn.Linear):
    def forward(self, input):
        return 2 * super().forward(input)


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (lambda: nn.Bilinear(4, 4, 4), {}, "only Conv2d and Linear .* not Bilinear"),
        (lambda: Doubled(4, 4), {}, "Doubled has a forward of its own"),
        (lambda: prune.identity(nn.Linear(4, 4), "weight"), {}, "hooks"),
        (lambda: nn.LazyLinear(4), {}, "lazy"),
        (lambda: nn.Linear(4, 4, device="meta"), {}, "meta"),
        (lambda: nn.Linear(4, 4), {"method": "svd", "engine": "tltorch"}, "use engine='lean'"),
        (lambda: nn.Linear(4, 4), {"method": "qr"}, "'tt' or 'svd', not 'qr'"),
        (lambda: nn.Linear(4, 4), {"ranks": "tensorly"}, "'exact' for a Linear"),
        (lambda: nn.Linear(4, 4), {"ratio": 1.5}, "at most 1"),
    ],
)
def test_refusals(make, arguments, message):
    with pytest.raises(ValueError, match=message):
        factorize(conv=make(), **{"method": "cp", "ratio": 0.5, **arguments})


def test_a_subclass_that_keeps_the_forward_is_taken():
    assert refusal(nn.MultiheadAttention(8, 2).out_proj) is None


@pytest.mark.parametrize("method", SHARED)
@pytest.mark.parametrize("engine", ["lean", "tltorch"])
@pytest.mark.parametrize("kind", ["linear", "conv"])
def test_a_layer_from_given_factors(method, engine, kind):
    def make(ins):
        return nn.Linear(ins, 16) if kind == "linear" else nn.Conv2d(ins, 16, 3, 2, 1)

    original, x = make(12), torch.randn(2, 12, 12, 12)
    source = factorize(original, method, 0.5, iterations=3)
    tensors = source.tensors()
    layer = layer_like(original.double().eval(), method, tensors, original.bias, engine=engine)
    assert not layer.training
    assert_close(layer(x.double()).float(), source(x))
    with pytest.raises(ValueError, match=r"do not give a \(16, 8"):
        layer_like(make(8), method, tensors, None, engine=engine)
    for wrong in [], tensors[:-1], [*tensors[:-1], tensors[-1][:-1, :-1]]:
        with pytest.raises(ValueError, match="do not give"):
            layer_like(original, method, wrong, None, engine=engine)
    with pytest.raises(ValueError, match="does not suit 16 outputs"):
        layer_like(original, method, tensors, torch.ones(3), engine=engine)


@every_method
@torch.no_grad()
def test_writing_to_the_computed_weight_changes_nothing(method):
    layer, batch = small(method, ratio=0.95), torch.randn(3, 24)
    weight, output = layer.weight.clone(), layer(batch)
    for _ in range(2):
        layer.weight.zero_()
        assert_close(layer(batch), output)
        layer.weight.data.zero_()
        assert_close(layer.weight, weight)


@pytest.mark.parametrize("method", ["tucker", "tt"])
def test_an_export_with_a_dynamic_batch_takes_any(method):
    layer = random_linear(method, 0.5, in_features=768, out_features=3072)
    sizes = ({0: torch.export.Dim("batch"), 1: torch.export.Dim("length")},)
    exported = torch.export.export(layer, (torch.ones(2, 3, 768),), dynamic_shapes=sizes).module()
    for batch in (torch.randn(1, 1, 768), torch.randn(256, 4, 768)):
        torch.testing.assert_close(exported(batch), layer(batch), rtol=1e-3, atol=1e-3)
