"""Predicted against actual, for each model."""

from collections.abc import Mapping
from pathlib import Path

from ..figures import new_figure, save_figure
from ..text.tables import printable
from .fitting import Fit


def plot_fits(fits: Mapping[str, Fit], path: Path) -> None:
    columns = min(3, len(fits))
    rows = -(-len(fits) // columns)
    figure = new_figure(3.8 * columns, 3.7 * rows)
    for index, (kind, fit) in enumerate(fits.items(), 1):
        axes = figure.add_subplot(rows, columns, index)
        for method in dict.fromkeys(fit.methods):
            own = [i for i, other in enumerate(fit.methods) if other == method]
            label = printable(method).replace("$", r"\$") or "all"
            axes.scatter(
                [fit.actual[i] for i in own], [fit.held_out[i] for i in own], 9, label=label
            )
        axes.axline((0, 0), slope=1, color="0.5", linewidth=1, zorder=0)
        what = "saved" if fit.model.predicts_saving else "spent"
        axes.set(xlabel=f"J {what} ({fit.model.provenance})", ylabel="predicted, held out")
        axes.set_title(f"{kind}: R² {fit.held_out_r2:.3f}")
        axes.locator_params(nbins=5)
        if index == 1:
            axes.legend(frameon=False)
    save_figure(figure, path)
