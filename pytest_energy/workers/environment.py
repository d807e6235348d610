"""A Python for the programs that a side's tests start.

A program may be started with ``-I`` or with an environment of its own, and then no variable reaches
it. But a virtual environment goes by where its interpreter lies. So each side gets an empty one,
which takes in the user's packages and the side's import finder, and is its `sys.executable`.
"""

import contextlib
import json
import os
import py_compile
import shutil
import site
import sys
import tempfile
import venv
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from . import launch, stopwatch, tripwire
from .messages import Watch
from .side import Side

_HEAD_BYTES = 1024


def with_own_python(side: Side, parent: Path) -> Side:
    """Make it in a new folder under `parent`."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    builder = venv.EnvBuilder(symlinks=sys.platform != "win32")
    builder.create(folder)
    python = Path(builder.ensure_directories(folder).env_exe)
    if (settings := Path(sys.prefix, "pyvenv.cfg")).is_file():
        shutil.copyfile(settings, folder / settings.name)  # Python 3.10 names the wrong `home`
    (journal := Path(launch.journal_of(python))).touch()
    _add_finder(side, folder, journal)
    for scripts in filter(os.path.isdir, launch.script_folders(side.layers)):
        for script in Path(scripts).iterdir():
            if not os.path.lexists(copy := python.with_name(script.name)):
                _add_script(script, copy, python)
    return replace(side, python=python)


def with_tripwire(side: Side, parent: Path, watch: Watch) -> Side:
    """As `with_own_python`, and the programs that use that Python are watched."""
    side = with_own_python(side, parent)
    environment = Path(launch.journal_of(side.python)).parent
    _run_at_start(tripwire, f"Tripwire(**{vars(watch)!a}).start()", environment)
    return side


def with_stopwatches(side: Side, parent: Path, *arguments: object) -> tuple[Side, str]:
    """As `with_own_python`, with `Stopwatches` in its worker and programs. Gives their journal."""
    side = with_own_python(side, parent)
    environment = Path(launch.journal_of(side.python)).parent
    (journal := environment / "costs").touch()
    call = f"Stopwatches{(str(journal), *arguments)!a}.start()"
    return replace(side, first=_run_at_start(stopwatch, call, environment)), str(journal)


def _add_finder(side: Side, folder: Path, journal: Path) -> None:
    fields = {name: value for name, value in vars(side).items() if name not in ("python", "first")}
    known = {*site.getsitepackages(), site.getusersitepackages()}
    sites = [each for each in sys.path if each in known]
    arguments = fields, journal, [sys.prefix, sys.exec_prefix], sites
    _run_at_start(launch, f"adopt(*{json.loads(json.dumps(arguments, default=str))!a})", folder)


def _run_at_start(module: ModuleType, call: str, environment: Path) -> Path:
    """Have each start of that environment's Python run a copy of the module, ending in the call."""
    source = Path(str(module.__file__))
    copy = next(environment.rglob("site-packages")) / f"_pytest_energy_{source.name}"
    copy.write_text(f"{source.read_text('utf-8')}\n{call}\n", "utf-8")
    py_compile.compile(str(copy))
    copy.with_suffix(".pth").write_text(f"import {copy.stem}\n")
    return copy


def head_of(file: Path) -> bytes:
    """Its first bytes, or none if it cannot be read."""
    with contextlib.suppress(OSError), file.open("rb") as stream:
        return stream.read(_HEAD_BYTES)
    return b""


def is_python_script(file: Path) -> bool:
    """Whether it names this environment's interpreter, directly or through a line of shell."""
    first, _, rest = head_of(file).partition(b"\n")
    interpreter = os.fsencode(os.path.join(os.path.dirname(sys.executable), "python"))
    return first.startswith(b"#!") and (interpreter in first or rest.startswith(b"'''exec'"))


def _add_script(script: Path, copy: Path, python: Path) -> None:
    if sys.platform == "win32":
        if script.is_file():
            shutil.copy(script, copy)
    elif is_python_script(script):
        start = f"#!{python}\n"
        if " " in start:  # which a first line cannot hold
            start = f"#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n"
        copy.write_bytes(os.fsencode(start) + script.read_bytes())
        copy.chmod(0o755)
    else:
        copy.symlink_to(script)
