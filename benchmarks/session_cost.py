"""The whole session's figure beside what `pytest-energy run` gives for the very same process.

python benchmarks/session_cost.py [PYTEST_ARGUMENT ...]

Run it in a project's folder, in that project's environment.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        outside, inside = Path(folder, "run.json"), Path(folder, "pytest.json")
        run = [sys.executable, "-m", "pytest_energy", "run", "-o", outside, "--"]
        pytest = [sys.executable, "-m", "pytest", f"--energy-report={inside}", *sys.argv[1:]]
        subprocess.run([*run, *pytest], capture_output=True)
        whole = json.loads(outside.read_text())["results"][0]["joules"]
        cost = json.loads(inside.read_text())["session"]
    print(f"run {whole:.1f} J, session {cost['joules']:.1f} J: {cost['joules'] / whole:.3f} ×")
    print(", ".join(f"{name} {joules:.1f} J" for name, joules in cost["parts"].items()))


if __name__ == "__main__":
    main()
