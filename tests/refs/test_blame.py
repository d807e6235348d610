"""Naming what regressed."""

import pytest
from repositories import AGAINST, REPORT, commit

from pytest_energy.refs.blame import blame_functions
from pytest_energy.refs.functions import Functions
from pytest_energy.results.checks import Check
from pytest_energy.results.file import read_results
from pytest_energy.results.profile import Frame, Profile
from pytest_energy.workers.side import Side

SHOP = "def main():\n    return parse()\n\ndef parse():\n    return [x for x in {}]\n"


@pytest.fixture
def blame(tmp_path):
    """Each side is its files, and joules by stack, as in ``{"a.py:1 lib.py:3": 2}``."""

    def blame(*sides):
        profiles = []
        for name, (files, stacks) in zip(("old", "new"), sides, strict=True):
            (tree := tmp_path / name).mkdir()
            for file, text in files.items():
                (tree / file).write_text(text)

            def frame(place, tree=tree):
                file, line = place.split(":")
                return Frame(
                    "loads",
                    str(tmp_path / "site-packages" / file if file == "lib.py" else tree / file),
                    int(line),
                )

            total = sum(stacks.values())
            shares = {tuple(map(frame, stack.split())): j / total for stack, j in stacks.items()}
            profiles.append(Profile(shares, 100, total))
        work = tmp_path / "new"
        functions = Functions(Side(work, tmp_path / "old"), Side(work, work))
        check = Check("regressed", *(each.joules for each in profiles))
        rows = blame_functions("joules", check, profiles, functions)
        return [(row.place, round(row.old, 6), round(row.new, 6), row.inside) for row in rows]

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


def test_the_failure_and_every_report_name_functions_and_lines(project):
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
    (record,) = read_results(project.path / "out.json").records
    first = next(row for row in record.blame if row.file)
    assert (first.metric, first.function, first.line) == ("joules", "changed", 12)
