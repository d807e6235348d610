"""Fit models that predict energy from operation counts, or predict a layer with a saved one."""

import argparse
import warnings
from pathlib import Path

from ..errors import EnergyError, needs_extra
from ..figures import check_figure_path
from ..models import ExtrapolationWarning, Fit, Model, Work, fit_models
from ..models.model import check_model_path
from ..models.observations import observe
from ..models.terms import MODELS
from ..results.file import read_results
from ..text.tables import align, printable
from ..text.units import format_joules

_SHAPE = {
    "in": "in_channels", "out": "out_channels", "kernel": "kernel_size", "size": "input_size",
    "batch": "batch", "stride": "stride", "padding": "padding",
}  # fmt: skip
_EXAMPLE = "cp,0.25,in=320,out=448,kernel=3,size=4,batch=128"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="*", type=Path, metavar="FILE", help="results with counts")
    parser.add_argument(
        "--match", action="append", default=[], metavar="TEXT",
        help="use only results with this in their id or machine key; repeatable",
    )  # fmt: skip
    parser.add_argument("--kind", choices=MODELS, help="default: the best that needs no measuring")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="save the model as JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw predicted against actual")
    parser.add_argument("--load", type=Path, metavar="FILE", help="use a saved model")
    parser.add_argument(
        "--predict", action="append", default=[], metavar="LAYER", help=f"such as {_EXAMPLE}"
    )


def _show(fits: dict[str, Fit], chosen: Fit) -> None:
    model = chosen.model
    print(
        f"joules {'saved' if model.predicts_saving else 'spent'} in a call ({model.provenance}): "
        f"{len(chosen.actual)} results of {chosen.groups} shapes, held out shape by shape\n"
    )
    rows = [("model", "R²", "adjusted", "held-out R²", "held-out RMSE", "right sign")]
    rows += [
        (
            kind, f"{fit.r2:.3f}", f"{fit.adjusted_r2:.3f}", f"{fit.held_out_r2:.3f}",
            format_joules(fit.model.rmse), f"{fit.right_signs:.1%}",
        )
        for kind, fit in fits.items()
    ]  # fmt: skip
    terms = [(model.kind, "joules each", "robust error")]
    terms += [(n, f"{model.coefficients[n]:.4g}", f"{e:.2g}") for n, e in chosen.errors.items()]
    print("\n".join([*align(rows), "", *align(terms)]))
    if not chosen.unique:
        print("warning: some predictors move together in these results; vary the layers more")


def _fitted(options: argparse.Namespace) -> Model:
    inputs = {path.resolve(): path for path in options.results}
    for path in filter(None, [options.output, options.plot]):
        if path.resolve() in inputs:
            raise EnergyError(f"that would overwrite the input {path}")
    if options.output:
        check_model_path(options.output)
    if options.plot:
        check_figure_path(options.plot)
    runs = [
        [r for r in results.records if all(t in f"{r.id} {r.machine}" for t in options.match)]
        for results in map(read_results, inputs.values())
    ]
    fits = fit_models(*runs)
    usable = [fit for kind, fit in fits.items() if "measured" not in kind]
    chosen = fits.get(options.kind) if options.kind else min(usable, key=lambda f: f.model.rmse)
    if chosen is None:
        raise EnergyError(f"{options.kind} needs more results, or their measured memory")
    _show(fits, chosen)
    used = {point.run for point in observe(runs)}
    needed = (
        "counts, energy and a reference" if chosen.model.predicts_saving else "counts and energy"
    )
    for index, path in enumerate(inputs.values()):
        if index not in used:
            print(printable(f"warning: {path} adds nothing: no matching result has {needed}"))
    if options.output:
        chosen.model.save(options.output)
    if options.plot:
        from ..models.plot import plot_fits

        plot_fits(fits, options.plot)
    return chosen.model


def _predict(model: Model, text: str) -> list[str]:
    with needs_extra("tensor"):
        from ..workloads.conv import layer_cost, tensorly_ranks

    try:
        method, size, *settings = text.replace(" ", "").split(",")
        shape = {_SHAPE[name]: int(value) for name, value in (s.split("=") for s in settings)}
        taps = shape.setdefault("kernel_size", 3)
        shape.setdefault("padding", taps // 2)
        if "." in size:
            kernel = shape["out_channels"], shape["in_channels"], taps, taps
            ranks = tensorly_ranks(method, float(size), kernel)
        else:
            ranks = tuple(map(int, size.split("x")))
        dense, cost = layer_cost("dense", (), **shape), layer_cost(method, ranks, **shape)
    except (KeyError, TypeError, ValueError) as error:
        raise EnergyError(f"--predict {text}: {error}. Write it like {_EXAMPLE}") from error
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", ExtrapolationWarning)
        joules = model.predict(Work(**vars(cost), method=method), Work(**vars(dense)))
    verb = "takes"
    if model.predicts_saving:
        verb, joules = "saves" if joules >= 0 else "adds", abs(joules)
    amount = format_joules(joules, None if doubts and model.ranges else model.rmse)
    return [
        f"{text}: ranks {ranks}, {verb} {amount} ({model.provenance})",
        *(f"warning: {doubt.message}" for doubt in doubts),
    ]


def execute(options: argparse.Namespace) -> int:
    if bool(options.results) == bool(options.load) or (options.load and not options.predict):
        raise EnergyError("give either results files to fit, or --load with --predict")
    model = Model.load(options.load) if options.load else _fitted(options)
    for layer in options.predict:
        print(*map(printable, _predict(model, layer)), sep="\n")
    return 0
