"""Shelly's plugs and relays with a power meter, of every generation."""

from collections.abc import Callable
from functools import partial

from ..errors import SourceError
from .plug import Plug, number

__tracebackhide__ = True

_COMPONENTS = {"Switch": "apower", "PM1": "apower", "EM1": "act_power"}
"""Of the second and later generations, each with its field of watts."""
_THREE_PHASES = "/rpc/EM.GetStatus?id=0"
_PHASES, _ALL_PHASES = ["a_act_power", "b_act_power", "c_act_power"], "total_act_power"
_HIGHEST_THREE_PHASE_WATTS = 3 * 120 * 230
_WITHOUT_A_METER = ("SHSW-1", "SHSW-L")
"""The Shelly 1 and 1L. They list a meter all the same."""


class Shelly(Plug):
    """A Shelly plug or relay with a power meter."""

    name = "shelly"
    _ask: Callable[[], float | None] | None = None

    def watts(self) -> float | None:
        self._ask = self._ask or self._recognise()
        return self._ask()

    def _recognise(self) -> Callable[[], float | None]:
        for component, field in _COMPONENTS.items():
            path = f"/rpc/{component}.GetStatus?id="
            if field in self.get(f"{path}{self.channel or 0}"):
                if self.channel is None and self.get(f"{path}1").get("id") == 1:
                    raise SourceError(
                        f"{self.place} has several channels: pick one with ?channel=0"
                    )
                return partial(self._of_component, f"{path}{self.channel or 0}", field)
        if _ALL_PHASES in self.get(_THREE_PHASES):
            self.highest_watts = _HIGHEST_THREE_PHASE_WATTS
            field = _ALL_PHASES if self.channel is None else self.of_channel(_PHASES)
            return partial(self._of_component, _THREE_PHASES, field)
        if meters := self._meters():
            counts_energy = any("total" in meter or "counters" in meter for meter in meters)
            if not counts_energy or self.get("/shelly").get("type") in _WITHOUT_A_METER:
                raise SourceError(
                    f"{self.place} has no power meter: the watts that it reports are a setting, "
                    "and not measured. Use a Shelly Plug, or a model with PM or EM in its name"
                )
            return self._of_first_generation
        where = "" if self.channel is None else f" on channel {self.channel}"
        raise SourceError(f"{self.place} is no Shelly with a power meter{where}")

    def _of_component(self, path: str, field: str) -> float | None:
        return number(self.get(path).get(field))

    def _meters(self) -> list[dict[str, object]]:
        status = self.get("/status")
        meters = status.get("meters") or status.get("emeters")
        return [m for m in meters if isinstance(m, dict)] if isinstance(meters, list) else []

    def _of_first_generation(self) -> float | None:
        meter = self.of_channel(self._meters() or [{}])
        return number(meter.get("power")) if meter.get("is_valid", True) else None
