"""The ``pytest-energy`` command. Each subcommand is a module with `configure` and `execute`."""

import argparse
import io
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import EnergyError
from ..text import console
from . import (
    advise,
    bisect,
    calibrate,
    compare,
    doctor,
    github,
    join,
    log,
    merge,
    model,
    profile,
    report,
    run,
)

_COMMANDS = (
    doctor,
    calibrate,
    run,
    profile,
    compare,
    report,
    merge,
    bisect,
    github,
    log,
    join,
    model,
    advise,
)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="pytest-energy", description="Measure the joules and the memory that code takes."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(execute=module.execute)
        module.configure(command)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=console.ERRORS)
    options = parser.parse_args(arguments)
    try:
        return int(options.execute(options))
    except EnergyError as error:
        print(f"pytest-energy: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
