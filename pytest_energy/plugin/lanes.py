"""``--energy-against`` under xdist: before any test runs, its workers share the comparing out.

A *lane* is a worker that takes a share. The controller talks to each over a channel of xdist's own
gateway, so a remote worker is no different from a local one.
"""

import contextlib
import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pickle import dumps, loads
from queue import Empty, SimpleQueue
from typing import Any

import pytest

from ..errors import EnergyError
from ..gate.finding import Finding
from ..measuring.ledger import Ledger
from ..probes.identity import Tests, gated_tests
from ..probes.verdicts import Verdicts
from ..refs.ref import Ref, working_tree
from ..results.changed import ChangedFunction, combined
from ..sources.processor import usable_cpus
from ..sources.sensors import Sensors
from ..workers.invocation import Invocation
from .comparing import Comparing, Gatherer

_KEY = "pytest_energy_lane"
_LOOK_SECONDS = 0.2


@dataclass(frozen=True)
class Offer:
    """What a worker can do, once it has collected."""

    host: str
    pairs_at_once: int
    """On its machine."""
    tests: Sequence[str]
    lack: str | None
    """Why it can run no pairs."""


@dataclass(frozen=True)
class Share:
    """The order to compare every `count`-th test, from the `index`-th on."""

    index: int
    count: int
    core: int | None
    """None if it has its machine to itself. Otherwise it leaves the tests that need that."""


@dataclass(frozen=True)
class Found:
    """A lane's findings so far, with a line of `progress` unless it has finished its order."""

    findings: Mapping[str, Finding]
    progress: str | None = None
    changed: Sequence[ChangedFunction] | None = None
    notes: Sequence[str] = field(default_factory=list)
    error: str | None = None


def shares_for(offers: Mapping[str, Offer]) -> dict[str, Share]:
    """By the worker's name, for as many on each machine as can run pairs there at once."""
    hosts: dict[str, list[str]] = {}
    for name, offer in sorted(offers.items()):
        most = min(other.pairs_at_once for other in offers.values() if other.host == offer.host)
        if not offer.lack and len(lanes := hosts.setdefault(offer.host, [])) < most:
            lanes.append(name)
    cores = {
        n: i if len(lanes) > 1 else None for lanes in hosts.values() for i, n in enumerate(lanes)
    }
    return {name: Share(index, len(cores), cores[name]) for index, name in enumerate(cores)}


class Conducting(Comparing):
    """The controller's hooks. It hands out the shares, and gives every worker all the findings."""

    def __init__(self, config: pytest.Config, gatherer: Gatherer, ledger: Ledger) -> None:
        super().__init__(config, gatherer, ledger)
        self._workers: dict[str, tuple[Any, Any]] = {}
        """By name: xdist's node, and our channel to it."""
        self._inbox: SimpleQueue[tuple[str, bytes]] = SimpleQueue()
        self._has_begun = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        """The comparing waits until the workers have collected."""

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._has_begun:  # it replaces one that crashed, and its input has the findings
            return
        name, channel, ref = node.gateway.id, node.gateway.newchannel(), self._gatherer.ref
        channel.setcallback(lambda message: self._inbox.put((name, message)))
        assert ref
        self._workers[name], node.workerinput[_KEY] = (node, channel), (channel, ref.commit)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        self._has_begun = True
        try:
            with self._accounted():
                self._conduct(dict(self._answers(list(self._workers))))
            for name in self._workers:
                self._send(name, Found(self._gatherer.verdicts.findings))
        finally:
            for _, channel in self._workers.values():
                channel.close()

    def _conduct(self, offers: Mapping[str, Offer]) -> None:
        gatherer = self._gatherer
        if not (tests := next((each.tests for each in offers.values() if each.tests), None)):
            return
        for name, offer in offers.items():
            gatherer.notes += [f"{name} ran no pairs: {offer.lack}"] if offer.lack else []
        if not (shares := shares_for(offers)):
            gatherer.gather(None, self._say)
            return
        gatherer.verdicts.findings |= {test: Finding() for test in tests}
        if len(shares) < sum(not offer.lack for offer in offers.values()):
            gatherer.notes.append(
                f"{len(shares)} of {len(offers)} workers ran pairs: each needs a core of its own, "
                "and a sensor sees its whole machine"
            )
        self._run(shares)
        for name, share in shares.items():
            if share.core is not None:
                self._run({name: replace(share, core=None)})

    def _run(self, shares: Mapping[str, Share]) -> None:
        gatherer, verdicts = self._gatherer, self._gatherer.verdicts
        for name, share in shares.items():
            self._send(name, share)
        for name, found in self._answers(waiting := list(shares)):
            verdicts.findings |= found.findings
            gatherer.notes += found.notes
            if found.error:
                raise EnergyError(found.error)
            if found.changed is not None:
                verdicts.changed = combined([*found.changed, *(verdicts.changed or ())])
            if found.progress:
                self._say(f"{name}: {found.progress}" if len(self._workers) > 1 else found.progress)
        if waiting:
            raise EnergyError(f"the xdist worker {waiting[0]} died while it was comparing")

    def _send(self, name: str, message: Share | Found) -> None:
        with contextlib.suppress(OSError):  # xdist will tell that it has gone
            self._workers[name][1].send(dumps(message))

    def _answers(self, names: list[str]) -> Iterator[tuple[str, Any]]:
        """Until each has given more than progress, or has gone. Only those stay in `names`."""
        while names:
            is_any_alive = not all(self._workers[name][0].shutting_down for name in names)
            try:
                name, data = self._inbox.get(timeout=_LOOK_SECONDS)
            except Empty:
                if is_any_alive:
                    continue
                return
            yield name, (answer := loads(data))
            if not (isinstance(answer, Found) and answer.progress):
                names.remove(name)


def is_lane(config: pytest.Config) -> bool:
    return _KEY in vars(config)["workerinput"]


class Lane:
    """A worker's hook. It compares what it is told to, and waits for the others' findings."""

    def __init__(
        self, config: pytest.Config, verdicts: Verdicts, invocation: Invocation, sensors: Sensors
    ) -> None:
        self._channel, commit = vars(config)["workerinput"].pop(_KEY)
        self._verdicts, self._sent = verdicts, set[str]()
        self._pairs_at_once = usable_cpus() if sensors.provenance == "estimated" else 1
        ref, self._lack = None, None
        try:
            found = Ref.find(commit, working_tree(invocation.rootdir, invocation.folder))
            ref = replace(found, name=verdicts.options.against or commit)
        except EnergyError:
            self._lack = f"it has no git checkout with the commit {commit[:10]}"
        self._gatherer = Gatherer(verdicts, invocation, ref)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        tests = gated_tests(session.items, self._verdicts.options)
        ids = [test.id for test in tests.values()]
        with contextlib.suppress(EOFError, OSError):  # the controller has given up
            self._channel.send(dumps(Offer(platform.node(), self._pairs_at_once, ids, self._lack)))
            while isinstance(order := loads(self._channel.receive()), Share):
                self._follow(order, dict(list(tests.items())[order.index :: order.count]))
            self._verdicts.findings |= order.findings

    def _follow(self, share: Share, tests: Tests) -> None:
        verdicts, gatherer, error, chosen = self._verdicts, self._gatherer, None, {}
        for key, test in tests.items():
            tried = verdicts.findings.setdefault(test.id, Finding(test.rules))
            if share.core is None and tried.may_have_clashed and not tried.lacking:
                verdicts.findings[test.id], chosen[key] = Finding(test.rules), test
            elif not tried.is_whole and (share.core is None or not test.exclusive):
                chosen[key] = test
        try:
            if chosen:
                gatherer.gather(chosen, self._say, share.count, share.core)
        except (EnergyError, OSError) as failure:
            error = str(failure)
        findings = {test.id: verdicts.findings[test.id] for test in chosen.values()}
        self._channel.send(dumps(Found(findings, None, verdicts.changed, gatherer.notes, error)))

    def _say(self, text: str) -> None:
        """With what is settled, so that a run that is cut short keeps it."""
        findings = self._verdicts.findings.items()
        settled = {
            test: each for test, each in findings if each.is_whole and test not in self._sent
        }
        self._sent.update(settled)
        self._channel.send(dumps(Found(settled, text)))
