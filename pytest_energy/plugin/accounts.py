"""The cost of the whole session: start-up and collection, fixtures, tests, and the rest."""

import sys
from collections.abc import Generator
from dataclasses import astuple
from functools import partial
from typing import Any

import pytest

from ..measuring.ledger import Cost, Ledger
from ..results.session import SessionCost
from ..runtime.system import time
from ..sources.sensors import Sensors
from . import distributed

START_UP, COMPARING = "start-up and collection", "comparing with the ref"
_FIXTURES, _TESTS, _REST = "fixtures", "tests", "pytest itself"
_OF_FIXTURE = "fixture "
_NAMED_FIXTURES = 10
_KEY = "pytest_energy_costs"


class Accounts:
    """The hooks that measure a session: one long window, split by a `Ledger` in each process."""

    def __init__(self, config: pytest.Config, sensors: Sensors) -> None:
        self._sensors, self._is_worker = sensors, distributed.is_worker(config)
        # Workers that run side by side share a sensor, so only CPU time tells them apart.
        self._by_cpu_time = (
            sensors.provenance == "estimated"
            or self._is_worker
            or distributed.is_controller(config)
        )
        # A program that calls pytest.main() has done other things before.
        is_pytest = self._is_worker or any(n in sys.argv[0] for n in ("pytest", "py.test"))
        self._cpu_seconds_before = time.process_time() if is_pytest else 0.0
        if not self._is_worker:
            if sensors.provenance != "estimated":
                sensors.hold()  # so that no wrap of a counter is missed
                config.add_cleanup(sensors.release)
            self._own_seconds_before = sensors.clock.own_seconds
            self._start = sensors.start(sensors.channels)
        self.ledger = Ledger(sensors, _REST, read_sensors=not self._by_cpu_time)
        self._of_workers: list[dict[str, tuple[float, float, float]]] = []
        self._collects = not distributed.is_controller(config)
        if self._collects:  # a controller's own account holds its workers' time too
            self.ledger.enter(START_UP)

    def pytest_collection_finish(self) -> None:
        self.ledger.leave(START_UP)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if getattr(fixturedef.func, "__name__", "") == "get_direct_param_fixture_func":
            return (yield)  # a parameter
        self.ledger.enter(name := _OF_FIXTURE + fixturedef.argname)
        try:
            return (yield)
        finally:
            self.ledger.leave(name)
            # Finalizers run last to first, so this comes just before the fixture's own teardown.
            fixturedef.addfinalizer(partial(self.ledger.enter, name))

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self.ledger.leave(_OF_FIXTURE + fixturedef.argname)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        __tracebackhide__ = True
        self.ledger.enter(_TESTS)
        try:
            return (yield)
        finally:
            self.ledger.leave(_TESTS)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_worker:
            self.ledger.costs[START_UP].cpu_seconds += self._cpu_seconds_before
            costs = {name: astuple(cost) for name, cost in self.ledger.costs.items()}
            vars(session.config)["workeroutput"][_KEY] = costs

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if distributed.is_local(node):
            self._of_workers.append(getattr(node, "workeroutput", {}).get(_KEY, {}))

    def conclude(self) -> SessionCost:
        sensors, before = self._sensors, self._cpu_seconds_before
        self.ledger.settle()
        now, used, states = sensors.end(sensors.channels)
        # No test is charged for the measuring, but the session did pay for it.
        end = now, used + sensors.clock.own_seconds - self._own_seconds_before, states
        seconds, cpu_seconds, domains = sensors.between(sensors.channels, self._start, end, [])
        joules = sensors.total({name: reading.joules for name, reading in domains.items()})
        if joules is None or not (seconds and cpu_seconds):
            return SessionCost(None, sensors.provenance, seconds + before, {}, {})
        parts = dict.fromkeys([START_UP, *{COMPARING} & self.ledger.costs.keys()], 0.0)
        parts |= {_FIXTURES: 0.0, _TESTS: 0.0}
        fixtures: dict[str, float] = {}
        for name, share in self._shares(Cost(seconds, cpu_seconds, joules)):
            if name.startswith(_OF_FIXTURE):
                fixture, name = name.removeprefix(_OF_FIXTURE), _FIXTURES
                fixtures[fixture] = fixtures.get(fixture, 0) + share
            parts[name] += share
        parts[_REST] = max(0.0, joules - sum(parts.values()))
        # Start-up keeps one CPU busy, so its CPU time is its length too.
        is_estimate = sensors.provenance == "estimated"
        early = joules * before / (cpu_seconds if is_estimate else seconds)
        parts[START_UP] += early
        hungriest = dict(sorted(fixtures.items(), key=lambda item: -item[1])[:_NAMED_FIXTURES])
        unread = 0.0 if is_estimate else before
        return SessionCost(
            joules + early, sensors.provenance, seconds + before, parts, hungriest, unread
        )

    def _shares(self, whole: Cost) -> list[tuple[str, float]]:
        costs = list(self.ledger.costs.items())
        # A slow sensor's joules cannot be told apart, and are shared out by time.
        slow_watts = max(0.0, whole.joules - sum(cost.joules for _, cost in costs)) / whole.seconds
        costs += [(n, Cost(*cost)) for worker in self._of_workers for n, cost in worker.items()]
        return [
            (name, whole.joules * cost.cpu_seconds / whole.cpu_seconds)
            if self._by_cpu_time
            else (name, cost.joules + slow_watts * cost.seconds)
            for name, cost in costs
            if name != _REST
        ]
