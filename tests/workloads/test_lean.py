"""The lean engine does what a convolution with its kernel does."""

import copy
import io

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")
pytest.importorskip("tensorly")

from torch import nn

from pytest_energy.ops import count_ops
from pytest_energy.workloads.conv import (
    _chain,
    _direct,
    _lean,
    _plan,
    factorize,
    random_layer,
)
from pytest_energy.workloads.conv._geometry import Geometry
from pytest_energy.workloads.conv._lean import LeanConv
from pytest_energy.workloads.factors import _product
from pytest_energy.workloads.factors._factors import Factors, factor_shapes

METHODS = ["cp", "tucker", "tt"]
HAS_ONEDNN = torch.backends.mkldnn.is_available()


@pytest.fixture(autouse=True)
def _seeded():
    """Or the numbers would depend on which tests the same xdist worker ran before."""
    torch.manual_seed(0)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def reference(conv, layer, batch):
    twin = copy.deepcopy(conv).double().requires_grad_(False)
    twin.weight.copy_(layer.kernel().detach())
    return twin(batch.double())


def assert_same(output, expected):
    assert output.shape == expected.shape
    assert (output - expected).norm() <= 1e-5 * expected.norm()


@settings(max_examples=400)
@given(
    st.sampled_from(METHODS), pairs(1, 80), pairs(1, 5), pairs(1, 3), pairs(0, 3), pairs(1, 2),
    pairs(1, 12), st.integers(0, 7), st.booleans(), st.booleans(), st.randoms(use_true_random=True),
)  # fmt: skip
def test_every_plan_equals_the_convolution(
    method, channels, taps, stride, padding, dilation, size, count, bias, last, chance
):
    assume(
        all(
            s + 2 * p > d * (k - 1)
            for s, p, d, k in zip(size, padding, dilation, taps, strict=True)
        )
    )
    torch.manual_seed(0)
    chance.seed(repr((method, channels, taps, size)))
    conv = nn.Conv2d(*channels, taps, stride, padding, dilation, bias=bias)
    ranks = {
        "cp": [chance.choice([1, 5, 70])],
        "tucker": [chance.randint(1, n) for n in conv.weight.shape],
        "tt": [chance.choice([1, 3, 20]) for _ in range(3)],
    }[method]
    factors = Factors(
        method, [torch.randn(s) for s in factor_shapes(method, conv.weight.shape, ranks)]
    )
    batch = torch.randn(count, channels[0], *size)
    batch = batch.contiguous(memory_format=torch.channels_last) if last else batch
    plans = len(list(_plan.every_plan(factors)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_plan, "work", lambda *_: (0, chance.random()))  # any plan may win
        patch.setattr(_direct, "_cheapest", lambda *_: chance.randrange(plans))
        for name in ("_CHUNK_VALUES", "_MATRIX_PIXELS", "_CONVOLUTION_PIXELS"):
            patch.setattr(_chain, name, 100)
        patch.setattr(_chain, "_by_tap", lambda pixels, images, weights: pixels <= 16)
        if chance.random() < 0.5:  # every product counts as large
            patch.setattr(_chain, "_NARROW", 0)
            patch.setattr(_product, "_LEAST_MACS", 0)
            patch.setattr(_product, "_LEAST_SIDE", 1)
            patch.setattr(_product, "_LEAST_ROWS", 1)
            patch.setattr(_product, "_ONEDNN_IS_FASTER", HAS_ONEDNN and chance.random() < 0.5)
        layer = LeanConv(factors, Geometry.of(conv), conv.bias)
        assert_same(layer(batch), reference(conv, layer, batch))  # straight from the factors
        output = layer.requires_grad_(False)(batch)
        patch.setattr(_lean, "traced", lambda: True)  # the path of compilers and GPUs
        assert_same(layer(batch), reference(conv, layer, batch))
    assert_same(output, reference(conv, layer, batch))
    assert output.is_contiguous() or not batch.is_contiguous()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("engine", ["lean", "tltorch"])
@pytest.mark.parametrize(
    "options",
    [{"padding": "same"}, {"padding": "valid"}, {"padding": (1, 2), "padding_mode": "reflect"}],
)
def test_other_kinds_of_padding_and_one_image(engine, options):
    conv, image = nn.Conv2d(6, 7, (4, 3), **options), torch.randn(6, 9, 8)
    layer = factorize(conv, "tt", 0.5, engine=engine)
    assert_same(layer(image), reference(conv, layer, image))


@pytest.mark.parametrize("method", METHODS)
def test_it_can_be_saved_converted_and_compiled(method):
    conv, batch = nn.Conv2d(16, 24, 3, padding=1), torch.randn(3, 16, 6, 6)
    layer = factorize(conv, method, 0.3, iterations=2)
    expected = reference(conv, layer, batch)
    torch.save([layer, layer.state_dict()], file := io.BytesIO())
    whole, state = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    other = factorize(nn.Conv2d(16, 24, 3, padding=1), method, 0.6, iterations=0)
    other.load_state_dict(state)
    assert (other.ranks, other.kept) == (layer.ranks, layer.kept)
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for module in (
        whole,
        other,
        compiled,
        copy.deepcopy(layer).to(memory_format=torch.channels_last),
    ):
        for recording in (False, True, False):
            with torch.set_grad_enabled(recording):
                assert_same(module(batch), expected)
    layer.double()
    assert torch.allclose(layer(batch.double()), reference(conv, layer, batch), atol=1e-12, rtol=0)


@pytest.mark.parametrize(
    ("method", "channels", "size"), [("cp", 16, 16), ("cp", 128, 8), ("tucker", 256, 2)]
)
def test_gradients_reach_the_input(method, channels, size):
    layer = random_layer(method, 0.4, in_channels=channels, out_channels=channels)
    layer.requires_grad_(False)
    batch = torch.randn(80, channels, size, size, requires_grad=True)
    outputs = layer(batch), torch.conv2d(batch, layer.kernel(), padding=1)
    assert_same(*(torch.autograd.grad(output.square().sum(), batch)[0] for output in outputs))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("method", METHODS)
@torch.no_grad()
def test_a_cuda_graph(method):
    layer = random_layer(method, 0.2, in_channels=16, out_channels=16).cuda()
    batch = torch.zeros(4, 16, 8, 8, device="cuda")
    layer(batch)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = layer(batch)
    batch.normal_()
    graph.replay()
    torch.testing.assert_close(output, layer(batch))


@pytest.mark.parametrize("method", METHODS)
def test_off_the_cpu_it_reads_no_value_back(method):
    """Which is what capture in a CUDA graph needs. A meta tensor has no values to read."""
    layer = random_layer(method, 0.2, in_channels=16, out_channels=24).to("meta")
    assert layer(torch.empty(4, 16, 8, 8, device="meta")).shape == (4, 24, 8, 8)


def counts(method, ratio, engine):
    layer = random_layer(method, ratio, in_channels=192, out_channels=256, engine=engine)
    batch = torch.zeros(128, 192, 4, 4)
    with torch.no_grad(), count_ops() as ops:
        layer(batch)
    return ops


def test_it_needs_less_than_tensorly_torch():
    for method in ("tucker", "tt"):
        assert counts(method, 0.25, "lean").macs < 0.7 * counts(method, 0.25, "tltorch").macs
    assert (
        counts("cp", 0.5, "lean").peak_tensor_memory
        < counts("cp", 0.5, "tltorch").peak_tensor_memory / 2
    )


@pytest.mark.skipif(not HAS_ONEDNN, reason="this torch has no oneDNN")
@pytest.mark.parametrize("method", METHODS)
def test_its_counts_are_the_same_without_onednn(method, monkeypatch):
    found = []
    for onednn in (True, False):
        monkeypatch.setattr(_product, "_ONEDNN_IS_FASTER", onednn)
        found.append(counts(method, 0.75, "lean"))
    for name in ("macs", "kernels", "intermediate_bytes", "peak_tensor_memory", "uncounted"):
        assert getattr(found[0], name) == getattr(found[1], name)


def test_a_wrong_input_is_named():
    layer = random_layer("cp", 0.5, in_channels=8, out_channels=8, padding=0)
    with pytest.raises(ValueError, match="8 channels"):
        layer(torch.zeros(1, 7, 5, 5))
    with pytest.raises(ValueError, match="smaller than the kernel"):
        layer(torch.zeros(1, 8, 2, 2))


@torch.no_grad()
def test_the_output_follows_whatever_state_was_loaded():
    first, second = (
        random_layer("cp", 0.3, in_channels=8, out_channels=8, seed=seed) for seed in (0, 1)
    )
    batch = torch.randn(2, 8, 5, 5)
    second.load_state_dict({"factors.0": first.factors[0]}, strict=False)
    assert_same(second(batch), torch.conv2d(batch, second.kernel(), padding=1))
    second.to("meta").load_state_dict(first.double().state_dict(), assign=True)
    assert_same(second(batch.double()), first(batch.double()))


def test_its_input_can_be_given_by_keyword():
    conv, batch = nn.Conv2d(16, 24, 3, padding=1), torch.randn(64, 16, 20, 20)
    layer = factorize(conv, "cp", 0.3, iterations=1)
    assert_same(layer(input=batch), reference(conv, layer, batch))


@torch.no_grad()
def test_a_replica_uses_its_own_weights():
    """As DataParallel makes one for each GPU."""

    def replica(module):
        twin = module._replicate_for_data_parallel()
        twin._modules = {name: replica(child) for name, child in module._modules.items()}
        twin._buffers = {name: 0 * buffer for name, buffer in module._buffers.items()}
        twin.__dict__.update(module._parameters)
        return twin

    layer, batch = random_layer("cp", 0.3, in_channels=8, out_channels=8), torch.ones(1, 8, 5, 5)
    assert layer(batch).any()
    assert not replica(layer)(batch).any()
