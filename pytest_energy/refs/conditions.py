"""What a pytest run's verdicts rest on, and what it writes, so that a later run may go on."""

import os
import shlex
import sys
from argparse import ArgumentParser
from pathlib import Path

import pytest

from ..errors import EnergyError
from ..probes.options import Options
from ..results.inputs import digest, files_in
from ..results.machine import Machine, key_of
from .history import accepted_since
from .ref import Ref, working_tree

# The options that choose tests, show or write results, or share them out. Any other may matter.
_HARMLESS_FLAGS = (
    "-q", "--quiet", "-v", "--verbose", "-x", "--exitfirst", "-s", "-l", "--showlocals", "--lf",
    "--last-failed", "--ff", "--failed-first", "--no-header", "--energy",
)  # fmt: skip
_HARMLESS_WITH_VALUE = (
    "-k", "-m", "--deselect", "--ignore", "--maxfail", "-r", "--tb", "--color", "--durations", "-n",
    "--numprocesses", "--dist", "--basetemp", "--junitxml", "--junit-xml", "--log-file",
    "--energy-report", "--energy-resume",
)  # fmt: skip
_OUTPUTS = ("basetemp", "xmlpath", "log_file", "htmlpath", "report_log", "json_report_file")


def conditions_of(config: pytest.Config, options: Options, machine: Machine) -> dict[str, str]:
    """Digests, since a command line may hold a secret. The keys are for a sentence."""
    installed = [
        (path, status.st_size, status.st_mtime_ns)
        for folder in sys.path
        for info in sorted(Path(folder).glob("*.dist-info"))
        for path, status in files_in(str(info / "METADATA"))
    ]
    conditions: dict[str, object] = {
        "the machine": key_of(machine),
        "Python or its search path": (sys.version, sys.flags.optimize, sys.path),
        "the installed packages": installed,
        "the options": _words_that_matter(config),
    }
    if options.against:
        work = working_tree(config.rootpath.resolve(), config.invocation_params.dir.resolve())
        ref = Ref.find(options.against, work)
        conditions["the ref"] = ref.commit
        conditions["the Energy-Accept trailers"] = sorted(accepted_since(ref))
    return {name: digest(value) for name, value in conditions.items()}


def _words_that_matter(config: pytest.Config) -> list[str]:
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(*_HARMLESS_FLAGS, action="count")
    parser.add_argument(*_HARMLESS_WITH_VALUE)
    parser.add_argument("-p", dest="plugins", action="append", default=[])
    words = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *config.invocation_params.args]
    known, rest = parser.parse_known_args(list(map(str, words)))
    plugins = [name for name in known.plugins if name != "xdist"]
    return [*plugins, *(word for word in rest if word not in config.args)]


def places_of(config: pytest.Config, options: Options) -> list[str]:
    """The project's folder or, if it has one, its repository's; then the files that are named."""
    root = config.rootpath.resolve()
    top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
    if top == top.parent:
        raise EnergyError(
            f"--energy-resume watches the project's files, which here are all of {top}: run pytest "
            "in a folder of its own, or give --rootdir"
        )
    return [str(path) for path in (top, root, config.inipath, options.baseline) if path]


def outputs_of(config: pytest.Config, options: Options) -> set[str]:
    """With the files that the shell redirects pytest's output to, where the system tells."""
    paths = [*options.reports, options.resume, "/dev/stdout", "/dev/stderr"]
    paths += [config.getoption(name, None) for name in _OUTPUTS] + [config.getini("log_file")]
    if options.save != options.baseline:
        paths.append(options.save)
    return {os.path.realpath(config.invocation_params.dir / path) for path in paths if path}
