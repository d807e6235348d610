"""Where a figure came from: a sensor, a model, or a total of both."""

from typing import Literal

Provenance = Literal["measured", "estimated", "mixed"]
