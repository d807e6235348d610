"""A lean convolution tries a few ways to run, on a clock that these tests control."""

import contextlib
import copy
import pickle
from functools import partial

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")
pytest.importorskip("tensorly")

from torch import nn

from pytest_energy.ops import count_ops
from pytest_energy.workloads.conv import _lean, _plan, _tuning, random_layer
from pytest_energy.workloads.conv._geometry import Geometry
from pytest_energy.workloads.conv._lean import LeanConv
from pytest_energy.workloads.conv._tuning import PlainChain, Route, Tuner, fastest
from pytest_energy.workloads.conv._winograd import WinogradStage
from pytest_energy.workloads.factors._factors import Factors, factor_shapes


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def assert_same(output, expected):
    assert output.shape == expected.shape
    assert (output - expected).norm() <= 1e-5 * expected.norm()


class Stopwatch:
    """Time passes only when something says that it took some."""

    seconds = 0.0

    def now(self):
        return self.seconds

    def take(self, durations):
        self.seconds += next(durations)


@pytest.fixture
def plain_wins(monkeypatch):
    """Every call is large, and the plain route alone takes no time. Lists that route's runs."""
    watch, runs = Stopwatch(), []
    plain, chain = PlainChain.write, _tuning.Chain.write
    monkeypatch.setattr(_lean, "LEAST_COST", 0)
    monkeypatch.setattr(Tuner, "now", staticmethod(watch.now))
    monkeypatch.setattr(PlainChain, "write", lambda *call: (runs.append(1), plain(*call)))
    monkeypatch.setattr(_tuning.Chain, "write", lambda *call: (watch.take(iter([1])), chain(*call)))
    with torch.no_grad():
        yield runs


def small(**options):
    layer = random_layer("tucker", 0.5, in_channels=16, out_channels=24, **options)
    return layer, torch.randn(4, 16, 6, 6, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("durations", "winner"),
    [
        ([[10, 10, 10], [8.5, 8.5, 8.5], [7, 7, 7]], 2),
        ([[10, 10, 10], [9.5, 9.5, 9.5]], 0),  # too close to call
        ([[10, 10, 10], [50, 5, 5]], 1),  # its first run prepared a kernel
        ([[30, 30, 10], [11, 11, 11]], 0),  # the machine was busy
        ([[0, 0, 0], [0, 0, 0]], 0),  # a clock that stands still
    ],
)
def test_only_a_clear_win_counts(durations, winner):
    watch = Stopwatch()
    assert fastest([partial(watch.take, iter(each)) for each in durations], watch.now) == winner


@settings(max_examples=150)
@given(pairs(1, 5), pairs(0, 3), pairs(1, 10), st.booleans())
def test_winograd_equals_the_convolution(taps, padding, size, bias):
    assume(all(s + 2 * p >= k for s, p, k in zip(size, padding, taps, strict=True)))
    torch.manual_seed(0)
    kernel, batch = torch.randn(7, 20, *taps), torch.randn(3, 20, *size)
    bias = torch.randn(7) if bias else None
    stage = WinogradStage(kernel, Geometry(padding=padding), size)
    assert_same(stage.forward(batch, bias), torch.conv2d(batch, kernel, bias, 1, padding))


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("taps", "stride", "padding"), [(3, 1, 1), (3, 2, 0), ((1, 3), (2, 1), 1), (1, 1, 1)]
)
@pytest.mark.parametrize(
    ("method", "ranks"), [("cp", [30]), ("tucker", [90, 99, 1, 2]), ("tt", [100, 90, 80])]
)
@torch.no_grad()
def test_every_route_equals_the_convolution(
    method, ranks, taps, stride, padding, last, monkeypatch
):
    torch.manual_seed(0)
    conv, batch = nn.Conv2d(100, 110, taps, stride, padding), torch.randn(5, 100, 4, 5)
    batch = batch.contiguous(memory_format=torch.channels_last) if last else batch
    shapes = factor_shapes(method, conv.weight.shape, ranks)
    factors = Factors(method, [torch.randn(shape) for shape in shapes])
    layer = LeanConv(factors, Geometry.of(conv), conv.bias)
    expected = torch.conv2d(batch, factors.kernel(), conv.bias, conv.stride, conv.padding)
    monkeypatch.setattr(_lean, "LEAST_COST", 0)
    monkeypatch.setattr(_tuning, "_TRIAL_PIXELS", 50)
    monkeypatch.setattr(_tuning, "fastest", lambda calls, now: 1)
    for index, _ in enumerate(_plan.every_plan(factors)):
        for style in ("chain", "plain", "winograd"):
            routes = [Route(index, style)]
            monkeypatch.setattr(_tuning, "rivals", lambda *_, routes=routes: routes)
            layer._tuner = None
            assert_same(layer(batch), expected)


def test_winograd_is_tried_on_small_images_with_many_channels():
    def styles(channels, size):
        layer = random_layer("tucker", 0.9, in_channels=channels, out_channels=channels)
        routes = _tuning.rivals(layer._plannable(), layer.geometry, size, layer._chain(size))
        return {route.style for route in routes}

    assert styles(256, (6, 6)) >= {"winograd", "plain"}
    assert "winograd" not in styles(64, (56, 56))


def test_it_tries_once_and_keeps_the_route_for_new_factors(plain_wins):
    layer, batch = small()
    layer(batch)
    assert len(plain_wins) > 1
    plain_wins.clear()
    layer.factors[0].mul_(2)
    assert_same(layer(batch), torch.conv2d(batch, layer.kernel(), padding=1))
    assert len(plain_wins) == 1


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("mode", [count_ops, deterministic])
def test_a_call_that_must_be_the_same_everywhere_runs_the_modelled_plan(mode, plain_wins):
    layer, batch = small()
    layer(batch)
    plain_wins.clear()
    with mode():
        output = layer(batch)
    assert not plain_wins
    assert torch.equal(output, small(tune=False)[0](batch))


def test_nothing_is_tried_without_tune_or_for_a_small_call(plain_wins, monkeypatch):
    layer, batch = small(tune=False)
    layer(batch)
    monkeypatch.setattr(_lean, "LEAST_COST", _tuning.LEAST_COST)
    small()[0](batch)
    assert not plain_wins


def test_ever_new_sizes_do_not_keep_it_trying(plain_wins):
    layer, _ = small()
    for size in range(3, 3 + _tuning._MOST_TRIALS):
        layer(torch.zeros(1, 16, size, size))
    plain_wins.clear()
    layer(torch.zeros(1, 16, 20, 20))
    assert not plain_wins


def test_a_copy_and_other_ranks_try_for_themselves(plain_wins):
    layer, batch = small()
    layer(batch)
    copies = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    layer.load_state_dict(random_layer("tucker", 0.2, in_channels=16, out_channels=24).state_dict())
    for each in (*copies, layer):
        plain_wins.clear()
        assert_same(each(batch), torch.conv2d(batch, each.kernel(), padding=1))
        assert len(plain_wins) > 1
