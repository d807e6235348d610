"""Layers in int8, beside the float layers that they stand for."""

import copy
import pickle

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("tensorly")

from torch import nn

from pytest_energy.ops import count_ops
from pytest_energy.workloads.adviser import load_model, save_model
from pytest_energy.workloads.int8 import to_int8
from pytest_energy.workloads.linear import factorize


def error(found, expected):
    return float((found - expected).detach().norm() / expected.detach().norm())


def lean(method, shape=(32, 64)):
    return lambda: factorize(nn.Linear(*shape), method, 0.2, iterations=2)


LAYERS = {
    "linear": (lambda: nn.Linear(32, 64, bias=False), (3, 5, 32)),
    "one row": (lambda: nn.Linear(32, 64), (32,)),
    **{method: (lean(method), (3, 5, 32)) for method in ("svd", "cp", "tucker", "tt")},
    "1-D": (lambda: nn.Conv1d(8, 6, 4, padding="same", padding_mode="reflect"), (2, 8, 9)),
    "grouped": (lambda: nn.Conv2d(8, 6, 3, 2, 1, 2, groups=2), (2, 8, 9, 9)),
    "depthwise": (lambda: nn.Conv2d(8, 8, 3, padding=1, groups=8), (8, 9, 9)),
    "3-D": (lambda: nn.Conv3d(4, 6, (1, 3, 2), padding=1), (2, 4, 3, 5, 5)),
}


@pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)
def test_it_gives_the_layers_output_and_opens_again(make, shape, tmp_path):
    torch.manual_seed(0)
    layer, x = make(), torch.randn(shape)
    for sample in None, torch.randn(shape):
        new = to_int8(layer, sample)
        found = new(input=x)
        assert 0 < error(found, layer(x)) < 0.05
        assert found.is_contiguous()
    assert error(copy.deepcopy(new).double()(x.double()), found) < 0.05
    assert torch.equal(pickle.loads(pickle.dumps(new))(x), found)
    save_model(new, path := tmp_path / "new.safetensors")
    fresh = nn.Linear(32, 64) if hasattr(layer, "factors") else make()
    assert torch.equal(load_model(fresh, path)(x), found)


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.Linear(64, 16), (32, 64)), (nn.Conv2d(64, 16, 3), (1, 64, 4, 4))]
)
def test_the_largest_products_do_not_overflow(layer, shape):
    nn.init.ones_(layer.weight)
    for x in torch.ones(shape), -torch.ones(shape):
        assert error(to_int8(layer)(x), layer(x)) < 1e-4


def test_a_loud_token_or_channel_takes_no_precision_from_the_rest():
    torch.manual_seed(0)
    layer, x = nn.Linear(64, 64, bias=False), torch.randn(200, 64)
    x[:, 0] *= 100
    layer.weight.data[:, 0] /= 100
    new = to_int8(layer, x[100:])
    x[0] *= 1000
    assert error(new(x)[1:100], layer(x)[1:100]) < 0.06


@pytest.mark.parametrize("name", ["linear", "grouped"])
def test_odd_input_gradients_counts_and_a_new_state(name):
    torch.manual_seed(0)
    make, shape = LAYERS[name]
    layer, x = make(), torch.randn(shape)
    new, other = to_int8(layer), to_int8(make())
    assert new(x[:0]).shape == layer(x[:0]).shape
    assert torch.allclose(new(x * 0), layer(x * 0))
    assert new(x * torch.nan).isnan().all()
    with pytest.raises(RuntimeError):
        new(torch.cat([x, x], -1 if name == "linear" else 1))
    with count_ops() as found:
        new(x)
    with count_ops() as expected:
        layer(x)
    assert found.macs == expected.macs
    x.requires_grad_()
    assert error(*(torch.autograd.grad(each(x).sum(), x)[0] for each in (new, layer))) < 0.05
    new.load_state_dict(other.state_dict())
    assert torch.equal(new(x), other(x))


def test_a_whole_model_is_refused():
    with pytest.raises(ValueError, match="one linear layer or plain convolution"):
        to_int8(nn.Sequential(nn.Linear(2, 2)))
