"""The summary's table of one parameter by the others."""

from records import as_terminal, record, run

from pytest_energy.gate.judge import judge
from pytest_energy.gate.samples import Samples
from pytest_energy.reports import html
from pytest_energy.results.reference import Reference, Share
from pytest_energy.results.rules import Rules

DENSE = {"engine": "torch", "method": "dense", "ratio": 1.0}
MIB = 2**20


def case(engine, method, ratio, low=0.9, high=1.1, file="test_it.py"):
    joules, memory = 2.0 * ratio, round(20 * MIB * ratio**2)
    shares = {"joules": Share(joules, joules, low, high), "peak_memory": Share(memory, memory)}
    found = record(
        f"{file}::test_layer[{engine}-{method}-{ratio}]", joules, peak_memory=memory,
        params={"engine": engine, "method": method, "ratio": ratio}, relative_to=DENSE,
        reference=Reference("the reference", shares),
    )  # fmt: skip
    return judge(
        Rules(budgets={"max_ratio": 1.25, "max_memory_ratio": 1.5}), Samples(), found
    ).record


def test_each_case_has_a_figure_and_a_verdict_for_each_metric():
    results = run(
        case(**DENSE),
        case("lean", "cp", 0.1),
        case("lean", "cp", 0.5, 1.3, 1.4),
        case("lean", "tt", 0.5, 1.1, 1.3),
    )

    assert (
        "test_it.py::test_layer, beside torch dense (2.00 J ✓, 20.0 MiB ✓):\n"
        "ratio  0.1          0.5\n"
        "cp     0.10✓ 0.01✓  0.50✗ 0.25✓\n"
        "tt                  0.50? 0.25✓\n"
    ) in as_terminal(results)


def test_columns_that_do_not_fit_go_on_below():
    text = as_terminal(run(case(**DENSE), *(case("lean", "cp", n / 10) for n in range(1, 10))))

    assert text.count("✓") == 1 + 2 * 10
    assert max(map(len, text.splitlines())) <= 80


def test_a_selection_without_the_dense_layer_has_no_table():
    assert "✓" not in as_terminal(run(case("lean", "cp", 0.1), case("lean", "cp", 0.5)))


def test_the_suites_layers_are_charted():
    layers = [DENSE.values(), *((e, "cp", r) for e in ("lean", "tltorch") for r in (0.1, 0.5))]
    page = html.render(
        run(*(case(*one, file="pytest_energy/suite/test_conv.py") for one in layers))
    )

    assert page.count("<polyline") == 2
    assert "<title>tltorch at 0.5: 0.50×</title>" in page
