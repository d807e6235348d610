"""A window: instruments around code that runs once."""

from typing import Any

from ..instruments.accelerators import wait_for_queued_work
from ..instruments.protocol import Observation, Setting
from ..results.measurement import MEASUREMENT_FIELDS, Measurement, Window
from ..runtime.system import epoch, gc
from .panel import Panel


def fields_of(seen: Observation, setting: Setting) -> dict[str, Any]:
    """What was observed, as the arguments of a `Measurement`."""
    fields = {
        "cpu_seconds": None,
        "joules": None,
        "uncertainty": None,
        "domains": {},
        **seen.values,
    }
    others = fields.keys() - MEASUREMENT_FIELDS
    fields["others"] = {name: fields.pop(name) for name in sorted(others)} if others else {}
    fields["provenance"], fields["unseen"] = setting.sensors.provenance, seen.unseen
    fields["warnings"] = warnings = list(dict.fromkeys(seen.warnings))
    if warnings and "gpu" in setting.sensors.covered:
        fields["warnings"] = [warning for warning in warnings if warning.code != "mps"]
    return fields


class OpenWindow:
    """A window whose instruments are running. It opens when it is made."""

    def __init__(self, setting: Setting, name: str | None = None) -> None:
        self._setting, self._name, self._panel = setting, name, Panel(setting, "window")
        if setting.settle and setting.memory and gc.isenabled():
            gc.collect()  # freeing earlier garbage would hide as much of the window's own growth
        wait_for_queued_work()
        setting.sensors.hold()
        try:
            self._panel.start()
        except BaseException:
            setting.sensors.release()
            raise
        self._began = epoch()

    def close(self, into: Measurement | None = None) -> Measurement:
        """`into` is a stand-in that was handed out earlier, and now becomes the result."""
        try:
            warnings = wait_for_queued_work()
            seen = self._panel.stop()
        finally:
            self._setting.sensors.release()
        seen.warnings += warnings
        seconds = seen.values.setdefault("seconds", 0.0)
        windows = [Window(self._began, self._began + seconds, 1)]
        result, fields = into or object.__new__(Measurement), fields_of(seen, self._setting)
        object.__setattr__(result, "__class__", Measurement)
        Measurement.__init__(result, name=self._name, windows=windows, **fields)
        return result
