"""A profile in speedscope's file format."""

import json
from pathlib import Path

from .. import __version__
from ..runtime.outputs import beginning_of
from .stacks import Stacks


def is_ours(path: Path) -> bool:
    return b'-schema.json", "exporter": "pytest-energy@' in beginning_of(path, 200)


def render(profile: Stacks) -> str:
    """It knows no unit of energy, so the weights are plain numbers, and the name says of what."""
    data = profile.to_dict()
    unit, scale = ("µJ", 1e6 * profile.joules) if profile.joules else ("millionths", 1e6)
    weights = [scale * share for share, *_ in data["stacks"]]
    name = f"{profile.name or 'energy'}, in {unit}"
    sampled = {
        "type": "sampled",
        "name": name,
        "unit": "none",
        "startValue": 0,
        "endValue": sum(weights),
        "samples": [frames for _, *frames in data["stacks"]],
        "weights": weights,
    }
    frames = [{"name": n, **({"file": f, "line": at} if f else {})} for n, f, at in data["frames"]]
    return json.dumps(
        {
            "$schema": "https://www.speedscope.app/file-format-schema.json",
            "exporter": f"pytest-energy@{__version__}",
            "name": name,
            "shared": {"frames": frames},
            "profiles": [sampled],
        }
    )
