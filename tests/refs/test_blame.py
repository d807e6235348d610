"""Naming what regressed."""

import runpy
from dataclasses import replace

import pytest
from records import record
from repositories import AGAINST, REPORT, commit

from pytest_energy.instruments.profile import WindowProfiler
from pytest_energy.instruments.protocol import Setting
from pytest_energy.refs.blame import blame_functions
from pytest_energy.refs.functions import Functions
from pytest_energy.refs.inquiry import Inquiry
from pytest_energy.results.checks import Check
from pytest_energy.results.file import read_results
from pytest_energy.results.profile import Frame, Profile
from pytest_energy.runtime.clock import Clock
from pytest_energy.sources.pool import SourcePool
from pytest_energy.workers.messages import Done
from pytest_energy.workers.side import Side

SHOP = "def main():\n    return parse()\n\ndef parse():\n    return [x for x in {}]\n"


@pytest.fixture
def blame(tmp_path):
    """Each side is its files, and joules by stack, as in ``{"a.py:1 lib.py:3": 2}``."""

    def blame(*sides, metric="joules", samples=400):
        profiles = []
        for name, (files, stacks) in zip(("old", "new"), sides, strict=True):
            (tree := tmp_path / name).mkdir(exist_ok=True)
            for file, text in files.items():
                (tree / file).write_text(text)

            def frame(place, tree=tree):
                if place.startswith("("):
                    return Frame(place)
                file, line = place.split(":")
                folder = tmp_path / "site-packages" if file == "lib.py" else tree
                return Frame("loads", str(folder / file), int(line))

            total = sum(stacks.values())
            shares = {tuple(map(frame, stack.split())): j / total for stack, j in stacks.items()}
            profiles.append(Profile(shares, samples, total))
        work = tmp_path / "new"
        functions = Functions(Side(work, tmp_path / "old"), Side(work, work))
        check = Check("regressed", *(each.joules for each in profiles))
        rows = blame_functions(metric, check, profiles, functions)
        return [(r.place, r.old and round(r.old, 6), round(r.new, 6), r.inside) for r in rows]

    return blame


def test_functions_are_matched_across_moved_lines_and_renamed_files(blame):
    old = {"a.py": SHOP.format("y")}, {"a.py:1": 5, "a.py:1 a.py:4": 1}
    new = (
        {"b.py": "\n\n" + SHOP.format("z")},
        {"b.py:3": 5, "b.py:3 b.py:6": 1, "b.py:3 b.py:6 b.py:7": 2},
    )
    assert blame(old, new)[0] == ("parse (b.py:6)", 1, 3, None)


def test_growth_in_a_library_goes_to_the_projects_caller(blame):
    files = {"a.py": SHOP.format("y")}
    old, new = ({"a.py:1": 5, "a.py:1 a.py:4 lib.py:3": joules} for joules in (1, 4))
    assert blame((files, old), (files, new)) == [("parse (a.py:4)", 1, 4, "loads (lib.py:3)")]


def test_a_function_that_calls_another_more_often_comes_first(blame):
    source = SHOP.format("y")
    old = {"a.py": source}, {"a.py:1": 1, "a.py:1 a.py:4": 2}
    new = (
        {"a.py": source.replace("return parse()", "parse(), parse()")},
        {"a.py:1": 1, "a.py:1 a.py:4": 4},
    )
    assert blame(old, new) == [
        ("main (a.py:1)", 3, 5, "parse (a.py:4)"),
        ("parse (a.py:4)", 2, 4, None),
    ]


BEFORE, AFTER = {"a.py": SHOP.format("y")}, {"a.py": SHOP.format("z")}


@pytest.mark.parametrize("seen", [{}, {"a.py:1 a.py:4": 0.002}])
def test_what_was_hardly_seen_on_the_ref_has_no_old_figure(blame, seen):
    old, new = {"a.py:1": 1, **seen}, {"a.py:1": 0.1, "a.py:1 a.py:4": 4.5}
    assert blame((BEFORE, old), (AFTER, new)) == [("parse (a.py:4)", None, 4.5, None)]


@pytest.mark.parametrize("outside", ["(child)", "(GPU)", "a.py:1 lib.py:3 (waiting)"])
def test_no_function_is_named_for_what_grew_outside_the_process(blame, outside):
    old = {outside: 10, "a.py:1 lib.py:3": 0.1, "a.py:1 a.py:4": 1}
    new = {outside: 30, "a.py:1 lib.py:3": 3, "a.py:1 a.py:4": 1.5}
    assert blame((BEFORE, old), (AFTER, new)) == []


def test_growth_that_the_sampling_could_give_is_not_named(blame):
    old, new = ({"a.py:1": 5, "a.py:1 a.py:4": joules} for joules in (5, 5.5))
    assert blame((BEFORE, old), (AFTER, new), samples=100) == []
    assert blame((BEFORE, old), (AFTER, new), samples=10_000)[0][0] == "parse (a.py:4)"


def test_a_changed_function_comes_before_an_unchanged_one(blame):
    old, new = {"a.py:1": 1, "a.py:1 a.py:4": 1}, {"a.py:1": 7, "a.py:1 a.py:4": 5}
    rows = blame((BEFORE, old), (AFTER, new))
    assert [row[0] for row in rows] == ["parse (a.py:4)", "main (a.py:1)"]


def test_a_renamed_function_is_not_taken_for_the_regression(blame):
    source = SHOP.format("y") + "def check(): return {}"
    old = {"a.py": source.format(1)}, {"a.py:1 a.py:4": 8, "a.py:6": 1}
    new = {"a.py": source.format(2).replace("parse", "read")}, {"a.py:1 a.py:4": 8, "a.py:6": 3}
    assert blame(old, new)[0] == ("check (a.py:6)", 1, 3, None)


@pytest.mark.parametrize(
    ("then", "now", "named"),
    [("y = 1\n", "y = 2\n", ["parse (a.py:5)"]), ("other = 1\n", "other = 2\n", [])],
)
def test_a_longer_wait_is_laid_only_to_code_that_changed(blame, then, now, named):
    old = {"a.py": then + SHOP.format("y")}, {"a.py:2": 1, "a.py:2 a.py:5 lib.py:3": 1}
    new = {"a.py": now + SHOP.format("y")}, {"a.py:2": 1, "a.py:2 a.py:5 lib.py:3": 4}
    assert [row[0] for row in blame(old, new, metric="seconds")] == named


WAITS = """
import asyncio, select, socket, threading, time
ends, held = socket.socketpair(), threading.Lock()
held.acquire()

def work():
    end = time.thread_time() + 0.001
    while time.thread_time() < end: pass
    return {harmless}

def sleeps(): {waits} and time.sleep(0.05)
def locks(): {waits} and held.acquire(timeout=0.05)
def listens(): {waits} and select.select(ends, [], [], 0.05)
async def pauses(): {waits} and await asyncio.sleep(0.05)
def awaits(): asyncio.run(pauses())
"""


def test_the_function_that_waits_is_named(project):
    names = {"sleeps": "sleeps", "locks": "locks", "listens": "listens", "awaits": "pauses"}
    for version, waits in (("old", False), ("new", True)):
        project.write(f"{version}/shop.py", WAITS.format(waits=waits, harmless=waits))
    functions = Functions(*(Side(project.path / "new", project.path / v) for v in ("old", "new")))

    class InProcess:
        """Stands in for a worker, whose start would take longer than all these profiles."""

        def __init__(self, version):
            self.shop = runpy.run_path(str(project.path / version / "shop.py"))

        def ask(self, order):
            profiler = WindowProfiler(setting, "window")
            profiler.start()
            for _ in range(3):
                self.shop["work"](), self.shop[order.key]()
            figures = record().figures.figures(others=profiler.stop().values)
            return Done(None, {"": replace(record(), figures=figures)})

    setting = Setting(SourcePool(Clock()).sensors("estimate"), profile=0.1, profile_windows=True)
    checks = {"": {"joules": Check("pass", 1, 1), "seconds": Check("regressed", 0.001, 0.051)}}
    workers = InProcess("old"), InProcess("new")
    for called, waiter in names.items():
        inquiry = Inquiry(called, checks, False, 0)
        for side, worker in enumerate(workers):
            inquiry.ask(side, worker)
        inquiry.conclude(Side(project.path, project.path), functions)
        assert (inquiry.blame[""][0].metric, inquiry.blame[""][0].function) == ("seconds", waiter)
        assert "wall" not in inquiry.profiles[""]["profile"]
    for worker in workers:
        for end in worker.shop["ends"]:
            end.close()


def test_the_failure_and_every_report_name_functions_and_lines(project, monkeypatch):
    monkeypatch.setenv("BLAME", "1")
    source = """
        import time
        from load import spend
        from pytest_energy.instruments import allocations
        allocations._PATIENCE_SECONDS, kept = 0.05, []

        def steady():
            end = time.thread_time() + 0.0005
            while time.thread_time() < end: pass

        def changed():
            end = time.thread_time() + 0.0005 * {more}
            while time.thread_time() < end: pass
            spend(1 + {more})

        def allocate():
            same = bytes(300_000)
            grown = bytes(100_000 * {more})
            kept.extend(bytearray(1000) for _ in range({more} - 1))
            return len(same) + len(grown)

        def main():
            steady(), changed(), allocate()
    """
    project.write("shop.py", source.format(more=1))
    project.tests("import shop\ndef test_it(energy): energy(shop.main)")
    commit(project)
    project.write("shop.py", "\n" + source.format(more=6))
    result = project.run(AGAINST, REPORT, "--energy-report=out.md", "--energy-report=out.html")
    result.stdout.fnmatch_lines(
        ["Energy grew from 2.00 J to 7.00 J*", "  changed (shop.py:12): *J -> *J"]
    )
    result.stdout.fnmatch_lines(
        ["Peak allocated grew*, in allocate (shop.py:19).", "  allocate*: 9?.? KiB -> 586 KiB"]
    )
    result.stdout.fnmatch_lines(["Leak grew*", "  allocate (shop.py:20): 0 B -> 5.* KiB"])
    for kind in ("md", "html"):
        assert "changed (shop.py:12)" in (project.path / f"out.{kind}").read_text("utf-8")
    assert "red grew and blue shrank" in (project.path / "out.html").read_text("utf-8")
    (saved,) = read_results(project.path / "out.json").records
    first = saved.blame[0]
    assert (first.metric, first.function, first.line) == ("joules", "changed", 12)
