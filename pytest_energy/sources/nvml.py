"""NVIDIA GPUs, through NVML."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import pynvml

from ..errors import SourceError, SourceMissing
from ..warning import CodedWarning
from .protocol import Domain, Sample

T = TypeVar("T")

_STEP_SECONDS = 0.1
_POWER_POLL_SECONDS = 0.05
_INSTANT_POWER_FIELD = 186


def _ask(query: Callable[[], T]) -> T | None:
    """Cards, drivers and versions of the binding differ in what they answer, so just try."""
    try:
        return query()
    except (pynvml.NVMLError, AttributeError):
        return None


def _ask_each(query: Callable[[Any], T], handles: Sequence[Any]) -> list[T | None]:
    return [None if handle is None else _ask(partial(query, handle)) for handle in handles]


class Gpu:
    """One GPU: its energy counter or, where the card refuses that, its power."""

    name = "nvml"

    def __init__(self, index: int) -> None:
        self._domain = f"gpu:{index}"
        self._handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self.uuid = _ask(lambda: str(pynvml.nvmlDeviceGetUUID(self._handle)))
        self._has_counter = _ask(self._counter_joules) is not None
        self._has_instant_power = _ask(self._instant_watts) is not None
        if not self._has_counter and self.watts() is None:
            raise SourceError("it reports neither energy nor power; a watt meter can measure it")
        self.notes: list[CodedWarning] = []
        if _ask(lambda: pynvml.nvmlDeviceGetMigMode(self._handle)[0]):
            text = f"{self._domain} is split into MIG slices, and the figure is that of them all"
            self.notes.append(CodedWarning(text, "mig"))

    def _counter_joules(self) -> float:
        return float(pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)) / 1000

    def _instant_watts(self) -> float | None:
        (field,) = pynvml.nvmlDeviceGetFieldValues(self._handle, [_INSTANT_POWER_FIELD])
        return None if field.nvmlReturn else float(field.value.uiVal) / 1000

    def _watts(self) -> float | None:
        if self._has_instant_power:
            return self._instant_watts()
        # On most newer cards this is an average over a second.
        return float(pynvml.nvmlDeviceGetPowerUsage(self._handle)) / 1000

    def watts(self) -> float | None:
        return _ask(self._watts)

    def used_bytes(self) -> int | None:
        return _ask(lambda: int(pynvml.nvmlDeviceGetMemoryInfo(self._handle).used))

    def open(self) -> list[Domain]:
        model = _ask(lambda: str(pynvml.nvmlDeviceGetName(self._handle))) or "NVIDIA GPU"
        if self._has_counter:
            limit = _ask(lambda: pynvml.nvmlDeviceGetEnforcedPowerLimit(self._handle) / 1000)
            return [Domain(self._domain, "joules", _STEP_SECONDS, device=model, max_watts=limit)]
        return [Domain(self._domain, "watts", _POWER_POLL_SECONDS, device=model)]

    def read(self) -> list[Sample]:
        try:
            value = self._counter_joules() if self._has_counter else self._watts()
        except pynvml.NVMLError as error:
            raise SourceError(f"NVML says: {error}") from error
        return [Sample(self._domain, value)]

    def close(self) -> None:
        """NVML stays initialised: the program may be using it too."""


def _cuda_order(handles: Sequence[Any]) -> list[int]:
    """NVML's indices in the order in which CUDA numbers the GPUs."""
    indices = list(range(len(handles)))
    buses = _ask_each(lambda handle: pynvml.nvmlDeviceGetPciInfo(handle).busId, handles)
    if None not in buses:
        indices.sort(key=lambda index: str(buses[index]))
    models = set(_ask_each(pynvml.nvmlDeviceGetName, handles)) - {None}
    if len(models) > 1 and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        raise SourceError(
            "nvml: with GPUs of several models, CUDA's numbers need not be NVML's. Set "
            "CUDA_DEVICE_ORDER=PCI_BUS_ID, put UUIDs in CUDA_VISIBLE_DEVICES, or name the GPUs "
            "as nvidia-smi numbers them, as in nvml:0,1"
        )
    return indices


def _visible(count: int) -> list[int]:
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return list(range(count))
    handles = [_ask(partial(pynvml.nvmlDeviceGetHandleByIndex, index)) for index in range(count)]
    chosen: list[int] = []
    for entry in map(str.strip, setting.split(",")):
        matches = []
        if entry.startswith("MIG-"):
            raise SourceError(
                f"nvml: CUDA_VISIBLE_DEVICES names the MIG slice {entry}, and NVML has no energy "
                "for a slice. To measure a whole card with all its slices, name it, as in nvml:0"
            )
        if entry.isdecimal() and int(entry) < count:
            matches = [_cuda_order(handles)[int(entry)]]
        elif entry.startswith("GPU-"):
            uuids = [str(uuid) for uuid in _ask_each(pynvml.nvmlDeviceGetUUID, handles)]
            matches = [index for index, uuid in enumerate(uuids) if uuid.startswith(entry)]
        if len(matches) != 1 or matches[0] in chosen:
            break  # as in CUDA, an invalid entry ends the list
        chosen += matches
    if not chosen:
        raise SourceMissing(f"nvml: CUDA_VISIBLE_DEVICES={setting!r} leaves no GPU visible")
    return chosen


def _working(indices: Sequence[int], needs_all: bool) -> list[Gpu]:
    """One card that refuses us does not take the others with it, unless the user named it."""
    found, problems = [], []
    for index in indices:
        try:
            found.append(Gpu(index))
        except (pynvml.NVMLError, SourceError) as error:
            problems.append(f"gpu:{index} cannot be read: {error}")
    if problems and (needs_all or not found):
        raise SourceError(f"nvml: {'; '.join(problems)}")
    found[0].notes += [
        CodedWarning(f"{problem}. Its energy is not in the figure", "source-unusable")
        for problem in problems
    ]
    return found


def gpus(indices: str = "") -> list[Gpu]:
    """The GPUs with the given NVML indices, or else those that CUDA would see."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        # Any other failure means that a driver is installed but not working.
        absent = "not found" in str(error).lower() or "not loaded" in str(error).lower()
        raise (SourceMissing if absent else SourceError)(
            f"nvml: {error}. It needs an NVIDIA GPU and its driver: `nvidia-smi` must work, and "
            "a container needs `--gpus all`"
        ) from error
    try:
        count = pynvml.nvmlDeviceGetCount()
        if not count:
            raise SourceMissing("nvml: the driver has no GPU")
        if not indices:
            return _working(_visible(count), needs_all=False)
        entries = [entry.strip() for entry in indices.split(",")]
        if not all(entry.isdecimal() and int(entry) < count for entry in entries):
            raise SourceError(f"nvml:{indices}: this machine's GPUs are numbered 0 to {count - 1}")
        return _working(list(dict.fromkeys(map(int, entries))), needs_all=True)
    except pynvml.NVMLError as error:
        raise SourceError(f"nvml: {error}; check that `nvidia-smi` works") from error
