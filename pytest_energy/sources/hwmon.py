"""Linux's hardware monitors: AMD and Intel GPUs, Jetson's rails, Grace and ACPI power meters.

A device is known by its driver's name and its labels, since the numbers change from boot to boot.
"""

from collections.abc import Callable, Iterator
from functools import partial
from os.path import realpath
from typing import Any, NamedTuple

from ..errors import SourceError, SourceMissing
from ..logs.jetson import JETSON_TOTALS
from ..runtime.system import os, read_file, time
from ..warning import CodedWarning
from .kinds import kind_of, outermost
from .protocol import Domain, Sample
from .settings import Settings
from .sysfs import entries, exists, number_in, text_in

HWMON = "/sys/class/hwmon"
_KINDS = ("cpu", "gpu", "module", "system")
_POLL_SECONDS = 0.1
_HIGHEST_SERVER_WATTS = 25_000
"""Firmware reports an error as 2³² mW."""
_LOWEST_APU_WATTS = 0.5
"""Some Ryzens report a thousandth of their power, or none, and no running processor draws that."""
_LOOKS, _LOOK_SECONDS = 25, 0.01
_INTEGRATED_GRAPHICS = 2
"""From this format on, amdgpu's table of metrics is that of an APU."""


class _Found(NamedTuple):
    kind: str
    read: Callable[[], float | None]
    details: dict[str, Any]
    """Further arguments of its `Domain`."""
    files: str


def _millionths(path: str) -> float | None:
    value = number_in(path)
    return None if value is None else value / 1e6


def _card(folder: str, driver: str) -> dict[str, Any]:
    names = ("power1_cap_max", "power1_rated_max", "power2_rated_max", "power1_crit")
    limits = (_millionths(f"{folder}/{name}") for name in names)
    model = f"{driver} {text_in(f'{folder}/device/device')}".strip()
    return {"device": model, "max_watts": next(filter(None, limits), None)}


def _first_alive(files: list[str]) -> str:
    """The first file that reads above zero, or else that reads at all.

    A driver offers the same files for a family of cards, whether or not this one fills them.
    """
    return min(files, key=lambda file: ((value := number_in(file)) is None, not value))


def _first_counting(files: list[str]) -> str:
    """The first counter that moves, if there is a choice."""
    before = {file: value for file in files if (value := number_in(file))}
    moved: list[str] = []
    for _ in range(_LOOKS if len(before) > 1 else 0):
        time.sleep(_LOOK_SECONDS)
        moved = [file for file, value in before.items() if number_in(file) != value]
        if files[0] in moved:
            break
    return _first_alive(moved or files)


def _amd_gpu(folder: str) -> Iterator[_Found]:
    files = [f"{folder}/power1_{name}" for name in ("average", "input")]
    if not (files := list(filter(exists, files))):
        return  # the second die of an MI250, which the first reports for
    file = _first_alive(files)
    try:
        is_apu = read_file(f"{folder}/device/gpu_metrics")[2] >= _INTEGRATED_GRAPHICS
    except (OSError, IndexError):
        is_apu = text_in(f"{folder}/in1_label") == "vddnb"  # only an APU has a north bridge

    def watts() -> float | None:
        # Reading would wake a sleeping card, or fail.
        asleep = text_in(f"{folder}/device/power/runtime_status") == "suspended"
        return 0.0 if asleep and not is_apu else _millionths(file)

    details = {**_card(folder, "amdgpu"), "may_rest": not is_apu}
    yield _Found("apu" if is_apu else "gpu", watts, details, file)


def _intel_gpu(folder: str) -> Iterator[_Found]:
    """The first counter is the card's, and the second that of its chip alone.

    On an Arc B580 the first stays at 0.
    """
    if files := list(filter(exists, (f"{folder}/energy{number}_input" for number in (1, 2)))):
        file = _first_counting(files)
        details = {**_card(folder, text_in(f"{folder}/name")), "unit": "joules"}
        if file != files[0]:  # so that it is never compared with a whole card
            details["device"] += ", chip alone"
        yield _Found("gpu", partial(_millionths, file), details, file)


def _acpi_meter(folder: str) -> Iterator[_Found]:
    """Grace names each of its meters. Any other is taken to be that of the whole server."""
    if not exists(file := f"{folder}/power1_average"):
        return
    label = text_in(f"{folder}/power1_oem_info")
    kind = {"Module": "module", "Grace": "cpu"}.get(label.split(" ")[0])
    if kind is None and " Power Socket " in label:
        return  # a part of Grace
    seconds = (number_in(f"{folder}/power1_average_interval") or 1000) / 1000
    details = {"resolution_seconds": seconds, "max_watts": _HIGHEST_SERVER_WATTS}
    yield _Found(kind or "system", partial(_millionths, file), details, file)


def _jetson(folders: list[str]) -> Iterator[_Found]:
    """A module's rails may be spread over two chips. Channels above 3 are shunts and sums."""
    rails = {text_in(f"{f}/in{n}_label"): (f, n) for f in folders for n in (1, 2, 3)}
    if not (total := next((each for each in JETSON_TOTALS if set(each) <= rails.keys()), None)):
        return

    def watts() -> float | None:
        microwatts = 0.0
        for folder, n in map(rails.__getitem__, total):
            volts, amps = (number_in(f"{folder}/{name}{n}_input") for name in ("in", "curr"))
            if volts is None or amps is None:
                return None
            microwatts += volts * amps  # both are in thousandths
        return microwatts / 1e6

    seconds = max((number_in(f"{folder}/update_interval") or 0) / 1000 for folder in folders)
    details = {"device": "Jetson", "resolution_seconds": max(seconds, _POLL_SECONDS / 2)}
    yield _Found("module", watts, {**details, "max_watts": 150}, f"{folders[0]}/curr*_input")


_DRIVERS = {"amdgpu": _amd_gpu, "i915": _intel_gpu, "xe": _intel_gpu, "power_meter": _acpi_meter}


def _find(root: str) -> list[_Found]:
    found, jetson = list[_Found](), []
    for entry in sorted(entries(root), key=lambda each: realpath(f"{each}/device")):
        # Older drivers keep their files in the device's folder.
        folder = entry if exists(f"{entry}/power1_average") else f"{entry}/device"
        driver = text_in(f"{entry}/name") or text_in(f"{entry}/device/name")
        if driver == "ina3221":
            jetson.append(entry)
        elif driver in _DRIVERS:
            found += _DRIVERS[driver](folder if driver == "power_meter" else entry)
    return [*found, *_jetson(jetson)]


class Monitor:
    """One domain of one device."""

    name = "hwmon"

    def __init__(self, name: str, found: _Found) -> None:
        self._found, self.notes = found, list[CodedWarning]()
        usual: dict[str, Any] = {"unit": "watts", "resolution_seconds": _POLL_SECONDS}
        # It is asked once an update. More often, a mean over minutes would pass for a fresh value.
        self.domain = Domain(name, **usual | found.details)

    def open(self) -> list[Domain]:
        return [self.domain]

    def read(self) -> list[Sample]:
        return [Sample(self.domain.name, self._found.read())]

    def close(self) -> None:
        """Its files are open only while they are read."""


def _kinds(text: str) -> list[str]:
    if not set(kinds := text.split(",")) <= set(_KINDS):
        raise ValueError(f"the kinds are {', '.join(_KINDS)}")
    return [*kinds, "apu"] if "cpu" in kinds else kinds


def _problem(found: _Found) -> str:
    """Why the device is of no use. Empty if it is."""
    if (value := found.read()) is None:
        refused = exists(found.files) and not os.access(found.files, os.R_OK)
        return f"{found.files} {'needs root' if refused else 'cannot be read'}"
    if not value and found.details.get("unit") == "joules":
        return f"{found.files} has counted nothing since its driver was loaded"
    if found.kind == "apu" and value < _LOWEST_APU_WATTS:
        return f"{found.files} reads {value:g} W, which is too little for a processor"
    return ""


def devices(target: str = "") -> list[Monitor]:
    """The devices in the folder that the target names, or in the system's."""
    settings = Settings("hwmon", target, ("only",))
    root, wanted = settings.place or HWMON, settings.get("only", _kinds, [*_KINDS, "apu"])
    monitors: list[Monitor] = []
    problems = []
    for found in (each for each in _find(root) if each.kind in wanted):
        if problem := _problem(found):
            problems.append(problem)
            continue
        number = sum(kind_of(each.domain.name) == found.kind for each in monitors)
        # NVML and RAPL number their own.
        name = f"{found.kind}:{'hwmon' if found.kind in ('cpu', 'gpu') else ''}{number}"
        monitors.append(Monitor(name, found))
    if not monitors:
        if problems:
            raise SourceError(f"hwmon: {'; '.join(problems)}")
        raise SourceMissing(
            f"hwmon: {root} has no AMD or Intel GPU, Jetson module or ACPI power meter"
        )
    # A server may have a meter for the whole and others for its supplies, with no word of which.
    if len(systems := [m for m in monitors if kind_of(m.domain.name) == "system"]) > 1:
        raise SourceError(
            f"hwmon: {len(systems)} ACPI power meters may overlap. Leave them out with "
            "?only=cpu,gpu,module, or name a folder that links to one of them"
        )
    counted = outermost(each.domain.name for each in monitors)
    next(each for each in monitors if each.domain.name in counted).notes += [
        CodedWarning(f"hwmon: {problem}, so that device is not in the figure", "source-unusable")
        for problem in problems
    ]
    return monitors
