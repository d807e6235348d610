"""Measure any program, and pass its exit code on."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import EnergyError
from ..measuring.command import measure_command
from ..refs.history import current_commit
from ..results.file import Results
from ..results.machine import describe, key_of
from ..results.record import Record
from ..results.values import shorten
from ..sources.shared_state import this_process
from ..text.tables import printable
from .report import check_outputs, configure_outputs, write_outputs

_OPTION = re.compile(r"(--[a-z][a-z-]*)(=.*)?|(-[a-zA-Z])", re.DOTALL)
_HIDDEN = "***"


def name_of(command: Sequence[str]) -> str:
    """The program, its script and the names of its options. Any other word may be a secret."""
    words = [command[0]]
    for position, word in enumerate(command[1:]):
        if option := _OPTION.fullmatch(word):
            words.append(f"{option[1]}={_HIDDEN}" if option[2] else word)
        else:
            words.append(word if position == 0 and os.path.isfile(word) else _HIDDEN)
    return " ".join(words)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARGUMENT ...]"
    parser.add_argument("--source", action="append", help="as in measure(); repeatable")
    parser.add_argument("--idle", action="store_true", help="also report the energy above idle")
    parser.add_argument("--settle", action="store_true", help="wait for a coarse sensor's steps")
    parser.add_argument("--name", help="the result's id (default: the command without its values)")
    configure_outputs(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def execute(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise EnergyError("run needs a command, as in: pytest-energy run -- python train.py")
    check_outputs(options.output, [])
    sensors = this_process().pool.sensors(options.source)
    try:
        code, result = measure_command(
            command, sources=sensors, idle=options.idle, settle=options.settle
        )
    except OSError as error:
        print(f"pytest-energy: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    name = shorten(options.name or name_of(command))
    print(f"{printable(name)}: {result}", file=sys.stderr)  # standard output is the command's
    machine = describe(sensors, traced=False)
    record = Record(name, key_of(machine), result, outcome="failed" if code else "passed")
    if options.output:
        record = replace(record, commit=current_commit(Path.cwd(), Path.cwd()))
        write_outputs(Results({record.machine: machine}, (record,)), options)
    return code
