"""What was not counted or seen is never green, and a run that judged nothing says so."""

import subprocess
import sys

import pytest
from records import unwrapped
from repositories import commit

REPORT = "--energy-report=out.json"
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def test_a_spike_in_a_short_child_is_not_within_budget(project):
    project.tests("""
        import subprocess, sys
        pytestmark = pytest.mark.energy(max_memory="5 MB", max_joules=5)

        def spike(): subprocess.run([sys.executable, "-S", "-c", "b'x' * 20_000_000"])

        def test_body(): spike()
        def test_benchmark(energy): energy(spike)
    """)
    project.run(REPORT)
    for result in project.results():
        assert result["checks"]["max_memory"]["verdict"] in ("regressed", "inconclusive")
        assert ("peak_memory" in result["unseen"]) == (sys.platform != "linux")


@linux
def test_an_idle_child_takes_no_verdict_away(project):
    project.tests("""
        import psutil, subprocess
        from simulators import eventually

        @pytest.fixture
        def server():
            with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cat:
                cat.stdin.write(b"ready\\n"), cat.stdin.flush(), cat.stdout.readline()
                eventually(lambda: psutil.Process(cat.pid).status() == "sleeping")
                yield

        @pytest.mark.energy(max_memory="20 MB")
        def test_it(server): hold(5)
    """)
    project.run("--energy", "--energy-strict").assert_outcomes(passed=1)


ESCAPES = {
    "SIGCHLD": "signal.signal(signal.SIGCHLD, signal.SIG_IGN); subprocess.run('true')",
    "background": "(sh := subprocess.Popen('exec 3<&0; cat <&3 &', shell=True, stdin=-1)).wait()",
    "none": "subprocess.run(['sh', '-c', 'true & wait'])",
}


@linux
@pytest.mark.parametrize("kind", ESCAPES)
def test_children_that_escape_the_count_are_reported(kind):
    code = f"""
import signal, subprocess
from pytest_energy import measure
with measure(sources="estimate", memory=False) as m:
    {ESCAPES[kind]}
print([warning.code for warning in m.warnings], m.unseen)"""
    output = subprocess.check_output(
        [sys.executable, "-c", code], start_new_session=True, text=True
    )
    assert output.strip() == (
        "[] {}" if kind == "none" else "['children-escaped'] {'joules': None}"
    )


def test_a_gpu_budget_without_a_gpu_says_so(project, monkeypatch):
    project.tests("""
        @pytest.mark.energy(memory=False)
        def test_no_memory(energy):
            assert energy.benchmark(lambda: spend(1)).peak_memory is None
            with energy.measure("block") as block: spend(1)
            assert block.peak_memory is None

        @pytest.mark.energy(max_gpu_memory="1 GB", max_joules=2)
        def test_it(energy): energy(spend, 1)
    """)
    result = project.run("--energy")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*no figure for max_gpu_memory*", "*only where a GPU is in use*"])


@pytest.mark.parametrize("option", ["--energy-baseline=base.json", "--energy-against=main"])
def test_a_gate_without_a_gated_test_fails(project, option):
    project.tests("def test_it(energy): energy(spend, 1)")
    project.run("--energy-save=base.json").stdout.fnmatch_lines(["nothing was judged: *no budget*"])
    project.tests("def test_it(): pass\n@pytest.mark.energy\ndef test_skipped(): pytest.skip()")
    commit(project)
    result = project.run(option)
    assert result.ret == 1
    unwrapped(result).fnmatch_lines(["*no gated test ran*Give a test the `energy` fixture*"])


def test_a_pass_shows_the_growth_that_it_rules_out(project):
    tests = "@pytest.mark.energy\ndef test_it(): __import__('time').sleep(0.2); spend({})"
    project.tests(tests.format(1))
    project.run("--energy-save=base.json")
    reports = [f"--energy-report=out.{kind}" for kind in ("json", "md", "html")]
    result = project.run("--energy-baseline=base.json", *reports)
    check = project.results()[0]["checks"]["joules"]
    assert check["verdict"] == "pass" and check["high"] > 1.05
    sentence = f"rules out energy growth above {check['high'] - 1:+.1%}"
    texts = [(project.path / f"out.{kind}").read_text() for kind in ("md", "html")]
    assert all(sentence in text for text in (result.stdout.str(), *texts))
