"""Reading a month of one sample a second, beside a bare csv loop, and joining windows to it.

python benchmarks/long_log.py
"""

import csv
import random
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from pytest_energy import measure, read_power_log
from pytest_energy.reports.join import join, read_windows

ROWS = 30 * 86_400
START = datetime(2024, 10, 1)


def moments():
    return (START + timedelta(seconds=second) for second in range(ROWS))


def watts() -> float:
    return round(random.uniform(20, 250), 2)


def bare(path: Path, delimiter: str, parse_time, parse_number) -> None:
    with path.open(newline="") as file:
        rows = csv.reader(file, delimiter=delimiter)
        next(rows)
        for row in rows:
            parse_time(row[0])
            parse_number(row[1])


FORMS = {
    "ISO times": (lambda t: f"{t},{watts()}", ",", datetime.fromisoformat, float),
    "epoch numbers": (lambda t: f"{t.timestamp():.3f},{watts()}", ",", float, float),
    "day first, decimal commas": (
        lambda t: f"{t:%d.%m.%Y %T};" + str(watts()).replace(".", ","),
        ";",
        lambda text: datetime.fromisoformat(f"{text[6:10]}-{text[3:5]}-{text[:2]}{text[10:]}"),
        lambda text: float(text.replace(",", ".")),
    ),
}


def seconds_of(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path, runs = Path(scratch, "meter.csv"), Path(scratch, "runs.log")
        for name, (row, *reading) in FORMS.items():
            with path.open("w") as file:
                file.write(f"time{reading[0]}Power (W)\n")
                file.writelines(f"{row(moment)}\n" for moment in moments())
            peer = min(seconds_of(bare, path, *reading)[0] for _ in range(2))
            with measure() as memory:
                ours, log = seconds_of(read_power_log, path, timezone="+02:00")
            print(
                f"{name}: {log.rows:,} rows in {ours:.1f} s, {ours / peer:.2f} × the bare loop, "
                f"peak +{memory.peak_memory / 1e6:.0f} MB"
            )
        with runs.open("w") as file:
            for run in range(10_000):
                start = START + timedelta(seconds=250 * run + 0.5)
                file.write(
                    f"{start} INFO start-{run}\n{start + timedelta(seconds=200)} INFO end-{run}\n"
                )
        seconds, joined = seconds_of(lambda: join(read_windows(runs, timezone="+02:00"), log))
        covered = sum(record.figures.joules is not None for record in joined.records)
        print(f"reading and joining {covered:,} windows: {seconds:.2f} s")


if __name__ == "__main__":
    main()
