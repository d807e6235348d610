"""The `log` and `join` commands, held loads, and logs that are still growing."""

import json
import threading
import time
from datetime import datetime, timedelta

import pytest
from simulators import eventually

from pytest_energy import PowerLogError, SourceError, benchmark, compare, measure
from pytest_energy.cli import main
from pytest_energy.results.file import read_results
from pytest_energy.runtime import system
from pytest_energy.sources.logfile import GrowingLog

START = datetime(2024, 6, 13, 12)
RUNS = """\
2024-06-13 12:01:00,000 - lab - INFO - start-train-run1
2024-06-13 12:11:00,000 - lab - INFO - end-train-run1
second try, <b>
2024-06-13 12:12:00,000 - lab - INFO - start-train-run1
2024-06-13 12:18:00,000 - lab - INFO - end-train-run1
2024-06-13 12:20:00,000 - lab - INFO - start-train-run2
2024-06-13 12:28:00,000 - lab - INFO - end-train-run2
2024-06-13 12:28:30,000 - lab - INFO - start-evl
2024-06-13 12:29:00,000 - lab - INFO - end-eval
2024-06-13 12:40:00,000 - lab - INFO - start-late
2024-06-13 12:45:00,000 - lab - INFO - end-late
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    minutes = [*range(31), *range(60, 70)]
    rows = "".join(f"{START + timedelta(minutes=minute)},50\n" for minute in minutes)
    (tmp_path / "meter.csv").write_text(f"time,Power (W)\n{rows}")
    (tmp_path / "runs.log").write_text(RUNS)
    return tmp_path


def joules():
    return [(r.id, r.figures.joules) for r in read_results("out.json").records]


def test_log_says_what_it_understood_and_draws_it(files, capsys):
    assert main(["log", "meter.csv", "--timezone=UTC", "--plot", "power.png"]) == 0
    out = capsys.readouterr().out
    for text in ("Power (W): power, in W", "41 samples, one every 60.0 s", "1,800 s after 2024"):
        assert text in out
    assert "outside the gaps: 117,000.0 J" in out
    assert (files / "power.png").read_bytes().startswith(b"\x89PNG")


def test_every_window_is_a_record_and_nothing_is_dropped_in_silence(files, capsys):
    assert main(["join", "runs.log", "meter.csv", "-o", "out.json"]) == 0
    assert joules() == [
        ("late", None), ("train-run1", 30_000), ("train-run1", 18_000), ("train-run2", 24_000),
    ]  # fmt: skip
    out = capsys.readouterr().out
    for text in (
        "line 3: neither",
        "line 8: a start without",
        "line 9: an end",
        "not covered: late",
    ):
        assert text in out
    assert main(["compare", "out.json", "out.json"]) == 1  # `late` has no figure
    assert main(["report", "out.json", "-o", "page.html"]) == 0


def test_averaging_renaming_and_calls(files):
    options = ["--average", "--rename=evl=eval", "--calls=10"]
    assert main(["join", "runs.log", "meter.csv", "-o", "out.json", *options]) == 0
    assert joules() == [("eval", 150), ("late", None), ("train", 2100)]


def test_a_name_may_hold_the_word_end(files):
    line = "2024-06-13 12:0{}:00,000 - INFO - front-end build {}\n"
    (files / "runs.log").write_text(line.format(1, "started") + line.format(2, "finished"))
    assert main(["join", "runs.log", "meter.csv", "-o", "out.json"]) == 0
    assert joules() == [("front-end build", 3000)]


def test_where_is_repeated_until_one_device_is_left(files, capsys):
    rows = [f"{t},{host},{gpu},{gpu + 1}\n" for t in range(5) for host in "ab" for gpu in (0, 1)]
    (files / "meter.csv").write_text("elapsed,host,gpu,W\n" + "".join(rows))
    command = ["log", "meter.csv", "--start=0.5", "--where=host=a"]
    assert (main(command), main([*command, "--where=gpu=1"])) == (2, 0)
    assert "7.0 J" in capsys.readouterr().out


def test_no_overlap_gives_both_spans(files, capsys):
    assert main(["join", "runs.log", "meter.csv", "-o", "out.json", "--offset=-3h"]) == 2
    error = capsys.readouterr().err
    assert "from 2024-06-13 09:00:00" in error
    assert "from 2024-06-13 12:01:00" in error
    assert not (files / "out.json").exists()


def test_a_held_run_joins_a_slow_log(project, monkeypatch):
    project.tests("import time\ndef test_it(energy): energy(time.sleep, 0.005)")
    project.run("--energy-hold=0.9", "--energy-tick=250ms", "--energy-report=run.json")
    (before,) = read_results(project.path / "run.json").records
    (window,) = before.figures.windows
    assert window.end - window.start >= 1.0
    times = [window.start + i / 4 for i in range(-2, int(4 * (window.end - window.start)) + 4)]
    project.write("meter.csv", "epoch;W\n" + "".join(f"{moment};80\n" for moment in times))

    monkeypatch.chdir(project.path)
    assert main(["join", "run.json", "meter.csv", "-o", "out.json"]) == 0
    (after,) = project.results()
    assert after["joules"] == after["domains"]["wall"]["joules"]
    assert after["joules"] == pytest.approx(80 * before.figures.seconds, rel=0.01)
    assert "cpu:0" in after["domains"]
    assert after["machine"] != before.machine
    assert after["machine"] in json.loads((project.path / "out.json").read_text())["machines"]


def test_a_held_load_starts_on_a_tick_and_runs_beyond_both_ends(monkeypatch, clock):
    from pytest_energy.sources.pool import SourcePool

    monkeypatch.setattr(system.time, "time", clock.now)
    calls, meter = [], SourcePool(clock).sensors("estimate")

    def work():
        calls.append(clock.now())
        clock.sleep(0.5)

    (window,) = benchmark(work, hold=250, tick=60, sources=meter, memory=False).windows
    assert (window.start, window.end) == pytest.approx((120, 420), abs=2)
    assert calls[0] <= window.start - 60
    assert calls[-1] >= window.end + 59
    both = compare({"a": work, "b": work}, hold=60, tick=60, sources=meter, memory=False)
    assert [len(result.windows) for result in both.values()] == [1, 1]


@pytest.fixture
def logger(tmp_path):
    path, done, threads = tmp_path / "live.csv", threading.Event(), []

    def start(header, row):
        def write():
            begun = time.time()
            while not done.wait(0.04):
                now, fresh = time.time(), not path.exists()
                text = header * fresh + row(now, now - begun)
                for part in (text[:-3], text[-3:]):  # a reader may see half a line
                    with path.open("a") as file:
                        file.write(part)
                    time.sleep(0.003)

        threads.append(threading.Thread(target=write))
        threads[0].start()
        return path

    yield start
    done.set()
    threads[0].join()


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time,W\n", lambda now, _: f"{datetime.fromtimestamp(now):%F %T.%f},125.50\n"),
        ("time;W\n", lambda now, _: f"{datetime.fromtimestamp(now):%T.%f};125,50\n"),
        ("ts,total J\n", lambda now, seconds: f"{now},{1000 + 125.5 * seconds:.4f}\n"),
    ],
)
def test_a_growing_log_is_a_source(logger, header, row):
    source = f"log:{logger(header, row)}"

    def attempt():
        with measure(sources=source, memory=False) as result:
            time.sleep(0.9)
        return result

    result = eventually(attempt, lambda result: result.joules)
    assert result.domains["wall"].joules == pytest.approx(125.5 * result.seconds, rel=0.01)


def test_a_growing_log_may_be_rotated(logger):
    path = logger("ts,W\n", lambda now, _: f"{now},100.00\n")
    with measure(sources=f"log:{path}"):
        path.rename(path.with_suffix(".old"))
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        with measure(sources=f"log:{path}", memory=False) as result:
            time.sleep(1.2)
        if result.joules:
            break
    assert result.watts == pytest.approx(100)


def test_a_growing_log_whose_columns_change_is_not_read_on(tmp_path):
    path, now = tmp_path / "live.csv", time.time()
    path.write_text(f"ts,W,V\n{now - 1},10,230\n{now},10,230\n")
    source = GrowingLog(str(path))
    source.open()
    for text in ("ts,V,W\n", f"{now + 1},230,10\n"):
        path.write_text(path.read_text() + text)
        with pytest.raises(PowerLogError, match="later header"):
            source.read()


def test_a_log_that_has_stopped_is_refused(files):
    with (
        pytest.raises(SourceError, match=r"last row.*2024-06-13.*offset="),
        measure(sources="log:meter.csv"),
    ):
        pass
