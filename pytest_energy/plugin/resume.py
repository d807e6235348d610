"""``--energy-resume``: the hooks that go on after an interruption, if nothing has changed since."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from ..instruments.registry import declared_metrics
from ..probes.identity import id_of
from ..probes.options import parse_options
from ..refs.conditions import conditions_of, outputs_of, places_of
from ..results.inputs import Inputs
from ..results.journal import Entries, JournalWriter, read_journal
from ..results.machine import Machine, key_of
from ..results.record import Record
from ..text.units import counted
from ..workers.imports import Imports
from .distributed import is_worker

_DONE, _LOADED = "pytest_energy_resumed", "energy_loaded"


class Resume:
    """The plugin that notes finished tests in a journal, and skips those that it holds.

    Registering it fills `done`, the results by test, and `notes`, which are for the user.
    """

    def __init__(self, path: Path, machine: Machine) -> None:
        self._path, self.machine = path, machine
        self.done: dict[str, list[Record]] = {}
        self.notes: list[str] = []
        self._imports, self._loaded = Imports(), set[str]()

    def pytest_configure(self, config: pytest.Config) -> None:
        self._is_worker = is_worker(config)
        if self._is_worker:  # all of xdist's workers must collect the same tests
            self.done = {test: [] for test in vars(config)["workerinput"][_DONE]}
            return
        options, earlier = parse_options(config), read_journal(self._path, declared_metrics())
        conditions, outputs = (
            conditions_of(config, options, self.machine),
            outputs_of(config, options),
        )
        self._inputs = Inputs(places_of(config, options), outputs | earlier.outputs)
        if earlier.tests and (reason := self._why_outdated(earlier, conditions)):
            count = counted(len(earlier.tests), "test")
            self.notes.append(f"{count} in {self._path.name} will be measured again: {reason}")
        else:
            key = key_of(self.machine)
            self.done = {test: rs for test, rs in earlier.tests.items() if rs[0].machine == key}
        first: dict[str, Any] = {"outputs": sorted(outputs)}
        if not self.done:
            # A baseline that is also saved to is like a new file: only the run itself may write it.
            files = {f: stamp for f, stamp in self._inputs.files.items() if f != str(options.save)}
            first |= {"conditions": conditions, "files": files}
        self._journal = JournalWriter(self._path, first, goes_on=bool(self.done))
        config.add_cleanup(self._journal.close)

    def _why_outdated(self, earlier: Entries, conditions: dict[str, str]) -> str | None:
        if not earlier.conditions:
            return "it does not say which code they ran"
        other = [name for name, now in conditions.items() if earlier.conditions.get(name) != now]
        files = self._inputs.changes(earlier.files, earlier.loaded, earlier.ended)
        changed = next(iter(other or files), None)
        return f"{changed} changed" if changed else None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_DONE] = list(self.done)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        if finished := [item for item in items if id_of(item) in self.done]:
            items[:] = [item for item in items if id_of(item) not in self.done]
            config.hook.pytest_deselected(items=finished)

    # Before xdist sends the report, and before the collector has its test noted.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._is_worker:
            self._loaded.update(vars(report).pop(_LOADED, ()))
        elif report.when == "teardown":
            vars(report)[_LOADED] = list(self._imports.news().values())

    def note(self, records: Sequence[Record]) -> None:
        loaded, self._loaded = self._loaded.union(self._imports.news().values()), set()
        self._journal.add(records, self._inputs.stamp_loaded(loaded))

    def finish(self) -> None:
        self._journal.delete()
