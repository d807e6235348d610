"""A throwaway repository with copies of five real libraries, and a benchmark of each."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

LIBRARIES = {"yaml": "yaml", "jinja2": "jinja2", "mpmath": "mpmath", "difflib": "diffs",
             "tomllib": "tomls"}  # fmt: skip
"""Each with the name of its copy: a project cannot stand in for the standard library."""
WORK = """
import diffs, jinja2, mpmath, tomls, yaml

DATA = [{"id": i, "name": f"item {i}", "tags": ["a", "b"]} for i in range(10)]
YAML = yaml.safe_dump(DATA)
TOML = "".join(f'[t{i}]\\nname = "item {i}"\\nn = [1, 2.5, {i}]\\n' for i in range(150))
PAGE = "{% for x in xs %}{{ x.name|upper }}{% if x.id > 2 %}!{% endif %}{% endfor %}" * 8
A, B = ([f"line {i * k % 37} of the text" for i in range(30)] for k in (3, 5))
CALLS = {
    "yaml": lambda: yaml.safe_load(YAML),
    "jinja2": lambda: jinja2.Environment().from_string(PAGE).render(xs=DATA),
    "mpmath": lambda: mpmath.quad(lambda x: mpmath.exp(-x * x), [0, 2]),
    "diffs": lambda: list(diffs.ndiff(A, B)),
    "tomls": lambda: tomls.loads(TOML),
}
"""
TESTS = """
import pytest, work

@pytest.mark.parametrize("library", work.CALLS)
def test_call(energy, library):
    energy(work.CALLS[library])
"""


def run(folder: Path, *command: str) -> str:
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def pytest(folder: Path, *arguments: str) -> str:
    return run(folder, sys.executable, "-m", "pytest", "-p", "energy", *arguments)


def make(folder: Path) -> None:
    for name, copy in LIBRARIES.items():
        origin = Path(importlib.util.find_spec(name).origin)
        if origin.name == "__init__.py":
            unwanted = shutil.ignore_patterns("__pycache__", "*.so", "tests")
            shutil.copytree(origin.parent, folder / copy, ignore=unwanted)
        else:
            shutil.copy(origin, folder / f"{copy}.py")
    files = {"work.py": WORK, "test_work.py": TESTS, ".gitignore": "__pycache__\n*.json"}
    for name, text in files.items():
        (folder / name).write_text(text)
    run(folder, "git", "init", "-q")
    run(folder, "git", "add", ".")
    run(folder, "git", "-c", "user.name=x", "-c", "user.email=x@example.com", "commit", "-m", "x")
