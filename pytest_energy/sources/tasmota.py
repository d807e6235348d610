"""Plugs that run the Tasmota firmware."""

from urllib.parse import quote, urlencode

from ..errors import SourceError
from .plug import Plug, number

__tracebackhide__ = True


class Tasmota(Plug):
    """A plug that runs Tasmota."""

    name = "tasmota"

    def watts(self) -> float | None:
        login = {"user": self.user, "password": self.password} if self.password else {}
        reply = self.get("/cm?" + urlencode({**login, "cmnd": "Status 10"}, quote_via=quote))
        if "WARNING" in reply:  # older versions refuse with this, in any language, and status 200
            raise self.refusal()
        try:
            power = reply["StatusSNS"]["ENERGY"]["Power"]
        except (KeyError, TypeError):
            raise SourceError(f"{self.place} is no Tasmota device that measures power") from None
        return number(self.of_channel(power if isinstance(power, list) else [power]))
