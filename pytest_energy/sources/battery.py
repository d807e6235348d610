"""A Linux laptop that runs on its battery, which then sees the whole machine."""

from ..errors import SourceError, SourceMissing
from .protocol import Domain, Sample
from .settings import Settings, interval_seconds
from .sysfs import entries, number_in, text_in

POWER_SUPPLY = "/sys/class/power_supply"
_CACHE_SECONDS = 1.0
"""ACPI keeps a reading this long. Firmware may take far longer, which the values then show."""
_HIGHEST_WATTS = 250


def _watts(battery: str) -> float | None:
    """Drivers disagree on the sign of a discharge, and on which of the files they fill."""
    if microwatts := number_in(f"{battery}/power_now"):
        return abs(microwatts) / 1e6
    amps, volts = (number_in(f"{battery}/{name}_now") for name in ("current", "voltage"))
    return microwatts if amps is None or volts is None else abs(amps * volts) / 1e12


class Battery:
    """The power that a laptop draws from its battery."""

    name = "battery"

    def __init__(self, target: str = "") -> None:
        settings = Settings(self.name, target, ("interval",))
        self._root = settings.place or POWER_SUPPLY
        self._interval = settings.get("interval", interval_seconds, _CACHE_SECONDS)
        supplies = [each for each in entries(self._root) if text_in(f"{each}/scope") != "Device"]
        self._batteries = [  # without those of a mouse or a pen
            each
            for each in supplies
            if text_in(f"{each}/type") == "Battery" or each.rpartition("/")[2].startswith("BAT")
        ]
        self._chargers = [each for each in supplies if each not in self._batteries]

    def open(self) -> list[Domain]:
        if not self._batteries:
            raise SourceMissing(f"battery: there is none in {self._root}")
        try:
            if self.read()[0].value is None:
                raise SourceError("it reports neither power_now nor current_now and voltage_now")
        except SourceError as error:
            raise SourceError(f"battery: {error}") from None
        return [Domain("battery", "watts", self._interval, max_watts=_HIGHEST_WATTS, repeats=True)]

    def read(self) -> list[Sample]:
        in_use = [each for each in self._batteries if text_in(f"{each}/status") == "Discharging"]
        # Beside a weak charger a battery discharges too, and gives only a part of the power.
        if not in_use or any(number_in(f"{each}/online") for each in self._chargers):
            raise SourceError("the laptop is not running on its battery alone: unplug it")
        known = [watts for watts in map(_watts, in_use) if watts is not None]
        return [Sample("battery", sum(known) if len(known) == len(in_use) else None)]

    def close(self) -> None:
        """Its files are open only while they are read."""
