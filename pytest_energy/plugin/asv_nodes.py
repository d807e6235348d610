"""An asv suite's files, classes and benchmarks, as pytest's nodes."""

import inspect
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import pytest

from ..adapters.asv.benchmark import Benchmark
from ..adapters.asv.ids import case_ids
from ..adapters.asv.runner import Runner
from ..adapters.asv.suite import Suite
from ..errors import EnergyError
from ..probes.names import MEASURER
from ..probes.parameters import PUBLIC
from ..probes.private import give_case, skip_in_place

SUITE, RUNNER = pytest.StashKey[Suite](), pytest.StashKey[Runner]()


class AsvFile(pytest.Module):
    """One module of the suite. The warnings that a project's tests forbid are allowed here."""

    def _getobj(self) -> ModuleType:
        __tracebackhide__ = True
        suite = self.config.stash[SUITE]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return suite.load(str(suite.module_name(self.path)))

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        __tracebackhide__ = True
        module = self.obj
        self.add_marker(pytest.mark.energy, append=False)
        self.add_marker(pytest.mark.filterwarnings("ignore"), append=False)
        for name, value in list(vars(module).items()):
            if inspect.isclass(value) and not inspect.isabstract(value) and name[0] != "_":
                yield AsvClass.from_parent(self, name=name)
        yield from _items(self, None)


class AsvClass(pytest.Class):
    """A class of the suite, which may turn out to have no benchmark."""

    def collect(self) -> Iterator[pytest.Item]:
        return _items(self, self.obj)


def _items(parent: AsvFile | AsvClass, owner: type | None) -> Iterator[pytest.Item]:
    for name, benchmark in Benchmark.all_in(parent.module, owner).items():
        cases = benchmark.cases()
        by_id = dict(zip(case_ids(cases), cases, strict=True))
        # xdist's workers must agree on the order, though the values may come from a set.
        for case_id in sorted(by_id) if hasattr(parent.config, "workerinput") else by_id:
            case = by_id[case_id]
            full_name = f"{name}[{case_id}]" if case else name
            item = AsvBenchmark.from_parent(parent, name=full_name, callobj=benchmark.function)
            item.adopt(benchmark, case_id, {key: value for key, (_, value) in case.items()})
            yield item


class AsvBenchmark(pytest.Function):
    """One case of a benchmark. It gets no fixture, not even the project's automatic ones."""

    def adopt(self, benchmark: Benchmark, case_id: str, params: dict[str, object]) -> None:
        self._benchmark, self._values = benchmark, tuple(params.values())
        self.originalname, self.fixturenames, self.stash[PUBLIC] = benchmark.place[2], [], True
        if params:
            give_case(self, case_id, params)

    def runtest(self) -> None:
        __tracebackhide__ = True
        measurer: Any = self.config.pluginmanager.get_plugin(MEASURER)
        probe = measurer and measurer.probe(self)
        try:
            self.config.stash[RUNNER].run(self._benchmark, self._values, probe)
        except EnergyError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        except pytest.skip.Exception as skip:
            if measurer:
                measurer.refuse_one_sided_skip(self, str(skip))
            skip_in_place(str(skip))
