"""From the raw files of Breen's thesis to results that `pytest-energy model` can fit.

    python examples/thesis_model.py FOLDER thesis.json
    pytest-energy model thesis.json --plot thesis.png

FOLDER holds your copy of the laptop's meter export as sem5000.csv, and its logging files as
in-channels.log, out-channels.log and feature-size.log (github.com/dbreen13/Msc_thesis).
"""

import re
import sys
from dataclasses import replace
from pathlib import Path

from pytest_energy import read_power_log
from pytest_energy.reports.formats import write_report
from pytest_energy.reports.join import average_runs, join, read_windows
from pytest_energy.results.file import Results
from pytest_energy.workloads.conv import layer_cost, tensorly_ranks

CALLS = {"in-channels": 70_000, "out-channels": 90_000, "feature-size": 95_000}
NAME = re.compile(r"(?:bas|dec)-outch(\d+)-inch(\d+)(?:-fact(\w+)-r([\d.]+))?-wh(\d+)")


def feature_map_bytes(method, ranks, pixels):
    """The feature maps of the thesis's table 3-1, without TensorLy-Torch's other temporaries."""
    channels = {"cp": ranks * 3, "tucker": ranks[:2]}.get(method, ranks)
    return 4 * pixels * sum(channels)


def described(sweep, record):
    """The record with its layer's parameters, and counts from the formulas."""
    outputs, inputs, method, ratio, size = NAME.fullmatch(record.id).groups()
    shape = {"in_channels": int(inputs), "out_channels": int(outputs), "input_size": int(size)}
    method, ratio, kernel = method or "dense", float(ratio or 1), (int(outputs), int(inputs), 3, 3)
    ranks = () if method == "dense" else tensorly_ranks(method, ratio, kernel)
    cost = layer_cost(method, ranks, **shape, kernel_size=3, padding=1, batch=128)
    entries = kernel[0] * kernel[1] * 9
    return replace(
        record,
        id=f"{sweep}[{record.id}]",
        params={**shape, "method": method, "ratio": ratio},
        relative_to={"method": "dense", "ratio": 1.0},
        figures=record.figures.with_figure("macs", cost.macs).with_figure(
            "intermediate_bytes", feature_map_bytes(method, ranks, 128 * int(size) ** 2)
        ),
        extra={"kernel_entries": entries, "kept": cost.parameters / entries},
    )


def main(folder, output):
    log = read_power_log(Path(folder, "sem5000.csv"), timezone="Europe/Amsterdam")
    records = []
    for sweep, calls in CALLS.items():
        windows = read_windows(Path(folder, f"{sweep}.log"), timezone=log.zone, calls=calls)
        results = average_runs(join(windows, log))
        records += [described(sweep, record) for record in results.records]
    write_report(Results(results.machines, tuple(records)), Path(output))
    print(f"wrote {len(records)} layers to {output}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
