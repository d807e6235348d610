"""The suite as a user runs it. Its full-size benchmarks are too slow to be run from here."""

import json
import os
import shutil
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

import pytest_energy

needs_tensor = pytest.mark.skipif(find_spec("tltorch") is None, reason="needs the [tensor] extra")

PREFIX = "pytest_energy/suite/test_conv.py::"


@pytest.fixture(autouse=True)
def default_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)


@pytest.fixture(autouse=True)
def any_speed(pytester, monkeypatch):
    """The real machine's noise must not decide a test here."""
    pytester.makepyfile(
        any_speed="""
        from pytest_energy.suite import _needs

        _needs.BUDGETED = _needs.BUDGETED.with_args(max_ratio=1e6)
        """
    )
    monkeypatch.setenv("PYTEST_PLUGINS", "any_speed")


def install_copy(folder, monkeypatch):
    package = Path(pytest_energy.__file__).parent
    shutil.copytree(package, folder / "pytest_energy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@needs_tensor
def test_a_run_from_a_virtual_environment_in_the_project(pytester, monkeypatch):
    install_copy(pytester.path / "venv" / "site-packages", monkeypatch)
    pytester.makeconftest("""
        import pytest, torch

        torch.set_num_threads(3)

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_call(item):
            print(f"\\nRAN {item.nodeid} ON {torch.get_num_threads()}")

        def pytest_unconfigure():
            print(f"LEFT ON {torch.get_num_threads()}")
    """)
    pytester.makepyfile(test_own="def test_own(): assert True")
    result = pytester.runpytest_subprocess(
        *("--energy", "--energy-source=estimate", "--energy-report=report.json", "-s"),
        *("--pyargs", "pytest_energy.suite", "test_own.py"),
        *("-k", "(test_conv and forward and tltorch-tt-0.1-cpu) or ranks_match or test_own"),
    )

    result.assert_outcomes(passed=17)
    assert f"RAN {PREFIX}test_forward[tltorch-tt-0.1-cpu] ON 1" in result.outlines
    assert "RAN test_own.py::test_own ON 3" in result.outlines
    assert "LEFT ON 3" in result.outlines
    records = json.loads((pytester.path / "report.json").read_text())["results"]
    (record,) = (r for r in records if r["id"] == f"{PREFIX}test_forward[tltorch-tt-0.1-cpu]")
    assert record["joules"] > 0
    assert record["params"] == {"engine": "tltorch", "method": "tt", "ratio": 0.1, "device": "cpu"}
    assert record["extra"]["kept"] == pytest.approx(0.039, abs=0.0005)


@needs_tensor
@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="torch would not take two threads")
def test_ids_outside_the_rootdir_name_the_file_and_the_threads(pytester, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("MKL_DYNAMIC", "FALSE")  # or MKL caps the count at the physical cores
    pytester.makeini("[pytest]")
    result = pytester.runpytest_subprocess(
        "--collect-only", "-q", "--pyargs", "pytest_energy.suite"
    )

    ids = [line for line in result.outlines if "::" in line]
    assert all(nodeid.startswith("pytest_energy/suite/") and "2threads" in nodeid for nodeid in ids)
    on_cpu = {nodeid.replace("2threads-", "") for nodeid in ids if nodeid.endswith("cpu]")}
    layers = {nodeid for nodeid in on_cpu if "test_conv" in nodeid or "test_linear" in nodeid}
    assert Counter(nodeid.partition("[")[0].rpartition("/")[2] for nodeid in layers) == {
        "test_conv.py::test_forward": 31,
        "test_conv.py::test_training_step": 31,
        "test_linear.py::test_forward": 36,
        "test_linear.py::test_training_step": 36,
    }
    counts = json.loads((Path(pytest_energy.__file__).parent / "suite/counts.json").read_text())
    assert layers <= {result["id"] for result in counts["results"] if result.get("macs")}


def test_without_the_extra_the_suite_fails_and_names_it(pytester):
    pytester.makepyfile(no_torch="import sys; sys.modules['torch'] = None")
    result = pytester.runpytest_subprocess("-p", "no_torch", "--pyargs", "pytest_energy.suite")

    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines(["*missing: torch*pip install '.[[]tensor[]]'*"])
    result.stdout.no_fnmatch_line("*Traceback*")


@needs_tensor
def test_one_more_convolution_fails_and_so_does_an_array_that_no_count_shows(pytester, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    pytester.makepyfile(
        wasteful="""
        import numpy, torch
        from pytest_energy.workloads.conv import ConvLayer

        def one_more(module, inputs, output):
            if isinstance(module, ConvLayer) and module.kept < 0.05:
                torch.conv2d(output[:1, :1], torch.ones(1, 1, 1, 1))
            elif isinstance(module, ConvLayer) and module.kept > 0.1:
                numpy.ones(3_000_000)

        torch.nn.modules.module.register_module_forward_hook(one_more)
        """
    )
    result = pytester.runpytest_subprocess(
        *("-p", "wasteful", "--energy", "--energy-min-time=0", "--pyargs", "pytest_energy.suite"),
        *(
            "-k",
            "conv and forward and tltorch-tt and (0.1 or 0.25 or 0.9) and cpu or training_loop",
        ),
    )

    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["*MACs grew from 141 M to 141 M (+16)*"])
    result.stdout.fnmatch_lines(
        ["Peak memory is *× that of the reference, over its budget of 1.5×*"]
    )


@needs_tensor
def test_a_training_step_fails_on_a_wrong_gradient_alone(pytester):
    pytester.makepyfile(
        skewed="""
        import torch

        def skew(module, inputs, output):
            if getattr(module, "method", None) == "tt" and output.requires_grad:
                output.register_hook(lambda gradient: 1.01 * gradient)

        torch.nn.modules.module.register_module_forward_hook(skew)
        """
    )
    result = pytester.runpytest_subprocess(
        *("-p", "skewed", "-rf", "--pyargs", "pytest_energy.suite"),
        *("-k", "lean-tt-0.1-cpu or (training and lean-cp-0.1-cpu)"),
    )

    result.assert_outcomes(passed=4, failed=2)
    result.stdout.fnmatch_lines(["FAILED *::test_training_step[[]lean-tt-*"] * 2)
