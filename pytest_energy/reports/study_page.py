"""The sections of the HTML report that draw a study of factorized layers."""

import re
from collections.abc import Callable, Iterator, Sequence

from ..results.record import Record
from .markup import html_table, html_text
from .plots import Point, Series, plot
from .study import Trial, at_equal_error, at_equal_ratio, grouped, trials

_SAVED = "energy saved, %"
_SHADED_SHARE = 0.25
"""In a heat map, a change of this much gets the full colour."""


def _kind(trial: Trial) -> str:
    return trial.method + ("" if trial.exact else " asked")


def _percent(trial: Trial) -> float:
    return 100 * (1 - trial.share)


def _series(
    found: Sequence[Trial], place: Callable[[Trial], tuple[float, ...]], joined: bool = True
) -> list[Series]:
    def point(t: Trial) -> Point:
        x, y, *radius = place(t)
        label = f"{t.variant} at {t.ratio:g} on {t.layer}: keeps {t.kept:.3f}, error {t.error:.3f}"
        return Point(x, y, f"{label}, {t.share:.2f}× the energy", *radius)

    groups = grouped(found, _kind).items()
    return [Series(kind, [point(trial) for trial in group], joined) for kind, group in groups]


def _figures(found: Sequence[Trial], plots: Sequence[str]) -> str:
    keys = "".join(
        f'<span class="key {kind}">{group[0].variant}</span>'
        for kind, group in grouped(found, _kind).items()
    )
    return f'<p>{keys}</p><div class="figures">{"".join(plots)}</div>'


def _by_layer(found: Sequence[Trial]) -> list[tuple[str, list[Trial]]]:
    return sorted(
        grouped(found, lambda t: t.layer).items(),
        key=lambda item: [int(number[:9]) for number in re.findall(r"[0-9]+", item[0])],
    )


def _panels(
    found: Sequence[Trial], x_label: str, place: Callable[[Trial], tuple[float, ...]]
) -> str:
    scale = [_percent(trial) for trial in found]
    plots = [plot(name, x_label, _SAVED, _series(g, place), scale) for name, g in _by_layer(found)]
    return _figures(found, plots)


def _table(rows: Sequence[Sequence[str]]) -> str:
    return html_table(rows[0], (("summary", row) for row in rows[1:])) if rows else ""


def _heat_map(variant: str, found: Sequence[Trial]) -> str:
    ratios = sorted({trial.ratio for trial in found})
    rows = ["<th></th>" + "".join(f"<th>{ratio:g}</th>" for ratio in ratios)]
    for layer, group in _by_layer(found):
        cells = {
            t.ratio: f'<td style="background: rgb({"0 114 178" if t.share < 1 else "213 94 0"} / '
            f'{min(1, abs(1 - t.share) / _SHADED_SHARE) * 0.75:.2f})">{round(_percent(t)):+d}</td>'
            for t in group
        }
        row = "".join(cells.get(ratio, "<td></td>") for ratio in ratios)
        rows.append(f"<th>{html_text(layer)}</th>{row}")
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<figure><figcaption>{variant}</figcaption><table class="heat">{body}</table></figure>'


def study_sections(records: Sequence[Record]) -> Iterator[tuple[str, str, str]]:
    for name, found in grouped(trials(records), lambda t: t.setting).items():
        setting, parts = html_text(name), grouped(found, lambda t: t.part)
        if sweep := parts.get("sweep"):
            yield (
                f"Energy saved against ratio ({setting})",
                "Solid lines keep the share that was asked for. Dashed ones have TensorLy's ranks, "
                "as in the thesis, and can keep far less. The table has the energy beside the "
                "dense layer's, in geometric mean.",
                _table(at_equal_ratio(sweep, with_error=False))
                + _panels(sweep, "ratio asked for", lambda t: (t.ratio, _percent(t))),
            )
            macs = _series(sweep, lambda t: (t.macs_saved / 1e6, t.joules_saved * 1e3), False)
            memory = _series(sweep, lambda t: (t.bytes_added / 1e6, t.joules_saved * 1e3), False)
            plots = [
                plot("Operations", "MACs saved, millions", "energy saved, mJ", macs),
                plot("Memory", "intermediates added, MB", "energy saved, mJ", memory),
            ]
            title = f"Energy saved against MACs and memory ({setting})"
            yield title, "One dot for each layer of the sweeps.", _figures(sweep, plots)
        if network := parts.get("network"):
            maps = (_heat_map(*item) for item in grouped(network, lambda t: t.variant).items())
            yield (
                f"ResNet-18, one layer at a time ({setting})",
                "The whole network's energy saved, in percent, by layer and ratio. Blue saves.",
                f'<div class="figures maps">{"".join(maps)}</div>',
            )
        if trained := parts.get("trained"):
            yield (
                f"Energy against error ({setting})",
                "Trained 3×3 layers alone. Up and left is better, and a dot's area is the size "
                "really kept. The tables have the energy beside the dense layer's, at equal ratio "
                "and at equal error.",
                _table(at_equal_ratio(trained, with_error=True))
                + _table(at_equal_error(trained))
                + _panels(
                    trained,
                    "error of the kernel",
                    lambda t: (t.error, _percent(t), 6 * t.kept**0.5),
                ),
            )
