"""What the xdist controller and its workers tell each other."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass, replace
from pickle import dumps, loads
from typing import Any

import pytest

from ..probes.measured import Measured
from ..probes.verdicts import Verdicts
from ..sources.sharing import Ticket

_KEY = "pytest_energy"


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def is_controller(config: pytest.Config) -> bool:
    return (
        not is_worker(config) and config.getoption("dist", "no") != "no" and bool(config.option.tx)
    )


def has_local_workers(config: pytest.Config) -> bool:
    return any("popen" in spec and "via=" not in spec for spec in config.option.tx)


def is_local(node: Any) -> bool:
    return bool(node.gateway.spec.popen and not node.gateway.spec.via)


@dataclass(frozen=True)
class WorkerInput:
    """What a worker is given. A remote one has neither our files nor our sensors."""

    verdicts: Verdicts
    sensors: Ticket | None


@dataclass(eq=False)
class InputSender:
    """The controller's hook that gives each worker its input."""

    verdicts: Verdicts
    sensors: Callable[[], Ticket]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        given = WorkerInput(self.verdicts, self.sensors() if is_local(node) else None)
        if not (is_local(node) or self.verdicts.options.against):
            # It holds its own machine's figures against the baseline.
            given = WorkerInput(replace(self.verdicts, findings={}), None)
        node.workerinput[_KEY] = _as_text(given)


def _as_text(message: object) -> str:
    """Other plugins write reports out as JSON, so bytes would not do."""
    return b64encode(dumps(message)).decode()


def worker_input(config: pytest.Config) -> WorkerInput:
    given: WorkerInput = loads(b64decode(vars(config)["workerinput"][_KEY]))
    return given


def send_with(report: pytest.TestReport, measured: Measured) -> None:
    vars(report)[_KEY] = _as_text(measured)


def received_with(report: pytest.TestReport) -> Measured | None:
    return loads(b64decode(vars(report).pop(_KEY))) if _KEY in vars(report) else None
