"""``--energy-asv``: the hooks that have pytest collect an asv suite."""

import os
import sys
import tempfile
from collections.abc import Generator
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest

from ..adapters.asv.suite import SUFFIXES, Suite, find_config
from ..errors import EnergyError
from ..probes.names import ASV, WORKER

_OPTION, _NEEDED = "--energy-asv", ("asv_runner", "pympler", "json5")


def keep_paths_apart(arguments: list[str]) -> None:
    """The word after a bare ``--energy-asv`` is what to run, unless it names a config."""
    for index, word in enumerate(arguments[:-1]):
        if word == _OPTION and not arguments[index + 1].endswith(SUFFIXES):
            arguments[index] = f"{_OPTION}=auto"


def start(config: pytest.Config) -> None:
    # Without Pympler, asv_runner would pass over the `mem_` benchmarks in silence.
    if missing := [name for name in _NEEDED if not find_spec(name)]:
        raise pytest.UsageError(f"{_OPTION} needs {', '.join(missing)}: install pytest-energy[asv]")
    try:
        config.pluginmanager.register(Asv(config, _suite(config)), ASV)
    except EnergyError as error:
        raise pytest.UsageError(f"{_OPTION}: {error}") from None


def _suite(config: pytest.Config) -> Suite:
    if folder := config.option.energy_asv_folder:  # for a worker, whose ref may lack the config
        return Suite(Path(folder).resolve())
    here, given = config.invocation_params.dir, config.option.energy_asv
    if given != "auto":
        file = here / given
    elif config.inipath and (given := config.getini("energy_asv")):
        file = config.inipath.parent / given
    else:
        file = find_config([here, config.rootpath])
    file = find_config([file]) if file.is_dir() else file
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setenv("ASV", "true")
    patch.setenv("ASV_CONF_DIR", str(file.parent.resolve()))
    return Suite.of_config(file)


class Asv:
    """The plugin that collects the suite's folder in place of pytest and every other plugin."""

    def __init__(self, config: pytest.Config, suite: Suite) -> None:
        from ..adapters.asv.runner import Runner
        from ..adapters.asv.values import Returned
        from ..instruments.registry import register_instrument
        from . import asv_nodes

        self._config, self._suite, self._nodes = config, suite, asv_nodes
        self._worker: Any = config.pluginmanager.get_plugin(WORKER)
        self.arguments = [f"{_OPTION}=auto", f"{_OPTION}-folder={suite.folder}"]
        """Those that make a worker collect the same suite."""
        register_instrument(Returned)
        parent = self._worker.start.scratch if self._worker else None
        scratch = tempfile.TemporaryDirectory("", "asv-", parent, True)
        config.add_cleanup(scratch.cleanup)
        config.stash[asv_nodes.SUITE] = suite
        config.stash[asv_nodes.RUNNER] = Runner(Path(scratch.name))
        self._add_suite_to_arguments()

    def _add_suite_to_arguments(self) -> None:
        """Tests run only where they are named, and the whole suite unless a part of it is."""
        config, folder = self._config, self._suite.folder
        named = config.args if config.args_source == pytest.Config.ArgsSource.ARGS else []
        paths = [(config.invocation_params.dir / a.partition("::")[0]).resolve() for a in named]
        is_named = any(self._suite.holds(path) or folder.is_relative_to(path) for path in paths)
        config.args = named if is_named or not folder.exists() else [*named, str(folder)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Projects hide their suite from pytest, so only the options can leave a file out."""
        if not self._suite.holds(collection_path):
            return None
        if self._worker and self._worker.pytest_ignore_collect(collection_path):
            return True
        ignored = [*(self._config.option.ignore or ()), *(self._config.option.ignore_glob or ())]
        return any(fnmatch(str(collection_path), os.path.abspath(each)) for each in ignored)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collect_directory(self, path: Path, parent: pytest.Collector) -> pytest.Dir | None:
        """Not a `Package`, which would import the suite once more, in pytest's way."""
        return pytest.Dir.from_parent(parent, path=path) if self._suite.holds(path) else None

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        others = yield
        if not self._suite.holds(file_path):
            return others
        is_module = self._suite.module_name(file_path)
        return [self._nodes.AsvFile.from_parent(parent, path=file_path)] if is_module else []

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        has_any = any(isinstance(item, self._nodes.AsvBenchmark) for item in items)
        # A usage error, such as a wrong node id, is on its way out while this hook runs.
        if not (has_any or self._worker or session.testsfailed or sys.exc_info()[0]):
            raise pytest.UsageError(f"{_OPTION}: no benchmark was found in {self._suite.folder}")
        return (yield)
