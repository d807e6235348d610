"""The study's sections of the HTML report. The HTML is in templates/sections.html."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..reports.html import Section, load_template
from ..results.file import Results
from .figures import FactorizedResult, at_equal_error, at_equal_ratio, factorized_results, grouped
from .plots import Plot, Point, Series

_SHADED_SHARE = 0.25
"""In a heat map, a change of this much gets the full colour."""

_Found = Sequence[FactorizedResult]
_Place = Callable[[FactorizedResult], tuple[float, ...]]
"""Gives a result's x and y, and perhaps its radius."""


def _kind(result: FactorizedResult) -> str:
    return result.method + ("" if result.exact else " asked")


def _percent_saved(result: FactorizedResult) -> float:
    return 100 * (1 - result.share)


def _keys(found: _Found) -> dict[str, str]:
    return {_kind(result): result.variant for result in found}


def _series(found: _Found, place: _Place) -> list[Series]:
    def point(r: FactorizedResult) -> Point:
        x, y, *radius = place(r)
        label = f"{r.variant} at {r.ratio:g} on {r.layer}: keeps {r.kept:.3f}, error {r.error:.3f}"
        return Point(x, y, f"{label}, {r.share:.2f}× the energy", *radius)

    groups = grouped(found, _kind).items()
    return [Series(kind, [point(result) for result in group]) for kind, group in groups]


def _by_layer(found: _Found) -> list[tuple[str, list[FactorizedResult]]]:
    return sorted(
        grouped(found, lambda r: r.layer).items(),
        key=lambda item: [int(number[:9]) for number in re.findall(r"[0-9]+", item[0])],
    )


def _plot_each_layer(found: _Found, x_label: str, place: _Place) -> list[Plot]:
    scale = [_percent_saved(result) for result in found]
    return [
        Plot(layer, x_label, "energy saved, %", _series(group, place), scale)
        for layer, group in _by_layer(found)
    ]


def _plot_costs(found: _Found) -> list[Plot]:
    macs = _series(found, lambda r: (r.macs_saved / 1e6, r.joules_saved * 1e3))
    memory = _series(found, lambda r: (r.bytes_added / 1e6, r.joules_saved * 1e3))
    return [
        Plot("Operations", "MACs saved, millions", "energy saved, mJ", macs),
        Plot("Memory", "intermediates added, MB", "energy saved, mJ", memory),
    ]


def _heat_map(variant: str, found: _Found) -> dict[str, Any]:
    def cell(result: FactorizedResult) -> dict[str, Any]:
        shade = min(1, abs(1 - result.share) / _SHADED_SHARE)
        return {"percent": round(_percent_saved(result)), "saves": result.share < 1, "shade": shade}

    rows = {layer: {r.ratio: cell(r) for r in group} for layer, group in _by_layer(found)}
    return {"variant": variant, "ratios": sorted({r.ratio for r in found}), "rows": rows}


def sections(results: Results) -> Iterator[Section]:
    """The study's figures for each device and provenance, or nothing if `results` hold no study.

    The HTML report calls this through the entry point group `pytest_energy.report_sections`.
    """
    everything = factorized_results([record for record in results.records if record.gated])
    if not everything:
        return
    draw: Any = load_template("pytest_energy.study", "sections.html").module
    style = draw.style()
    for setting, found in grouped(everything, lambda r: r.setting).items():
        parts = grouped(found, lambda r: r.part)
        if sweep := parts.get("sweep"):
            tables = [at_equal_ratio(sweep, with_error=False)]
            plots = _plot_each_layer(
                sweep, "ratio asked for", lambda r: (r.ratio, _percent_saved(r))
            )
            yield Section(
                f"Energy saved against ratio ({setting})",
                "Solid lines keep the share that was asked for. Dashed ones have TensorLy's ranks, "
                "as in the thesis, and can keep far less. The table has the energy beside the "
                "dense layer's, in geometric mean.",
                draw.figures(tables, _keys(sweep), plots),
                style,
            )
            yield Section(
                f"Energy saved against MACs and memory ({setting})",
                "One dot for each layer of the sweeps.",
                draw.figures([], _keys(sweep), _plot_costs(sweep), joined=False),
                style,
            )
        if network := parts.get("network"):
            variants = grouped(network, lambda r: r.variant).items()
            yield Section(
                f"ResNet-18, one layer at a time ({setting})",
                "The whole network's energy saved, in percent, by layer and ratio. Blue saves.",
                draw.heat_maps([_heat_map(variant, group) for variant, group in variants]),
                style,
            )
        if trained := parts.get("trained"):
            tables = [at_equal_ratio(trained, with_error=True), at_equal_error(trained)]
            plots = _plot_each_layer(
                trained,
                "error of the kernel",
                lambda r: (r.error, _percent_saved(r), 6 * r.kept**0.5),
            )
            yield Section(
                f"Energy against error ({setting})",
                "Trained 3×3 layers alone. Up and left is better, and a dot's area is the size "
                "really kept. The tables have the energy beside the dense layer's, at equal ratio "
                "and at equal error.",
                draw.figures(tables, _keys(trained), plots),
                style,
            )
