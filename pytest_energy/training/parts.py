"""`Part`: what one rank tells the others, so that the job's figures can be put together."""

import os
import socket
from dataclasses import dataclass
from typing import Any

from ..instruments.accelerators import torch_cuda
from ..runtime.system import read_file
from ..sources.channel import Channel
from ..sources.estimate import Estimate
from ..sources.protocol import Domain
from ..sources.sensors import Sensors
from .coverage import Coverage
from .recording import Recording

_ON_THE_NETWORK = ("shelly", "tasmota")


@dataclass(frozen=True)
class Sensor:
    """One domain, as a rank sees it."""

    domain: Domain
    identity: tuple[str, ...]
    """Equal in all the ranks that see the same device."""
    cpu_watts: float | None
    """For an estimate: what it charges for the rank's own CPU time, which nobody shares."""
    is_own: bool
    """Whether it is a GPU that the rank works on."""


@dataclass(frozen=True)
class Place:
    """Where a process runs, and what it sees from there."""

    host: str
    node: str
    """torchrun's or Lightning's number for the machine. Cloned machines may share a host name."""
    lineage: tuple[int, ...]
    """Its process id, and then those of its ancestors."""
    sensors: tuple[Sensor, ...]


@dataclass(frozen=True)
class Part:
    """A rank's figures, which still hold all that its sensors saw of other ranks."""

    figures: Recording
    place: Place
    coverage: dict[str | None, dict[str, Coverage]]
    """By the windows' name, or None for all of them, and then by axis."""


def place_of(sensors: Sensors) -> Place:
    import psutil

    host = socket.gethostname()
    node = os.environ.get("GROUP_RANK") or os.environ.get("NODE_RANK") or "0"
    own = _own_gpus(sensors)
    seen = (
        Sensor(
            domain,
            (*_reach(channel, host, node), channel.address or channel.name, domain.name),
            channel.terms.cpu_watts if isinstance(channel, Estimate) else None,
            channel in own,
        )
        for channel in sensors.channels
        for domain in channel.domains
    )
    lineage = os.getpid(), *(each.pid for each in psutil.Process().parents())
    return Place(host, node, lineage, tuple(seen))


def _reach(channel: Channel[Any], host: str, node: str) -> tuple[str, ...]:
    """Among which processes the channel's address means one and the same device."""
    scheme = channel.address.partition(":")[0]
    if scheme in _ON_THE_NETWORK:
        return ()
    if scheme == "rapl":  # containers have host names of their own, and share the processor
        try:
            return (read_file("/proc/sys/kernel/random/boot_id").decode(),)
        except OSError:
            pass
    return host, node


def _own_gpus(sensors: Sensors) -> list[Channel[Any]]:
    """Those on which torch holds memory or, without CUDA, the one that LOCAL_RANK stands for."""
    gpus = [c for c in sensors.channels if all(d.name.startswith("gpu:") for d in c.domains)]
    if cuda := torch_cuda():
        busy = [index for index in range(cuda.device_count()) if cuda.memory_reserved(index)]
        uuids = {f"GPU-{cuda.get_device_properties(index).uuid}" for index in busy}
        if found := [gpu for gpu in gpus if getattr(gpu.source, "uuid", None) in uuids]:
            return found
    local = os.environ.get("LOCAL_RANK", "")
    return [gpus[int(local) % len(gpus)]] if gpus and local.isdecimal() else []
