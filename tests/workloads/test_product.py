import pytest

torch = pytest.importorskip("torch")

from torch.overrides import TorchFunctionMode

from pytest_energy.ops import count_ops
from pytest_energy.workloads.factors import _product


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.names.append(func.__name__)
        return func(*args, **(kwargs or {}))


@pytest.fixture
def operands(monkeypatch):
    monkeypatch.setattr(_product, "_ONEDNN_IS_FASTER", True)
    torch.manual_seed(0)

    def make(*rows):
        shapes = (*rows, 200), (200, 190), (190,)
        x, matrix, bias = (torch.randn(shape, requires_grad=True) for shape in shapes)
        return x, matrix.T, bias

    return make


@pytest.mark.parametrize(
    ("rows", "convolves"), [((4, 64), True), ((17 * 19,), True), ((257,), False), ((240,), False)]
)
def test_a_product_as_a_convolution_has_the_same_result_and_gradients(operands, rows, convolves):
    given = operands(*rows)
    with Calls() as calls:
        ours = _product.linear(*given)
    assert ("conv2d" in calls.names) == convolves
    theirs = torch.nn.functional.linear(*given)
    found = [(y, *torch.autograd.grad(y.square().sum(), given)) for y in (ours, theirs)]
    for a, b in zip(*found, strict=True):
        assert a.shape == b.shape and (a - b).norm() < 1e-5 * b.norm()


def test_a_counted_product_is_the_same_on_every_processor(operands):
    given, found = operands(256), []
    for function in (_product.linear, torch.nn.functional.linear):
        with count_ops() as counts:
            torch.autograd.grad(function(*given).sum(), given)
        found.append((counts.macs, counts.kernels))
    assert found[0] == found[1]
