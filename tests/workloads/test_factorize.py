"""Decomposing trained convolutions, and the formulas for what the result costs."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")
pytest.importorskip("tensorly")

from torch import nn

from pytest_energy import EnergyError
from pytest_energy.ops import count_ops
from pytest_energy.workloads.conv import _decompose, factorize, layer_cost, random_layer
from pytest_energy.workloads.factors import _cache
from pytest_energy.workloads.resnet import resnet18

METHODS = ["cp", "tucker", "tt"]


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def make(*shape, **options):
    torch.manual_seed(0)
    return nn.Conv2d(*shape, **options).requires_grad_(False)


@pytest.mark.parametrize("kernel", [1, 3, (5, 3)])
@pytest.mark.parametrize("method", METHODS)
def test_exact_ranks_keep_the_share_and_more_share_loses_less(method, kernel):
    conv, errors = make(96, 112, kernel), []
    for ratio in (0.1, 0.5, 0.9):
        layer = factorize(conv, method, ratio, iterations=2)
        assert ratio - 0.02 <= layer.kept <= ratio
        actual = (layer.kernel() - conv.weight).norm() / conv.weight.norm()
        assert layer.error == pytest.approx(actual.item(), abs=1e-5)
        errors.append(layer.error)
    assert errors == sorted(errors, reverse=True)


@pytest.mark.parametrize("method", METHODS)
def test_a_kernel_of_low_rank_is_recovered(method):
    conv = make(24, 32, 3)
    conv.weight.copy_(random_layer(method, 0.1, in_channels=24, out_channels=32).kernel().detach())
    assert factorize(conv, method, 0.2).error < 0.01


@pytest.mark.parametrize("method", ["tucker", "tt"])
def test_the_ranks_go_where_the_kernel_needs_them(method):
    conv = make(48, 48, 3)
    conv.weight[:, 5:] *= 0.01  # only five inputs matter
    layer = factorize(conv, method, 0.2)
    assert layer.error < 0.1
    assert factorize(conv, method, 0.2, ranks="tensorly").error > 0.3


@pytest.mark.parametrize("method", METHODS)
def test_tiny_and_empty_kernels(method):
    conv = make(1, 2, 1)
    assert factorize(conv, method, 0.1).kept > 1
    conv = make(4, 4, 3)
    conv.weight.zero_()
    layer = factorize(conv, method, 0.5)
    assert (layer.error, layer.kernel().abs().max().item()) == (0, 0)


@settings(max_examples=120)
@given(
    st.sampled_from(METHODS), st.sampled_from([0.1, 0.4, 0.9]), pairs(2, 12), pairs(1, 4),
    pairs(1, 3), pairs(0, 2), pairs(1, 2), pairs(3, 9),
)  # fmt: skip
def test_the_formulas_agree_with_the_counter(
    method, ratio, channels, taps, stride, padding, dilation, size
):
    assume(
        all(
            s + 2 * p > d * (k - 1)
            for s, p, d, k in zip(size, padding, dilation, taps, strict=True)
        )
    )
    moves = {"stride": stride, "padding": padding, "dilation": dilation}
    conv, batch = make(*channels, taps, **moves), torch.randn(2, channels[0], *size)
    layer = factorize(conv, method, ratio, engine="tltorch", iterations=1)
    shape = {"in_channels": channels[0], "out_channels": channels[1], "kernel_size": taps}
    for module, ranks, name in ((conv, (), "dense"), (layer, layer.ranks, method)):
        with torch.no_grad(), count_ops() as ops:
            output = module(batch)
        cost = layer_cost(name, ranks, **shape, **moves, input_size=size, batch=2)
        assert cost.macs == ops.macs
        # With a rank of 1, torch cannot tell a kernel's layout, and may add a copy.
        assert cost.intermediate_bytes == ops.intermediate_bytes or 1 in ranks
    assert cost.parameters == round(layer.kept * conv.weight.numel())
    torch.testing.assert_close(output, torch.conv2d(batch, layer.kernel(), conv.bias, **moves))


def test_a_cached_decomposition_is_not_made_again(tmp_path, monkeypatch):
    conv = make(8, 8, 3)
    first = factorize(conv, "cp", 0.5, cache=tmp_path)
    monkeypatch.setattr(_cache, "_recent", {})
    monkeypatch.setattr(_decompose, "_compute", lambda *_: pytest.fail("decomposed again"))
    assert torch.equal(factorize(conv, "cp", 0.5, cache=tmp_path).kernel(), first.kernel())
    conv.weight[0, 0, 0, 0] += 1
    with pytest.raises(pytest.fail.Exception):
        factorize(conv, "cp", 0.5, cache=tmp_path)


def test_a_damaged_cache_is_made_again(tmp_path, monkeypatch):
    first = factorize(make(8, 8, 3), "tt", 0.5, cache=tmp_path)
    monkeypatch.setattr(_cache, "_recent", {})
    (file,) = tmp_path.iterdir()
    file.write_bytes(b"")
    assert factorize(make(8, 8, 3), "tt", 0.5, cache=tmp_path).error == first.error
    assert file.stat().st_size


@pytest.mark.parametrize("method", METHODS)
def test_the_default_device_does_not_matter(method, monkeypatch):
    monkeypatch.setattr(_cache, "_recent", {})
    conv = make(24, 8, 3)
    with torch.device("meta"):  # stands for set_default_device("cuda")
        layer = factorize(conv, method, 0.9, iterations=1)
        assert random_layer(method, 0.5, in_channels=8, out_channels=8).kernel().is_cpu
    assert layer.error < 0.5


def test_a_parametrized_weight_is_read_and_left_as_it_is():
    conv = nn.utils.parametrizations.spectral_norm(make(16, 16, 3))
    before = {name: value.clone() for name, value in conv.state_dict().items()}
    assert factorize(conv, "tt", 0.5).training
    torch.testing.assert_close(dict(conv.state_dict()), before, rtol=0, atol=0)


def test_a_forward_set_on_the_instance_is_refused():
    conv = make(4, 4, 3)
    conv.forward = lambda batch: batch
    with pytest.raises(ValueError, match="forward of its own"):
        factorize(conv, "cp", 0.5)


class Doubled(nn.Conv2d):
    def _conv_forward(self, batch, weight, bias):
        return super()._conv_forward(batch, 2 * weight, bias)


@pytest.mark.parametrize(
    ("conv", "arguments", "message"),
    [
        (nn.Conv2d(4, 4, 3, groups=2), {}, "groups=2"),
        (nn.ConvTranspose2d(4, 4, 3), {}, "not ConvTranspose2d"),
        (Doubled(4, 4, 3), {}, "Doubled has a _conv_forward of its own"),
        (nn.utils.spectral_norm(nn.Conv2d(4, 4, 3)), {}, "hooks"),
        (nn.Conv2d(4, 4, 3), {"iterations": -1}, "iterations"),
        (nn.Conv2d(4, 4, 3), {"input_size": (8, 4, 9, 9)}, "a height and a width"),
        (nn.Conv2d(4, 4, 3), {"ratio": 2}, "at most 1"),
        (nn.Conv2d(4, 4, 3), {"method": "svd"}, "'svd'"),
        (nn.Conv2d(4, 4, 3), {"ranks": "best"}, "'best'"),
        (nn.Conv2d(4, 4, 3), {"engine": "fast"}, "'fast'"),
    ],
)
def test_refusals(conv, arguments, message):
    with pytest.raises(ValueError, match=message):
        factorize(conv, **{"method": "cp", "ratio": 0.5, **arguments})


def test_resnet_weights_come_from_a_folder(tmp_path):
    from safetensors.torch import save_file

    with pytest.raises(EnergyError, match=r"model\.safetensors"):
        resnet18(tmp_path)
    weights = resnet18(None).state_dict()
    assert sum(w.numel() for w in resnet18(None).parameters()) == 11_689_512
    weights["fc.bias"].fill_(7)
    save_file(weights, tmp_path / "model.safetensors")
    assert resnet18(tmp_path).fc.bias[0] == 7
