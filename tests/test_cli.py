import json
import subprocess
import sys

import pytest
from simulators import Card

from pytest_energy.cli import main


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "pytest_energy", *map(str, arguments)],
        capture_output=True,
        text=True,
    )


def test_run_measures_a_program_and_passes_its_code_on(tmp_path):
    code = "import sys; print(sys.argv[1]); x = b'x' * 80_000_000; sys.exit(7)"
    output = tmp_path / "run.json"
    done = command(
        "run", "--source=estimate", "-o", output, "--", sys.executable, "-c", code, "$HOME; -o"
    )
    assert (done.returncode, done.stdout) == (7, "$HOME; -o\n")
    assert "(estimated)" in done.stderr
    (record,) = json.loads(output.read_text())["results"]
    assert 80e6 < record["peak_memory"] < 120e6
    assert record["joules"] > 0


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["no-such-program"], 127),
        ([sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"], 137),
        ([], 2),
    ],
)
def test_run_exit_codes(arguments, code):
    done = command("run", "--", *arguments)
    assert done.returncode == code
    assert "Traceback" not in done.stderr


def test_doctor_lists_each_source(capsys, gpu_sensors):
    from pytest_energy.clock import Clock

    gpu_sensors(Card(Clock()))
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert "nvml: usable, measured\n  gpu:0  resolution 100 ms  Simulated GPU" in output
    assert "rapl: " in output and "estimate: usable, estimated" in output


def test_doctor_fails_on_a_named_source(capsys, powercap):
    assert main(["doctor", "--source", powercap.source]) == 1
    assert "sudo modprobe" in capsys.readouterr().out
