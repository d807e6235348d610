"""Run a Python script or module, and show which functions its energy went to."""

import argparse
import os
import runpy
import sys
import threading
import traceback
from pathlib import Path

from ..errors import EnergyError
from ..measuring.measure import measure
from ..profiles.files import check_profile_path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument(
        "-o", "--output", type=Path, action="append", default=[], metavar="FILE",
        help="write a flame graph (.html), or a file for speedscope (.json); repeatable",
    )  # fmt: skip
    parser.add_argument("--source", action="append", help="as in measure(); repeatable")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def execute(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise EnergyError("profile needs a script, as in: pytest-energy profile train.py")
    if not options.is_module and not os.path.exists(command[0]):
        raise EnergyError(f"{command[0]} does not exist; a module needs -m")
    outputs = [path.resolve() for path in options.output]  # the script may change its folder
    for path in outputs:
        check_profile_path(path)
    sys.argv, process = command, os.getpid()
    sys.path[0] = (
        os.getcwd() if options.is_module else os.path.dirname(os.path.realpath(command[0]))
    )
    with measure(command[0], sources=options.source, profile=True) as result:
        code = _run(command[0], options.is_module)
        if os.getpid() != process:
            sys.stdout.flush()
            os._exit(code)  # the script forked, and this is its child
        try:
            _wait_as_python_would()
        except KeyboardInterrupt:
            code = 130
    assert result.profile
    print(result, result.profile, sep="\n", file=sys.stderr)  # standard output is the script's
    for path in outputs:
        result.profile.save(path)
    return code


def _run(target: str, is_module: bool) -> int:
    """As ``python`` would. Gives the exit code."""
    code: object = 0
    try:
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(target), run_name="__main__")
    except SystemExit as end:
        code = end.code or 0
    except KeyboardInterrupt:
        code = 130
    except Exception:
        traceback.print_exc()
        code = 1
    if not isinstance(code, int):
        print(code, file=sys.stderr)
    return code if isinstance(code, int) else 1


def _wait_as_python_would() -> None:
    """For threads, pools and processes. Idle workers end only through Python's own exit steps."""
    threading._shutdown()  # type: ignore[attr-defined]
    if processes := sys.modules.get("multiprocessing.util"):
        processes._exit_function()
