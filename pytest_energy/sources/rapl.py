"""Intel's and AMD's RAPL counters, through Linux powercap."""

import contextlib
from collections.abc import Sequence
from os.path import realpath
from shlex import join

from ..errors import SourceError, SourceMissing
from ..runtime.system import math, os, read_at, read_file, time
from .mirrors import is_mirror
from .odometer import advance
from .protocol import Domain

POWERCAP = "/sys/class/powercap"
_UPDATE_SECONDS = 0.001
_STUCK_STEPS, _STUCK_JOULES = 4, 10.0
"""A die is stuck if it has not moved while the others made this many steps, of this much in all."""


class _Zone:
    """One `energy_uj` file, kept open."""

    def __init__(self, folder: str) -> None:
        self._path = f"{folder}/energy_uj"
        self._file = os.open(self._path, os.O_RDONLY)
        self.wrap_joules: float | None
        try:
            self.wrap_joules = int(read_file(f"{folder}/max_energy_range_uj")) / 1e6
        except (OSError, ValueError):
            self.wrap_joules = None

    def joules(self) -> float | None:
        try:
            return int(read_at(self._file, 32, 0)) / 1e6
        except (OSError, ValueError):
            return None

    def reopen_if_replaced(self) -> None:
        with contextlib.suppress(OSError):
            if not os.fstat(self._file).st_nlink:
                stale, self._file = self._file, os.open(self._path, os.O_RDONLY)
                os.close(stale)

    def close(self) -> None:
        os.close(self._file)


class _Dies:
    """The zones of a package with several dies, as one counter."""

    wrap_joules = None

    def __init__(self, zones: Sequence[_Zone]) -> None:
        self._zones = zones
        self._last: list[float] = []
        self._joules = 1.0
        self._missed: dict[int, tuple[int, float]] = {}
        """For each die that stands still, the others' steps and joules since."""

    def joules(self) -> float | None:
        values = [v for zone in (*self._zones, self._zones[0]) if (v := zone.joules()) is not None]
        if len(values) <= len(self._zones):
            return None
        first, again = values[0], values.pop()
        moves: dict[int, float] = {}
        for index, before in enumerate(self._last):
            value = values[index]
            if index and is_mirror(value, first, again):
                continue
            moved = advance(before, value, self._zones[index].wrap_joules)
            if moved is None:
                self._last, self._joules = values, self._joules - 1  # going down marks the break
                return self._joules
            moves[index] = moved
        # With a stuck die the sum stands still too, so that a part never passes for the whole.
        if any(moves.values()) and not self._has_a_stuck_die(moves):
            self._joules += sum(moves.values())
        self._last = values
        return self._joules

    def _has_a_stuck_die(self, moves: dict[int, float]) -> bool:
        earlier, self._missed = self._missed, {}
        for index in (index for index, moved in moves.items() if not moved):
            steps, joules = earlier.get(index, (0, 0.0))
            self._missed[index] = steps + 1, joules + sum(moves.values())
        return any(
            steps >= _STUCK_STEPS and joules > _STUCK_JOULES
            for steps, joules in self._missed.values()
        )


def _zone_folders(parent: str, depth: int = 3) -> dict[str, str]:
    """Paths by folder name, such as ``intel-rapl:0:1``, in the flat layout or the nested one."""
    found: dict[str, str] = {}
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        for entry in os.listdir(parent) if depth else ():
            if "rapl" in entry:
                found |= _zone_folders(f"{parent}/{entry}", depth - 1)
                # A copy of the folder on Windows can have no colons.
                key = entry.replace("_", ":")
                if ":" in key and os.access(f"{parent}/{entry}/name", os.F_OK):
                    found[key] = f"{parent}/{entry}"
    return found


def _find_zones(root: str) -> dict[str, list[str]]:
    """Zone folders by domain. A zone is known by its name file, never by its index."""
    folders = _zone_folders(root)
    names = {key: read_file(f"{path}/name").decode().strip() for key, path in folders.items()}
    found: dict[str, dict[str, str]] = {}
    # The mmio interface repeats zones of the main one, so it comes last and only fills gaps.
    for key in sorted(names, key=lambda key: ("mmio" in key, key)):
        name, parent = names[key], names.get(key.rpartition(":")[0], "")
        if name.startswith("package-"):  # package-0, or package-0-die-1
            domain = f"cpu:{name.split('-')[1]}"
        elif name.startswith("psys"):
            domain = "platform"
        else:
            domain = f"{name}:{parent.split('-')[1] if parent.startswith('package-') else 0}"
        found.setdefault(domain, {}).setdefault(f"{parent}/{name}", folders[key])
    return {domain: list(zones.values()) for domain, zones in found.items()}


class Rapl:
    """The energy counters of the processor's packages and memory, from Linux's powercap folder."""

    name = "rapl"

    def __init__(self, folder: str = "") -> None:
        self._root = folder or POWERCAP
        self._counters: dict[str, _Zone | _Dies] = {}
        self._zones: list[_Zone] = []
        # A hypervisor's copy of the counters is made of plain files, which can be replaced.
        self._check_files_at = math.inf if realpath(self._root).startswith("/sys/") else 0.0

    def open(self) -> list[Domain]:
        found: dict[str, list[str]] = {}
        try:
            found = _find_zones(self._root)
            for name, folders in found.items():
                self._zones.extend(map(_Zone, folders))
                zones = self._zones[-len(folders) :]
                self._counters[name] = zones[0] if len(zones) == 1 else _Dies(zones)
        except PermissionError as error:
            self.close()
            # By name, since the layouts differ. In a container, /sys can be changed only outside.
            files = sorted(f"{folder}/energy_uj" for each in found.values() for folder in each)
            raise SourceError(
                f"rapl: {error.filename} is not readable by this user. Until the next boot, "
                f"`sudo chmod a+r {join(files or [error.filename])}` fixes that; for a "
                "container, run it on the host, on the folder that is mounted"
            ) from error
        except OSError as error:
            self.close()
            raise SourceError(f"rapl: {error}") from error
        if not found:
            raise SourceMissing(
                f"rapl: no zones in {self._root}. Virtual machines, WSL2, macOS and Windows have "
                "none; on bare Linux try `sudo modprobe intel_rapl_msr`, and in a container mount "
                "/sys/devices/virtual/powercap and name it as rapl:DIR"
            )
        has_package = any(name.startswith("cpu:") for name in found)
        counted = ("platform",) if "platform" in found and not has_package else ("cpu:", "dram:")
        return [
            Domain(name, "joules", _UPDATE_SECONDS, counter.wrap_joules, name.startswith(counted))
            for name, counter in self._counters.items()
        ]

    def read(self) -> list[tuple[str, float | None, None]]:
        if (now := time.perf_counter()) > self._check_files_at:
            self._check_files_at = now + _UPDATE_SECONDS / 10
            for zone in self._zones:
                zone.reopen_if_replaced()
        # Plain tuples: making a `Sample` takes about as long as reading the file.
        return [(name, counter.joules(), None) for name, counter in self._counters.items()]

    def close(self) -> None:
        self._counters.clear()
        while self._zones:
            self._zones.pop().close()
