"""What makes figures comparable: the machine key."""

import hashlib
import json
import os
import platform
import re
import sys
import tracemalloc
from collections.abc import Iterable, Mapping
from typing import Any

from ..sources.processor import this_processor, usable_cpus
from ..sources.sensors import Sensors

Machine = Mapping[str, Any]

expected_tracers: set[str] = set()
"""Those that another plugin will start inside the measured code, where they cannot be seen yet."""


def is_traced() -> bool:
    """Whether coverage, a debugger, a profiler or tracemalloc is slowing the code down."""
    if expected_tracers or sys.gettrace() or sys.getprofile() or tracemalloc.is_tracing():
        return True
    if sys.version_info >= (3, 12):
        debugger_coverage_profiler = (0, 1, 2)
        return any(map(sys.monitoring.get_tool, debugger_coverage_profiler))
    return False


def describe(sensors: Sensors, traced: bool) -> dict[str, Any]:
    """What changes a figure, and nothing that merely drifts, such as the host name."""
    domains = [(channel, domain) for channel in sensors.channels for domain in channel.domains]
    threads = os.environ.get("OMP_NUM_THREADS", "")
    return {
        "cpu": this_processor().model,
        "gpus": sorted(d.device for _, d in domains if d.name.startswith("gpu")),
        "platform": f"{sys.platform}-{platform.machine()}",
        "python": "{} {}.{}".format(platform.python_implementation(), *sys.version_info[:2]),
        "threads": int(threads) if threads.isdecimal() else usable_cpus(),
        # Not the domain's index: which of several equal cards a job gets is chance.
        "sources": sorted(
            f"{channel.name} {d.name.partition(':')[0]} {d.device}".strip()
            for channel, d in domains
            if d.name in sensors.counted
        ),
        "traced": traced,
    }


def key_of(machine: Machine) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"\(.*?\)", "", str(machine["cpu"]).lower()))
    digest = hashlib.sha256(json.dumps(dict(machine), sort_keys=True).encode()).hexdigest()
    return "-".join([*words[:4], digest[:8]])


def nearest(machine: Machine, others: Iterable[Machine]) -> str:
    """How the most similar of the others differs from this machine."""
    gaps = [
        [f"{k} {other.get(k)} there, {v} here" for k, v in machine.items() if other.get(k) != v]
        for other in others
    ]
    return "; ".join(sorted(gaps, key=len)[0]) or "another key" if gaps else "it is empty"
