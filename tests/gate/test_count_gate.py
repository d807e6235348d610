"""Gating on operation counts."""

import json
import subprocess
from importlib.util import find_spec

import pytest
from sampling import against_stored

from pytest_energy.gate.exact import judge_exact
from pytest_energy.results.metrics import BUILT_IN
from pytest_energy.results.record import Record

pytestmark = pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")

LAYER = """
import torch
def layer(x):
    y = torch.conv2d(x, torch.ones(64, 64, 3, 3), padding=1)
    EXTRA
    return y
"""
EXTRA = "torch.conv2d(y[:, :4], torch.ones(4, 4, 1, 1))"
TESTS = """
import torch
from model import layer
pytestmark = pytest.mark.energy(ops=True, tolerance="900%")
X = torch.ones(1, 64, 4, 4)

def test_call(energy):
    energy.benchmark(layer, setup=lambda: X + 1)

def test_body():
    layer(X)

def test_block(energy):
    assert energy.benchmark(lambda: (X + 1).sum(), name="other").value == 2048
    with energy.measure("block") as m:
        layer(X)
    assert m.seconds > 0
"""
MACS = 64 * 64 * 9 * 16


@pytest.fixture
def counted(project):
    project.tests(TESTS)
    project.write("model.py", LAYER.replace("EXTRA", "pass"))
    return project


def test_one_small_convolution_fails_against_any_machines_counts(counted):
    reports = [f"--energy-report=out.{kind}" for kind in ("json", "csv", "md", "html")]
    counted.run("--energy-save=base.json", *reports, "--junitxml=out.xml").assert_outcomes(passed=3)
    found = {(r["id"].partition("::")[2], r["name"]): r for r in counted.results()}
    assert [r["macs"] for r in found.values()] == [MACS, 0, MACS, MACS]
    assert found["test_call", None]["kernels"]["add"] == MACS - 1024  # without the setup's
    for kind in ("csv", "md", "html", "xml"):
        assert "macs" in (counted.path / f"out.{kind}").read_text().lower()
    base = counted.path / "base.json"
    (key,) = json.loads(base.read_text())["machines"]
    base.write_text(
        base.read_text().replace(key, "elsewhere").replace('"platform": "', '"platform": "x')
    )
    counted.write("model.py", LAYER.replace("EXTRA", EXTRA))
    result = counted.run("--energy-baseline=base.json", "--energy-report=out.json")
    result.assert_outcomes(failed=3)
    macs = [r["checks"]["macs"]["verdict"] for r in counted.results()]
    assert macs == ["regressed", "pass", "regressed", "regressed"]
    result.stdout.fnmatch_lines(["*MACs grew from 590 k to 590 k (+256)*"])


def test_budgets_and_a_tests_own_baseline(counted):
    counted.tests(TESTS.replace("ops=True", "counts_from='counts.json'"))
    counted.run("--energy-save=counts.json", "-k", "body").assert_outcomes(passed=1)
    counted.write("model.py", LAYER.replace("EXTRA", EXTRA))
    counted.tests(
        TESTS.replace("ops=True", "counts_from='counts.json'")
        + "@pytest.mark.energy(max_macs='0.5 M')\ndef test_budget(): layer(X)"
    )
    result = counted.run("--energy", "-k", "body or test_budget")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(
        ["*MACs grew*", "*MACs of 590 k is over its budget of 500 k (max_macs)*"]
    )


def test_against_a_git_ref(counted):
    for command in ("init -q", "add .", "-c user.name=x -c user.email=x@example.com commit -qm x"):
        subprocess.run(["git", *command.split()], cwd=counted.path, check=True)
    counted.write("model.py", LAYER.replace("EXTRA", f"{EXTRA}, y.sort()"))
    result = counted.run("--energy-against=HEAD", "--energy-time-budget=0", "-k", "test_call")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*MACs grew*", "Operations grew*", "*without a rule*"])


def record(torch, count, **uncounted):
    names = ("macs", "operations", "peak_tensor_memory", "intermediate_bytes")
    fields = {"id": "t", "machine": "m", "joules": None, "provenance": "measured", "torch": torch}
    fields["unseen"] = {} if count or uncounted else dict.fromkeys(names)
    return Record.from_dict(fields | dict.fromkeys(names, count) | {"uncounted": uncounted})


def judge_counts(saved, new):
    checks = against_stored(*saved, [new]).record.checks
    return {name: check for name, check in checks.items() if name not in ("joules", "seconds")}


def test_after_a_torch_upgrade_only_macs_fail():
    checks = judge_counts([record("2.4.0", 10)], record("2.13.0", 11))
    assert [check.verdict for check in checks.values()] == ["regressed", *["inconclusive"] * 3]
    assert "torch 2.4.0, and this is 2.13.0" in checks["operations"].note
    assert judge_counts([record("2.4.0", 10)], record("2.13.0", 9))["macs"].verdict == "improved"


@pytest.mark.parametrize(
    ("count", "uncounted", "verdict"),
    [
        (10, {"sort": 1}, "pass"),
        (10, {"sort": 2}, "regressed"),
        (10, {"sort": 1, "topk": 1}, "regressed"),
        (10, {"topk": 1}, "inconclusive"),
        (11, {"topk": 1}, "regressed"),
        (0, {"sort": 2}, "inconclusive"),
    ],
)
def test_operators_without_a_rule_are_not_free(count, uncounted, verdict):
    checks = judge_counts([record("2.13.0", 10, sort=1)], record("2.13.0", count, **uncounted))
    assert checks["operations"].verdict == verdict
    assert verdict == "pass" or "without a rule" in checks["operations"].note


@pytest.mark.parametrize("before", [0, 10])
def test_counting_nothing_is_not_green(before):
    checks = judge_counts([record("2.13.0", before)], record("2.13.0", 0))
    assert {(check.verdict, check.judged) for check in checks.values()} == {("inconclusive", False)}


def test_a_count_that_varies_is_inconclusive():
    old, new = ([record("2.13.0", count) for count in side] for side in ([5, 5, 5], [6, 7, 6]))
    assert judge_exact(BUILT_IN["macs"], old, new).verdict == "inconclusive"


def test_a_budget_does_not_pass_on_what_was_not_counted(project):
    project.tests("""
import torch
from torch.ao.quantization import quantize_dynamic
pytestmark = pytest.mark.energy(max_macs="1 M")
X = torch.ones(64, 256)

def test_counted(energy): energy(torch.mm, X[:1], X.T)
def test_nothing(energy): energy(spend, 1)
def test_without_a_rule(energy): energy(lambda: torch.fft.fft(X[:1] @ X.T))
def test_int8(energy): energy(quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(256, 256))), X)
""")
    project.run("--energy-report=out.json").assert_outcomes(passed=1, failed=3)
    assert {r["id"].partition("::test_")[2]: r["verdict"] for r in project.results()} == {
        "counted": "pass", "nothing": "inconclusive", "without_a_rule": "inconclusive",
        "int8": "regressed",
    }  # fmt: skip


def test_mistakes_in_counting_are_explained(project):
    project.tests("""
@pytest.mark.energy(max_macs=5, ops=False)
def test_off(): pass

@pytest.mark.energy(ops=True)
def test_once(tmp_path): (tmp_path / "made").mkdir()

@pytest.mark.energy(counts_from="absent.json")
def test_file(): pass
""")
    result = project.run("--energy")
    assert "passed" not in result.parseoutcomes()
    for message in ("max_macs needs counts", "same fixture values", "--energy-save to that file"):
        assert message in result.stdout.str()
