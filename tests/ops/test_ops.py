"""The operation counter, against formulas worked out by hand."""

import gc
import math
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from torch import nn
from torch.ao.nn import quantized
from torch.utils.flop_counter import FlopCounterMode

from pytest_energy.ops import count_ops, fit_growth, measure_weights
from pytest_energy.workloads import backprop


def counted(work):
    with count_ops() as ops:
        work()
    return ops


def nonzero(ops):
    return {name: count for name, count in ops.kernels.items() if count}


A, B = torch.ones(4, 5), torch.ones(5, 3)


@pytest.mark.parametrize(
    ("work", "macs", "kernels"),
    [
        (lambda: A @ B, 60, {"mul": 60, "add": 48}),
        (lambda: torch.addmm(B[0], A, B), 60, {"mul": 60, "add": 60}),
        (lambda: torch.ones(4, 3).addmm_(A, B), 60, {"mul": 60, "add": 60}),
        (lambda: A @ A[0], 20, {"mul": 20, "add": 16}),
        (lambda: torch.einsum("ij,jk->ik", A, B), 60, {"mul": 60, "add": 48}),
        (lambda: A.add(A[0], alpha=2), 0, {"mul": 20, "add": 20}),
        (lambda: A.sigmoid(), 0, {"mul": 20, "exp": 20, "add": 20, "div": 20}),
        (lambda: A.mean(1), 0, {"add": 16, "div": 4}),
        (lambda: (1 - A**2).relu_(), 0, {"mul": 20, "sub": 20, "compare": 20}),
        (lambda: torch.addr(A, A[:, 0], A[0]), 20, {"mul": 20, "add": 20}),
        (lambda: torch.addbmm(B[0], A.expand(2, 4, 5), B.expand(2, 5, 3)), 120,
         {"mul": 120, "add": 120}),
        (lambda: torch._int_mm(A.char(), B.char()), 60, {"mul": 60, "add": 48}),
        (lambda: A.clamp(min=0), 0, {"compare": 20}),
        (lambda: A.norm(math.inf), 0, {"compare": 39}),
        (lambda: torch._foreach_norm([A, B]), 0, {"mul": 35, "add": 33, "sqrt": 2}),
        (lambda: torch._foreach_pow(2.0, [A, B]), 0, {"pow": 35}),
        (lambda: torch.cat([A.T, B], 1).reshape(-1)[3:], 0, {}),
    ],
)  # fmt: skip
def test_single_operators(work, macs, kernels):
    ops = counted(work)
    assert (ops.macs, nonzero(ops), ops.uncounted) == (macs, kernels, {})


def small_cnn():
    layers = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(nn.Sequential(*layers), nn.Flatten(), nn.Linear(32, 5))


def test_training_agrees_with_torchs_counter_and_is_split_by_module():
    model, x = small_cnn(), torch.randn(2, 3, 8, 8)

    def step():
        loss = nn.functional.cross_entropy(model(x), torch.tensor([1, 2]))
        torch.autograd.grad(loss, list(model.parameters()))

    with FlopCounterMode(display=False) as theirs:
        step()
    ops = counted(step)
    assert (2 * ops.macs, ops.uncounted) == (theirs.get_total_flops(), {})
    assert ops.by_module["Sequential.0"].macs == 2 * (2 * 8 * 16 * 27)
    assert ops.by_module["Sequential.2"].macs == 3 * (2 * 32 * 5)
    assert sum(tally.operations for tally in ops.by_operator.values()) == ops.operations
    assert counted(step) == ops


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("training", [True, False])
def test_a_transformer_block_follows_the_textbook(mode, training):
    batch, tokens, width, hidden = 2, 10, 32, 64
    block = nn.TransformerEncoderLayer(width, 4, hidden, 0.0, batch_first=True).train(training)
    x = torch.randn(batch, tokens, width)
    with mode():
        ops = counted(lambda: block(x))
    assert ops.macs == batch * tokens * width * (4 * width + 2 * tokens + 2 * hidden)
    assert (ops.kernels["exp"], ops.uncounted) == (batch * 4 * tokens**2, {})


def test_a_grouped_convolution_backward_costs_twice_its_forward():
    conv, x = nn.Conv2d(8, 8, 3, groups=8), torch.randn(1, 8, 5, 5, requires_grad=True)
    assert counted(lambda: conv(x).sum().backward()).macs == 3 * 8 * 9 * 9


def test_an_lstm():
    lstm, x = nn.LSTM(6, 4), torch.randn(5, 2, 6)
    assert counted(lambda: lstm(x)).macs == 10 * 4 * 4 * (6 + 4)
    training = counted(lambda: lstm(x)[0].sum().backward())
    assert training.macs > 2 * 10 * 4 * 4 * (6 + 4)
    assert not training.uncounted


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_with_a_padding_mask():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 1).eval(), torch.randn(2, 10, 32)
    padding = torch.arange(10) >= torch.tensor([[10], [6]])
    with torch.no_grad():
        ops = counted(lambda: encoder(x, src_key_padding_mask=padding))
    assert ops.macs == sum(n * 32 * (4 * 32 + 2 * n + 2 * 64) for n in (10, 6))


@pytest.mark.parametrize(
    "work",
    [
        lambda x: nn.functional.linear(x, x).softmax(0),
        lambda x: nn.functional.dropout(x, training=False),
        lambda x: nn.functional.interpolate(x[None, None], scale_factor=2, mode="bilinear"),
        lambda x: torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged) @ B,
    ],
)
def test_inference_mode_changes_no_count(work):
    def figures(x):
        ops = counted(lambda: work(x))
        return ops.macs, ops.kernels, ops.peak_tensor_memory

    work(A)
    with torch.inference_mode():
        x = A.clone()
        inside = figures(x)
    assert inside == figures(x) == figures(A)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_compiled_function_is_counted_and_stays_compiled(fullgraph):
    runs = []

    def backend(graph, inputs):
        return lambda *args: runs.append(1) or graph(*args)

    torch.compiler.reset()
    product = torch.compile(lambda x: x @ B, backend=backend, fullgraph=fullgraph)
    product(A)
    assert counted(lambda: product(A)).macs == 60
    product(A)
    assert len(runs) == 2


def test_a_higher_order_operator_runs_and_is_listed():
    pytest.importorskip("torch._dynamo")
    with count_ops() as ops:
        found = torch.cond(A.sum() > 0, lambda x: x @ B, lambda x: -x @ B, (A,))
    assert found.equal(A @ B)
    assert ops.uncounted == {"cond": 1}


def test_counters_of_two_threads_may_end_in_any_order():
    started, may_end = threading.Event(), threading.Event()
    other = threading.Thread(target=counted, args=[lambda: (started.set(), may_end.wait(), A @ B)])
    other.start()
    started.wait()
    with count_ops() as ops:
        may_end.set()
        other.join()
        assert not gc.isenabled()
    assert gc.isenabled()
    assert ops.macs == 0


quantization = pytest.mark.filterwarnings("ignore:.*(deprecated|reduce_range|poor numerical)")


@pytest.fixture
def engine(request, monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", request.param)


engines = pytest.mark.parametrize(
    "engine", sorted(set(torch.backends.quantized.supported_engines) - {"none"}), indirect=True
)
needs_fbgemm = pytest.mark.skipif(
    "fbgemm" not in torch.backends.quantized.supported_engines, reason="needs FBGEMM"
)


@quantization
@engines
def test_an_int8_linear_layer_counts_as_the_float_one(engine):
    model, x = nn.Sequential(nn.Linear(1024, 1024)), torch.ones(1024, 1024)
    int8 = torch.ao.quantization.quantize_dynamic(model)
    ops = counted(lambda: int8(x))
    assert (ops.macs, ops.by_module["Sequential.0"].macs, ops.uncounted) == (2**30, 2**30, {})
    assert ops.kernels == counted(lambda: model(x)).kernels


@quantization
@engines
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("Linear", (8, 5), (2, 3, 8)),
        ("Conv1d", (4, 6, 3, 2), (2, 4, 9)),
        ("Conv2d", (4, 6, (3, 2), 2, 1, 1, 2), (2, 4, 7, 7)),
        ("Conv3d", (2, 4, 2), (1, 2, 3, 4, 5)),
        ("ConvTranspose2d", (4, 6, 3, 2), (2, 4, 5, 5)),
    ],
)
def test_static_and_dynamic_layers_count_as_float_ones(engine, mode, name, arguments, shape):
    x = torch.rand(shape)
    plain, static, dynamic = (
        getattr(kind, name)(*arguments) for kind in (nn, quantized, quantized.dynamic)
    )
    int8 = torch.quantize_per_tensor(x, 0.1, 0, torch.quint8)
    with mode():
        expected = counted(lambda: plain(x))
        for ops in (counted(lambda: static(int8)), counted(lambda: dynamic(x))):
            if ops.uncounted:
                assert (torch.backends.quantized.engine, name) == ("qnnpack", "Conv3d")
            else:
                assert (ops.macs, ops.kernels) == (expected.macs, expected.kernels)


@quantization
@engines
def test_a_whole_quantized_network_with_fused_layers(engine):
    tools, x = torch.ao.quantization, torch.rand(2, 3, 8, 8)
    model = nn.Sequential(
        tools.QuantStub(), nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
        nn.Linear(36, 5), nn.ReLU(), tools.DeQuantStub(),
    ).eval()  # fmt: skip
    model.qconfig = tools.default_qconfig
    observed = tools.prepare(tools.fuse_modules(model, [["1", "2"], ["5", "6"]]))
    observed(x)
    int8 = tools.convert(observed)
    ops = counted(lambda: int8(x))
    assert (ops.macs, ops.uncounted) == (2 * (4 * 36 * 27 + 36 * 5), {})
    assert ops.by_operator["quantized.conv2d_relu"].kernels["compare"] == 2 * 4 * 36
    assert ops.by_operator["quantized.linear_relu"].kernels["compare"] == 2 * 5


@quantization
@needs_fbgemm
def test_a_linear_layer_with_weights_of_16_bits():
    layer = quantized.dynamic.Linear(5, 3, dtype=torch.float16)
    ops = counted(lambda: layer(A))
    assert (ops.macs, ops.uncounted) == (60, {})


@quantization
@needs_fbgemm
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_product_that_calls_no_operator_is_seen(mode):
    packed, bias = torch.fbgemm_pack_gemm_matrix_fp16(B.T.contiguous()), torch.ones(3)
    with mode(), count_ops() as ops:
        found = torch.fbgemm_linear_fp16_weight(A, packed, bias)
    assert (ops.macs, ops.uncounted) == (60, {})
    assert found.equal(A @ B + 1)
    assert found.equal(torch.fbgemm_linear_fp16_weight(A, packed, bias))


@pytest.mark.parametrize("kind", ["int8", "int4", "float8"])
def test_products_with_narrow_weights(kind):
    x, weight, one = torch.ones(2, 64), torch.ones(16, 64), torch.tensor(1.0)
    if kind == "int8":
        product, arguments = torch._weight_int8pack_mm, (x, weight.char(), torch.ones(16))
    elif kind == "int4":
        packed = torch._convert_weight_to_int4pack_for_cpu(weight.int(), 1)
        product, arguments = (
            torch._weight_int4pack_mm_for_cpu,
            (x, packed, 32, torch.ones(2, 16, 2)),
        )
    else:
        narrow = torch.float8_e4m3fn
        product, arguments = torch._scaled_mm, (x.to(narrow), weight.to(narrow).T, one, one)
    ops = counted(lambda: product(*arguments))
    assert (ops.macs, nonzero(ops), ops.uncounted) == (2048, {"mul": 2048, "add": 2016}, {})


@quantization
@pytest.mark.parametrize("name", ["LSTM", "GRU", "LSTMCell", "GRUCell", "RNNCell"])
def test_a_quantized_layer_without_a_rule_is_listed(name):
    layer = getattr(quantized.dynamic, name)(5, 3)
    ops = counted(lambda: layer(A if "Cell" in name else A[None]))
    assert ops.macs == 0
    assert any("quantized" in operator for operator in ops.uncounted)


def test_operators_without_a_rule_are_listed():
    ops = counted(lambda: (torch.fft.rfft(A), A.to_sparse() @ B))
    assert "_fft_r2c" in ops.uncounted
    assert ops.macs == 0
    assert "no rule, so not counted: 1 _fft_r2c" in str(ops)


def test_memory():
    x = torch.ones(1000)
    ops = counted(lambda: ((x + 1).view(10, 100).exp() * 2).relu_())
    assert (ops.allocated_bytes, ops.intermediate_bytes) == (12_000, 8000)
    assert ops.peak_tensor_memory == 8000
    assert ops.by_operator["exp"].intermediate_bytes == 4000
    assert counted(lambda: torch.add(x, 1, out=torch.empty(0))).peak_tensor_memory == 4000


def test_a_parts_peak_is_of_its_own_tensors():
    inner = nn.Sequential(nn.Linear(1000, 10), nn.ReLU())
    model, x = nn.Sequential(nn.Linear(4, 1000), inner), torch.ones(1, 4)
    with torch.no_grad():
        ops = counted(lambda: (model(x), model(x)))
    peaks = {name: tally.peak_tensor_memory for name, tally in ops.by_module.items()}
    # The first call's output, of 40 bytes, is still alive during the second.
    assert peaks == {
        "Sequential": 4120, "Sequential.0": 4000,
        "Sequential.1": 120, "Sequential.1.0": 40, "Sequential.1.1": 80,
    }  # fmt: skip
    assert (ops.peak_tensor_memory, ops.by_operator["relu"].peak_tensor_memory) == (4120, 80)


def test_a_tensor_that_is_resized_counts_towards_the_operator_that_filled_it():
    x = torch.ones(1000)
    ops = counted(lambda: [torch.add(x, 1, out=torch.empty(0)).sum() for _ in range(3)])
    assert ops.by_operator["add"].peak_tensor_memory == 4000
    assert ops.by_operator["empty"].peak_tensor_memory == 0


def test_an_error_leaves_nothing_behind():
    with pytest.raises(RuntimeError), count_ops() as ops:
        nn.Linear(2, 2)(A)
    calls = ops.calls
    A + A
    assert gc.isenabled()
    assert ops.calls == calls
    assert not nn.modules.module._global_forward_pre_hooks


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 9))
def test_back_propagation_agrees_with_the_formulas(inputs, hidden, outputs):
    network, x, d = (
        backprop.Network(inputs, hidden, outputs),
        torch.ones(inputs),
        torch.ones(outputs),
    )
    assert counted(lambda: network.step(x, d)).kernels == backprop.kernel_counts(
        inputs, hidden, outputs
    )


def test_the_papers_cost_and_ranking():
    network = backprop.Network()
    ops = counted(lambda: network.step(A[0, :2], A[0, :2]))
    assert ops.kernels == {"mul": 49, "add": 35, "sub": 5, "div": 3, "exp": 3}
    cost = ops.cost()
    assert cost == cost.total == 680
    assert cost.ranking[:2] == [("mul", 122.5), ("exp", 30)]
    assert cost.shares["mul"] == pytest.approx(490 / 680)
    assert ops.cost({"mul": 2}).unweighted == {"add": 35, "sub": 5, "div": 3, "exp": 3}


def test_a_step_follows_the_gradient():
    network, x, d = backprop.Network(rate=0.1), torch.tensor([0.3, 0.9]), torch.tensor([1.0, -2.0])
    w1 = network.w1.clone().requires_grad_()
    error = d - (torch.sigmoid(x @ w1 + network.b1) @ network.w2 + network.b2)
    (error.square().sum() / 2).backward()
    network.step(x, d)
    assert torch.allclose(network.w1, w1 - 0.1 * w1.grad, atol=1e-6)


def test_the_table_exponential():
    x = torch.linspace(-10, 10, 20_001)
    assert (backprop.table_exp(x) / x.exp() - 1).abs().mean() == pytest.approx(0.0627, abs=0.002)
    edges = backprop.table_exp(torch.tensor([3.6, -0.9, 50, -math.inf, math.nan]))
    assert edges.log().tolist() == pytest.approx([3.5, -1, 10, -10, math.nan], nan_ok=True)


def test_normalising_pays_for_itself():
    task = backprop.sample_task(top=40)  # large enough that rounding cannot change the outcome
    raw, scaled = (
        backprop.train(backprop.Network(), *task, normalise=n, max_iterations=1000)
        for n in (False, True)
    )
    assert (raw.normalising_cost, scaled.normalising_cost) == (0, 8802)
    assert scaled.training_cost == 680 * scaled.iterations
    assert scaled.reached
    assert scaled.cost < raw.cost


def test_back_propagation_takes_any_numbers():
    whole = torch.tensor([[-1, 2], [1, 6]])
    assert backprop.table_exp(whole).equal(backprop.table_exp(whole.float()))
    assert backprop.min_max(whole).tolist() == [[0, 0], [1, 1]]
    assert backprop.train(backprop.Network(), whole, whole.double(), normalise=True).reached
    with pytest.raises(ValueError, match="check_every must be 1 or more"):
        backprop.train(backprop.Network(), whole, whole, check_every=0)


def test_growth_takes_numpys_numbers():
    np = pytest.importorskip("numpy")
    assert fit_growth(lambda n: np.int64(n) ** 2, 10 ** np.arange(1, 9)).degree == 2


def test_growth():
    def product(n):
        return counted(lambda: torch.ones(n, n) @ torch.ones(n, n))

    assert fit_growth(product, [4, 8, 16, 32, 64]).degree == 3
    hidden_cubic = fit_growth(lambda n: n**3 + 10**6 * n, [1, 2, 3, 4, 5])
    assert (round(hidden_cubic.exponent), hidden_cubic.at_most(2)) == (1, False)
    sorting = fit_growth(lambda n: n * math.log(n), [100, 1000, 10_000])
    assert (sorting.degree, sorting.at_most(1), sorting.at_most(2)) == (None, False, True)
    with pytest.raises(ValueError, match="three or more"):
        fit_growth(product, [1, 2])


def test_weights_are_measured(powercap, monkeypatch):
    from pytest_energy.ops import weights

    powercap.zone("intel-rapl:0", "package-0")
    monkeypatch.setitem(weights._BINARY, "add", lambda a, b, out: powercap.add(2))
    monkeypatch.setitem(weights._UNARY, "exp", lambda a, out: powercap.add(14))
    found = measure_weights(["exp"], size=100, min_time=0.005, sources=powercap.source)
    assert found == pytest.approx({"add": 1, "exp": 7})
    assert (found.joules["add"], found.provenance) == (pytest.approx(0.02), "measured")
