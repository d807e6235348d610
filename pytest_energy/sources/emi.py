"""RAPL on Windows, through the Energy Meter Interface. It needs no administrator and no driver."""

import re
import struct
import sys
from typing import NamedTuple, Protocol

from ..errors import SourceError, SourceMissing
from .channel import COARSE_SECONDS
from .mirrors import is_mirror
from .protocol import Domain, Sample
from .settings import Settings, interval_seconds
from .steps import learn_step

# These and the layouts below are from the Windows SDK's emi.h.
GET_VERSION, GET_METADATA_SIZE, GET_METADATA, GET_MEASUREMENT = range(0x224000, 0x224010, 4)
_INTERFACE = struct.pack("<IHH", 0x45BD8344, 0x7ED6, 0x49CF) + bytes.fromhex("A440C276C933B053")
_PICOWATT_HOURS, _JOULES_IN_ONE = 0, 3.6e-9
_MEASUREMENT = struct.Struct("<QQ")
"""Of one channel: its energy, and the time."""

_KINDS = {"PKG": "cpu", "DRAM": "dram", "PP0": "core", "PP1": "uncore"}
_RAPL = re.compile(rf"RAPL_Package\d+_({'|'.join(_KINDS)})", re.IGNORECASE)
_UPDATE_SECONDS, _EVERY_READ_SECONDS, _SLOWEST_SECONDS = 0.001, 0.04, 2.0


class Device(Protocol):
    """An open device of the Energy Meter Interface, which answers control codes."""

    def ask(self, code: int, size: int) -> bytes:
        """Send a control code, and give the answer of that size. Raises OSError."""

    def close(self) -> None: ...


def open_devices() -> list[Device]:
    if sys.platform == "win32":
        from .windows import DeviceFile, device_paths

        return [DeviceFile(path) for path in device_paths(_INTERFACE)]
    raise SourceMissing("emi: only Windows has the Energy Meter Interface")


def _channel_names(device: Device) -> list[str]:
    """In the order of the measurements. One in a unit that we do not know gets no name."""
    (version,) = struct.unpack("<H", device.ask(GET_VERSION, 2))
    data = device.ask(GET_METADATA, *struct.unpack("<I", device.ask(GET_METADATA_SIZE, 4)))

    def name(unit: int, start: int, size: int) -> str:
        text = data[start : start + size].decode("utf-16-le", "replace").rstrip("\0")
        return text if unit == _PICOWATT_HOURS else ""

    if version == 1:  # a unit, two names of 32 bytes, a revision, and the one channel's name
        unit, size = struct.unpack_from("<I66xH", data)
        return [name(unit, 72, size)]
    names, position = [], 68  # after those two names, the revision and the number of channels
    for _ in range(*struct.unpack_from("<H", data, 66) if version == 2 else [0]):
        unit, size = struct.unpack_from("<IH", data, position)
        names.append(name(unit, position + 6, size))
        position += 6 + size
    return names


class _Channel(NamedTuple):
    device: Device
    place: int
    of: int

    def joules(self) -> float:
        data = self.device.ask(GET_MEASUREMENT, self.of * _MEASUREMENT.size)
        picowatt_hours: int = _MEASUREMENT.unpack_from(data, self.place * _MEASUREMENT.size)[0]
        return picowatt_hours * _JOULES_IN_ONE

    def mirrors(self, other: "_Channel") -> bool:
        first, value, again = other.joules(), self.joules(), other.joules()
        return is_mirror(value, first, again)


class EnergyMeters:
    """The processor's energy counters, as Windows offers them."""

    name = "emi"

    def __init__(self, target: str = "") -> None:
        settings = Settings(self.name, target, ("slowest",))
        self._slowest = settings.get("slowest", interval_seconds, _SLOWEST_SECONDS)
        self._devices: list[Device] = []
        self._channels: dict[str, _Channel] = {}

    def open(self) -> list[Domain]:
        try:
            self._devices = open_devices()
            self._choose_channels()
            step = learn_step(self._channels["cpu:0"].joules, 2 * self._slowest)
            if step is None or step > self._slowest:
                raise SourceError(
                    f"emi: the package's counter did not move every {self._slowest:g} s"
                )
        except (OSError, struct.error) as error:
            self.close()
            raise SourceError(f"emi: an energy meter gave no usable answer: {error}") from error
        except SourceError:
            self.close()
            raise
        # Windows sleeps in ticks, so a counter that moves at each look is as quick as RAPL is.
        step = _UPDATE_SECONDS if step < _EVERY_READ_SECONDS else max(step, 2 * COARSE_SECONDS)
        return [
            Domain(name, "joules", step, counted=name.startswith(("cpu", "dram")))
            for name in self._channels
        ]

    def _choose_channels(self) -> None:
        """AMD has a device for each core, so the choice is made across all of them."""
        others = []
        for device in self._devices:
            for place, name in enumerate(names := _channel_names(device)):
                if not (match := _RAPL.fullmatch(name)):
                    others.append(name)
                    continue
                kind, channel = _KINDS[match[1].upper()], _Channel(device, place, len(names))
                kin = [each for key, each in self._channels.items() if key.startswith(f"{kind}:")]
                # A processor without such a sensor still lists it, at zero.
                if channel.joules() and not any(map(channel.mirrors, kin)):
                    self._channels[f"{kind}:{len(kin)}"] = channel
        if "cpu:0" not in self._channels:
            found = f", only {', '.join(others[:8])}" if others else ""
            raise SourceMissing(
                f"emi: there is no meter of a processor's package{found}. Windows 11 has one for "
                "Intel's and AMD's, except in a virtual machine"
            )

    def read(self) -> list[Sample]:
        return [Sample(name, channel.joules()) for name, channel in self._channels.items()]

    def close(self) -> None:
        while self._devices:
            self._devices.pop().close()
