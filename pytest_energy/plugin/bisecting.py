"""pytest under ``pytest-energy bisect``: it collects today's tests, for the search."""

from collections.abc import Generator

import pytest

from ..errors import EnergyError
from ..probes.identity import gated_tests
from ..probes.names import BISECT
from ..probes.options import Options
from ..refs.culprit import Found, Search
from ..refs.git import answer
from ..refs.job import Job
from ..refs.ref import Ref, how_to_fetch, is_shallow, working_tree
from ..text.tables import printable
from ..workers.invocation import Invocation
from ..workers.scratch import Scratch
from ..workers.serving import disarm

_NO_TEST = (
    "these arguments select no gated test; tests that use the `benchmark` fixture need "
    "--energy-benchmarks, and an asv suite --energy-asv"
)


class Bisecting:
    """The plugin that runs the search in place of the tests."""

    __name__ = BISECT

    def __init__(self, good: str, bad: str) -> None:
        self._names = good, bad
        self.found: Found | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        disarm(config)
        self._is_verbose, config.option.verbose = config.option.verbose > 0, -2
        return (yield)

    def attach(self, config: pytest.Config, options: Options, invocation: Invocation) -> None:
        """Called in place of the plugin's usual start."""
        work = working_tree(invocation.rootdir, invocation.folder)
        self._good, self._bad = good, bad = [Ref.find(name, work) for name in self._names]
        if good.commit == bad.commit:
            raise EnergyError(f"{good.name} and {bad.name} are the same commit")
        if answer(work, "merge-base", "--is-ancestor", good.commit, bad.commit) is None:
            advice = how_to_fetch(work) if is_shallow(work) else "the good commit comes first"
            raise EnergyError(f"{good.name} is no ancestor of {bad.name}: {advice}")
        self._config, self._options, self._invocation = config, options, invocation

    def _say(self, text: str) -> None:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write_line(printable(text))
            terminal.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise session.Interrupted("the working tree's tests cannot be collected")
        if not (tests := gated_tests(session.items, self._options)):
            raise pytest.UsageError(_NO_TEST)

        def detail(text: str) -> None:
            if self._is_verbose or (len(tests) > 10 and not search.suspects):
                self._say(f"  {text}")

        try:
            with Scratch() as scratch:
                job = Job(self._options, self._invocation, scratch, detail, tests)
                search: Search = Search(job, self._say)
                self.found = search.between(self._good, self._bad)
        except (EnergyError, OSError) as error:
            raise pytest.UsageError(str(error)) from None
        return True
