"""The public interface as plain data, so that two versions of it can be compared."""

import contextlib
import inspect
import io
import pkgutil
import re
import subprocess
import sys

from pytest_energy.cli import main

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def find(path):
    """The object at a path such as ``pytest_energy.ops:Tally.cost``."""
    return pkgutil.resolve_name(path)


def _default(value):
    if value is inspect.Parameter.empty:
        return None
    return value.__name__ if inspect.isroutine(value) else repr(value)


def arguments(function):
    """Each argument as "name KIND" or "name KIND default"."""
    return [
        " ".join(filter(None, [name, each.kind.name, _default(each.default)]))
        for name, each in inspect.signature(function).parameters.items()
        if name != "self"
    ]


def members(cls):
    """Fields, properties and methods, inherited ones included."""
    fields = [name for base in cls.__mro__ for name in inspect.get_annotations(base)]
    return {*dir(cls), *fields}


def _help(*command):
    run = [sys.executable, "-m", *command, "--help"]
    return subprocess.run(run, capture_output=True, text=True, check=True).stdout


def _options(text):
    """Those that have a line of their own, not those that a description mentions."""
    heads = re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE)
    return sorted({name for head in heads for name in re.findall(r"(?<!\S)--?[a-z][-a-z]*", head)})


def command_options(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
    return _options(text.getvalue())


def pytest_options_and_ini_keys():
    text = _help("pytest", "-p", "energy")
    options = [option for option in _options(text) if "energy" in option]
    return options, sorted(re.findall(r"^  (energy\w* \(\w+\)):", text, re.MULTILINE))
