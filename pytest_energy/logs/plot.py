"""A picture of a log: its power over time, and its gaps."""

import math
from pathlib import Path
from typing import Any

from ..figures import new_figure, save_figure
from .log import PowerLog
from .zones import DAY, to_wall

_MOST_POINTS = 2000


def plot_log(log: PowerLog, path: Path) -> None:
    figure = new_figure(10, 4)
    axes = figure.subplots()
    first, last = log.times[0], log.times[-1]

    def x(seconds: float) -> float:
        if log.anchor == "elapsed":
            return seconds
        return (to_wall(seconds, log.zone) if log.anchor == "date" else seconds) / DAY

    holes = [gap for gap in log.gaps if not gap.bridged]
    after_hole = {gap.end for gap in holes}
    # A long log is drawn as the mean and the range of each slice, so that no spike is lost.
    width = (last - first) / _MOST_POINTS if len(log.times) > _MOST_POINTS else 0
    slices: list[tuple[float, list[float]]] = []
    for row in range(log.samples is None, len(log.times)):
        time, watts = log.times[row], log.watts_at(row)
        if broken := time in after_hole:
            slices.append((log.times[row - 1], [math.nan]))
            after_hole.discard(time)
        if math.isnan(watts) or (broken and log.samples is None):
            continue
        if broken or not slices or time >= slices[-1][0] + width or math.isnan(slices[-1][1][0]):
            slices.append((time, []))
        slices[-1][1].append(watts)
    if log.samples is None and slices:
        slices.insert(0, (first, slices[0][1]))
    xs = [x(time) for time, _ in slices]
    style: dict[str, Any] = {"drawstyle": "steps-pre"} if log.samples is None else {}
    label = "mean power" if width or style else "power"
    axes.plot(xs, [sum(w) / len(w) for _, w in slices], linewidth=1, label=label, **style)
    if width:
        lows, highs = ([pick(w) for _, w in slices] for pick in (min, max))
        axes.fill_between(xs, lows, highs, alpha=0.3, linewidth=0, label="lowest to highest")
    if holes:
        spans = [(x(gap.start), x(gap.end) - x(gap.start)) for gap in holes]
        place = axes.get_xaxis_transform()
        axes.broken_barh(spans, (0, 1), transform=place, color="0.85", label="gap", zorder=0)
    if log.anchor != "elapsed":
        from matplotlib import dates

        locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        concise = dates.ConciseDateFormatter(locator)  # type: ignore[no-untyped-call]
        clock = dates.DateFormatter("%H:%M:%S")  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(concise if log.anchor == "date" else clock)
    axes.set(ylabel="W", xlabel="seconds" if log.anchor == "elapsed" else None, ylim=(0, None))
    axes.set_title(f"{log.path.name}: {log.column}", parse_math=False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, path)
