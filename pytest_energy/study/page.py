"""The HTML report's sections for the study and the suite, drawn by templates/sections.html."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..reports.grids import Cell, Grid, grids
from ..reports.html import Section, load_template
from ..results.file import Results
from ..results.metrics import JOULES
from . import answer
from .figures import FactorizedResult, at_equal_error, at_equal_ratio, factorized_results, grouped
from .plots import Plot, Point, Series

_BARS = "A bar is a 95% interval, and a grey dot's includes zero."
_GREY = "A figure in grey is within the noise."

_Found = Sequence[FactorizedResult]
_Place = Callable[[FactorizedResult], Point]


def _kind(result: FactorizedResult) -> str:
    return result.method + ("" if result.exact else " asked")


def _keys(found: _Found) -> dict[str, str]:
    return {_kind(result): result.variant for result in found}


def _point(r: FactorizedResult, x: float, whole: float = 100, radius: float = 2.5) -> Point:
    """The saving at `x`, in the unit in which the dense layer's energy is `whole`."""
    label = f"{r.variant} at {r.ratio:g} on {r.layer}: keeps {r.kept:.3f}, error {r.error:.3f}"
    y, low, high = (whole * (1 - share) for share in (r.share.value, r.share.high, r.share.low))
    return Point(x, y, low, high, f"{label}, {r.share} the energy", radius)


def _series(found: _Found, place: _Place) -> list[Series]:
    return [Series(kind, list(map(place, group))) for kind, group in grouped(found, _kind).items()]


def _by_layer(found: _Found) -> list[tuple[str, list[FactorizedResult]]]:
    return sorted(
        grouped(found, lambda r: r.layer).items(),
        key=lambda item: [int(number[:9]) for number in re.findall(r"[0-9]+", item[0])],
    )


def _plot_each_layer(found: _Found, x_label: str, place: _Place) -> list[Plot]:
    everything = list(map(place, found))
    return [
        Plot(layer, x_label, "energy saved, %", _series(group, place), everything)
        for layer, group in _by_layer(found)
    ]


def _plot_costs(found: _Found) -> list[Plot]:
    macs = _series(found, lambda r: _point(r, r.macs_saved / 1e6, r.dense_joules * 1e3))
    memory = _series(found, lambda r: _point(r, r.bytes_added / 1e6, r.dense_joules * 1e3))
    return [
        Plot("Operations", "MACs saved, millions", "energy saved, mJ", macs),
        Plot("Memory", "intermediates added, MB", "energy saved, mJ", memory),
    ]


def _heat_map(variant: str, found: _Found) -> dict[str, Any]:
    rows = {layer: {r.ratio: r.share for r in group} for layer, group in _by_layer(found)}
    return {"variant": variant, "ratios": sorted({r.ratio for r in found}), "rows": rows}


def _against_ratio(draw: Any, found: _Found) -> str:
    plots = _plot_each_layer(found, "ratio asked for", lambda r: _point(r, r.ratio))
    body: str = draw.figures([at_equal_ratio(found, with_error=False)], _keys(found), plots)
    return body


def _figures(draw: Any, found: _Found) -> Iterator[tuple[str, str, str]]:
    """The title, legend and body of each figure that the results of one setting allow."""
    parts = grouped(found, lambda r: r.part)
    by_ratio = f"The table has the energy beside dense, in geometric mean. {_GREY} {_BARS}"
    if not all(result.exact for result in found):
        by_ratio += (
            " Solid lines keep the share that was asked for. Dashed ones have TensorLy's ranks, "
            "as in the thesis, and can keep far less."
        )
    if sweep := parts.get("sweep"):
        yield "Inference: energy saved against ratio", by_ratio, _against_ratio(draw, sweep)
    if training := parts.get("training"):
        yield (
            "Training: energy saved against ratio",
            f"A step is a forward and a backward pass. {by_ratio}",
            _against_ratio(draw, training),
        )
    if sweep:
        yield (
            "Energy saved against MACs and memory",
            f"One dot for each layer of the sweeps, at inference. {_BARS}",
            draw.figures([], _keys(sweep), _plot_costs(sweep), joined=False),
        )
    if network := parts.get("network"):
        variants = grouped(network, lambda r: r.variant).items()
        yield (
            "ResNet-18, one layer at a time",
            "The whole network's energy saved, in percent, by layer and ratio. Blue saves and "
            "orange costs. Where the 95% interval includes zero, the cell has no colour and "
            "shows that interval.",
            draw.heat_maps([_heat_map(variant, group) for variant, group in variants]),
        )
    if trained := parts.get("trained"):
        tables = [at_equal_ratio(trained, with_error=True), at_equal_error(trained)]
        plots = _plot_each_layer(
            trained, "error of the kernel", lambda r: _point(r, r.error, radius=6 * r.kept**0.5)
        )
        yield (
            "Energy against error",
            "Trained 3×3 layers alone. The tables have the energy beside the dense layer's, at "
            f"equal ratio and at equal error. {_GREY} Up and left is better, and a dot's area is "
            f"the size really kept. {_BARS}",
            draw.figures(tables, _keys(trained), plots),
        )


def _style(cell: Cell) -> str:
    """As the study draws a method, and dashed in TensorLy-Torch."""
    params = cell.record.params
    return f"{params['method']}{' asked' if params['engine'] == 'tltorch' else ''}"


def _plot_suite(grid: Grid) -> Plot:
    series = []
    for label, row in grid.rows.items():
        shares = {ratio: cell.share(JOULES) or 0 for ratio, cell in sorted(row.items())}
        points = [Point(x, y, y, y, f"{label} at {x:g}: {y:.2f}×") for x, y in shares.items()]
        series.append(Series(_style(row[min(row)]), points))
    return Plot(grid.title, "ratio", "energy, × dense", series)


def _suite(results: Results) -> Iterator[Section]:
    """A chart for each of the suite's tables of layers."""
    files = ("pytest_energy/suite/test_conv.py", "pytest_energy/suite/test_linear.py")
    if found := grids([record for record in results.records if record.id.startswith(files)]):
        draw: Any = load_template("pytest_energy.study", "sections.html").module
        keys = {_style(row[min(row)]): label for g in found for label, row in g.rows.items()}
        yield Section(
            "Energy beside the dense layer",
            "Solid lines are the lean engine, and dashed ones TensorLy-Torch. Below 1 saves.",
            draw.figures([], keys, [_plot_suite(grid) for grid in found]),
            draw.style(),
        )


def sections(results: Results) -> Iterator[Section]:
    """The study's answers and then its figures, for each device and provenance in `results`.

    The HTML report calls this through the entry point group `pytest_energy.report_sections`.
    """
    yield from _suite(results)
    everything = factorized_results([record for record in results.records if record.gated])
    if not everything:
        return
    draw: Any = load_template("pytest_energy.study", "sections.html").module
    style = draw.style()
    settings = grouped(everything, lambda r: r.setting)
    for setting, found in settings.items():
        if findings := answer.findings(found):
            yield Section(
                f"What saves energy ({setting})",
                "Beside the dense layer, in geometric mean over the layers, with 95% intervals. "
                "The ratio is the share of the parameters kept: a small one saves most, and "
                "loses most accuracy.",
                draw.answers(findings),
                style,
                headline=f"{answer.headline(found)} ({setting})",
            )
    for setting, found in settings.items():
        for title, legend, body in _figures(draw, found):
            yield Section(f"{title} ({setting})", legend, body, style)
