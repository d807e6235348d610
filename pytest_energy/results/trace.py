"""Power and memory through a window."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from ..figures import new_figure, save_figure

_LABELLED_NAMES = 8


@dataclass(frozen=True)
class Trace:
    """Up to 2,000 slices of time, however long the window was.

    `seconds` is the end of each slice, `watts` its mean power, and `memory` the bytes above the
    level at entry. Memory is sampled, so a spike that `peak_memory` saw may be missing here.
    """

    seconds: list[float] = field(repr=False)
    watts: list[float | None] = field(repr=False)
    memory: list[int] = field(repr=False)
    windows: list[tuple[str, float, float]] = field(repr=False)
    """The name, start and end of the first windows that lay inside."""
    unmarked: int
    """How many more there were."""
    title: str
    provenance: str

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw it as a picture of the path's type. This needs the `report` extra."""
        figure = new_figure(9, 5)
        power, memory = figure.subplots(2, sharex=True)
        watts = [math.nan if each is None else each for each in self.watts]
        power.stairs(watts, [0, *self.seconds], baseline=None, color="0.1")
        memory.plot([0, *self.seconds], [size / 2**20 for size in (0, *self.memory)], color="0.1")
        names, patches = list(dict.fromkeys(name for name, _, _ in self.windows)), []
        for index, name in enumerate(names[:_LABELLED_NAMES]):
            spans = [(start, end - start) for each, start, end in self.windows if each == name]
            for axes in (power, memory):
                style = {"facecolor": f"C{index}", "alpha": 0.25, "zorder": 0}
                patch = axes.broken_barh(
                    spans, (0, 1), transform=axes.get_xaxis_transform(), **style
                )
            patches.append(patch)
        missing = self.unmarked + sum(w[0] in names[_LABELLED_NAMES:] for w in self.windows)
        if patches:
            note = f"{missing:,} more windows are not marked" if missing else None
            labels = names[:_LABELLED_NAMES]
            legend = figure.legend(patches, labels, loc="outside lower center", ncols=4, title=note)
            for text in legend.get_texts():
                text.set_parse_math(False)
        power.set(ylabel=f"W ({self.provenance})", ylim=(0, None), xlim=(0, self.seconds[-1]))
        power.set_title(self.title, parse_math=False)
        memory.set(ylabel="MiB above the start", xlabel="seconds")
        save_figure(figure, Path(path))
