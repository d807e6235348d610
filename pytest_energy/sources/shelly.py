"""Shelly's plugs and relays with a power meter, of every generation."""

from collections.abc import Callable
from functools import partial

from ..errors import SourceError
from .plug import Plug, number

__tracebackhide__ = True

_COMPONENTS = {"Switch": "apower", "PM1": "apower", "EM1": "act_power"}
"""Of the second and later generations, each with its field of watts."""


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
        if self._meters():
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
