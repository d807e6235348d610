"""Flame graphs: nested boxes, each as wide as its share. The script only adds zoom and search."""

from base64 import b64encode
from dataclasses import dataclass, field
from hashlib import sha256
from importlib.resources import files
from typing import Any
from zlib import crc32

from markupsafe import Markup

from ..text.html import load_template
from ..text.units import format_joules
from .stacks import Frame, Stacks

_NARROWEST = 0.001
_FULL_COLOUR = 0.5
"""A change of this share of the largest is drawn in the strongest colour."""


@dataclass
class Box:
    """A function at one place in a flame graph, with those that it calls."""

    frame: Frame
    share: float = 0.0
    old_joules: float = 0.0
    calls: dict[str, "Box"] = field(default_factory=dict)

    def count(self) -> int:
        return 1 + sum(each.count() for each in self.calls.values() if each.share >= _NARROWEST)


def _tree(profile: Stacks, before: Stacks | None) -> Box:
    """By names alone, since lines and files may have moved between the two."""
    root = Box(Frame(profile.name or "all"), 1.0, (before and before.joules) or 0)
    for stack, share in profile.shares.items():
        box = root
        for frame in stack:
            box = box.calls.setdefault(frame.name if before else str(frame), Box(frame))
            box.share += share
    for stack, share in before.shares.items() if before else ():
        box = root
        for frame in stack:
            if frame.name not in box.calls:
                break
            box = box.calls[frame.name]
            box.old_joules += share * root.old_joules
    return root


def graph(profile: Stacks, before: Stacks | None = None) -> dict[str, Any]:
    """What the macro `flame` draws. With `before`, the colours show what grew and what shrank."""
    root = _tree(profile, before)
    scale = max(abs((profile.joules or 0) - root.old_joules), 0.05 * root.old_joules) or 1

    def drawn(box: Box, parent_share: float) -> dict[str, Any]:
        joules = profile.joules_of(box.share)
        amount = f"{format_joules(joules)}, {box.share:.1%}"
        colour = f"--hue:{10 + crc32(box.frame.file.encode(errors='replace')) % 45};--tint:55%"
        if before:
            growth = ((joules or 0) - box.old_joules) / scale
            tint = round(75 * min(1, abs(growth) / _FULL_COLOUR))
            colour = f"--hue:{0 if growth > 0 else 215};--tint:{tint}%"
            amount = f"{format_joules(box.old_joules)} → {amount}"
        elif not box.frame.file:
            colour = "--hue:0;--tint:0%"
        callees = sorted(box.calls.values(), key=lambda each: -each.share)
        return {
            "name": box.frame.name,
            "title": "  ".join(filter(None, [box.frame.name, box.frame.place, amount])),
            "share": round(box.share, 4),
            "style": f"--width:{100 * box.share / parent_share:.2f}%;{colour}",
            "calls": [drawn(each, box.share) for each in callees if each.share >= _NARROWEST],
        }

    legend = "; red grew and blue shrank" if before else ""
    return {"root": drawn(root, 1), "caption": profile.caption + legend, "boxes": root.count()}


def script() -> dict[str, str]:
    """Its text, and the digest by which a page allows this one script and no other."""
    text = files(__package__).joinpath("templates/flame.js").read_text(encoding="utf-8")
    return {"script": Markup(text), "digest": b64encode(sha256(text.encode()).digest()).decode()}


def page(profile: Stacks) -> str:
    header, *rows = profile.table()
    return load_template("pytest_energy.profiles", "profile.html").render(
        name=profile.name, graph=graph(profile), script=script(), header=header, rows=rows
    )
