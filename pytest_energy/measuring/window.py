"""A window: instruments around code that runs once."""

from typing import Any

from ..instruments.accelerators import wait_for_queued_work
from ..instruments.protocol import Observation, Setting
from ..results.measurement import Measurement, Window
from ..system import epoch
from .panel import Panel


def fields_of(seen: Observation, setting: Setting) -> dict[str, Any]:
    """What was observed, as the arguments of a `Measurement`."""
    fields: dict[str, Any] = {
        "cpu_seconds": None,
        "joules": None,
        "uncertainty": None,
        "domains": {},
        "provenance": setting.sensors.provenance,
        "warnings": list(dict.fromkeys(seen.warnings)),
        "unseen": seen.unseen,
        "others": {},
    }
    for name, value in seen.values.items():
        (fields if name in Measurement._fields else fields["others"])[name] = value
    return fields


class OpenWindow:
    """Opens when it is made."""

    def __init__(self, setting: Setting, name: str | None = None) -> None:
        self._setting, self._name, self._panel = setting, name, Panel(setting, "window")
        wait_for_queued_work()
        setting.sensors.hold()
        try:
            self._panel.start()
        except BaseException:
            setting.sensors.release()
            raise
        self._began = epoch()

    def close(self) -> Measurement:
        try:
            warnings = wait_for_queued_work()
            seen = self._panel.stop()
        finally:
            self._setting.sensors.release()
        seen.warnings += warnings
        seconds = seen.values.setdefault("seconds", 0.0)
        windows = [Window(self._began, self._began + seconds, 1)]
        return Measurement(name=self._name, windows=windows, **fields_of(seen, self._setting))
