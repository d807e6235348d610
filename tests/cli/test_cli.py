import json
import re
import subprocess
import sys

import pytest
from simulators import Card, not_on_windows

from pytest_energy.cli import main


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "pytest_energy", *map(str, arguments)],
        capture_output=True,
        text=True,
    )


def test_run_measures_a_program_and_passes_its_code_on(tmp_path):
    code = """
import sys, time
print(sys.argv[1])
x = b'x' * 80_000_000
while time.process_time() < 0.25: sum(range(9999))
sys.exit(7)
"""
    output = tmp_path / "run.json"
    done = command(
        "run", "--source=estimate:4", "-o", output, "--", sys.executable, "-c", code, "$HOME; -o"
    )
    assert (done.returncode, done.stdout) == (7, "$HOME; -o\n")
    assert "(estimated)" in done.stderr
    (record,) = json.loads(output.read_text())["results"]
    assert 80e6 < record["peak_memory"] < 120e6 or sys.platform == "win32"  # which samples it
    if "children-escaped" in record["warning_codes"] and sys.platform == "win32":
        assert record["unseen"]["joules"] is None  # Wine's jobs keep no times
    else:
        assert record["joules"] >= 0.9  # the program's 0.25 s at 4 W


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["no-such-program"], 127),
        pytest.param(
            [sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"], 137, marks=not_on_windows
        ),
        ([], 2),
    ],
)
def test_run_exit_codes(arguments, code):
    done = command("run", "--", *arguments)
    assert done.returncode == code
    assert "Traceback" not in done.stderr


def test_doctor_lists_each_source(capsys, gpu_sensors):
    from pytest_energy.runtime.clock import Clock

    gpu_sensors(Card(Clock()))
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert re.search(
        r"nvml: usable, measured\n  gpu:0 .* W with one CPU busy .* 100 ms  Sim", output
    )
    assert ("rapl: " in output) == (sys.platform == "linux")
    assert "estimate: usable, estimated" in output


def test_doctor_fails_on_a_named_source(capsys, powercap):
    assert main(["doctor", "--source", powercap.source]) == 1
    assert "sudo modprobe" in capsys.readouterr().out


def test_run_names_a_command_without_its_values(tmp_path, capfd):
    (script := tmp_path / "job.py").touch()
    secrets = ["--password=X9", "--token", "X9", "-pX9", "-v", "PGPASSWORD=X9", "https://h/?t=X9"]
    output = tmp_path / "run.json"
    assert main(["run", "-o", str(output), "--", sys.executable, str(script), *secrets]) == 0
    (record,) = json.loads(output.read_text())["results"]
    assert record["id"] == f"{sys.executable} {script} --password=*** --token *** *** -v *** ***"
    assert "X9" not in capfd.readouterr().err
