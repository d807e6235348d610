"""The code of the last release, for a benchmark to run beside today's."""

import compileall
import io
import subprocess
import tarfile
from pathlib import Path

COMMIT = "56fde8e"


def export(folder: Path) -> Path:
    """Put it into the folder. First on Python's path, it takes the place of the installed code."""
    command = ["git", "archive", COMMIT, "pytest_energy"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    compileall.compile_dir(folder, quiet=1)
    return folder
