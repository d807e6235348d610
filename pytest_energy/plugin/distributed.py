"""What the xdist controller and its workers tell each other."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pytest

from ..gate.stored import Baseline
from ..results.file import parse_results
from ..results.machine import Machine
from ..results.record import Record, check_from_dict
from ..sides.duel import Finding
from ..sides.process import Invocation

_KEY = "pytest_energy"


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def is_controller(config: pytest.Config) -> bool:
    return (
        not is_worker(config) and config.getoption("dist", "no") != "no" and bool(config.option.tx)
    )


def has_local_workers(config: pytest.Config) -> bool:
    return any("popen" in spec and "via=" not in spec for spec in config.option.tx)


class Briefer:
    """On the controller. A remote worker has neither our files nor our sensors."""

    def __init__(
        self,
        baseline: Baseline | None,
        findings: Mapping[str, Finding] | None,
        invocation: Callable[[], Invocation],
    ) -> None:
        self._baseline = baseline and baseline.results.to_json()
        self._findings = findings
        self._invocation = invocation

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        local = node.gateway.spec.popen and not node.gateway.spec.via
        node.workerinput[_KEY] = json.dumps({
            "baseline": self._baseline,
            "findings": self._findings and {k: asdict(v) for k, v in self._findings.items()},
            "sensors": self._invocation().sensors if local else None,
        })  # fmt: skip


@dataclass(frozen=True)
class Briefing:
    baseline: Baseline | None
    findings: Mapping[str, Finding] | None
    sensors: Mapping[str, Any] | None
    run: str


def briefing(config: pytest.Config) -> Briefing:
    given = config.workerinput  # type: ignore[attr-defined]
    data = json.loads(given[_KEY])
    stored, findings = data["baseline"], data["findings"]
    return Briefing(
        stored and Baseline(parse_results(json.loads(stored), Path("baseline"))),
        findings and {test: _finding(**fields) for test, fields in findings.items()},
        data["sensors"],
        given["testrunuid"],
    )


def _finding(checks: dict[str, Any], otherwise: dict[str, Any], source_changed: bool) -> Finding:
    by_name = {
        name: {metric: check_from_dict(check) for metric, check in found.items()}
        for name, found in checks.items()
    }
    return Finding(by_name, check_from_dict(otherwise), source_changed)


def send_with_report(
    report: pytest.TestReport, records: Iterable[Record], machine: Machine
) -> None:
    vars(report)[_KEY] = json.dumps([[record.to_dict() for record in records], machine])


def received_with(report: pytest.TestReport) -> tuple[list[Record], Machine] | None:
    if _KEY not in vars(report):
        return None
    records, machine = json.loads(vars(report).pop(_KEY))
    return [Record.from_dict(record) for record in records], machine
