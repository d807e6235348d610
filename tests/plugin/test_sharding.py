"""--energy-shard, and `pytest-energy merge`."""

import json
from dataclasses import replace

import pytest
from records import PASSED, record, run
from repositories import AGAINST, commit, verdicts

from pytest_energy.cli import main
from pytest_energy.reports.formats import write_report
from pytest_energy.results.shard import Shard

SHOP = (
    "from load import spend\ndef a(): spend({0})\ndef b(): spend(1 + 0 * {0})\ndef c(): return {0}"
)


def test_the_shards_of_a_run_merge_into_its_verdict(project, capsys, monkeypatch):
    monkeypatch.setenv("REACH", "1")
    project.tests("""
        import shop
        def test_a(energy): energy(shop.a)
        def test_b(energy): energy(shop.b)
        def test_ordinary(): pass
    """)
    commit(project, {"shop.py": SHOP.format(1)})
    project.write("shop.py", SHOP.format(2))
    files = [str(project.path / f"{number}.json") for number in (1, 2, 3)]
    runs = [
        project.run(
            AGAINST, f"--energy-shard={number}/3", f"--energy-report={file}",
            "--energy-accept=test_b", *["-n1"] * (number == 2), plugins=["xdist"],
        )
        for number, file in enumerate(files, 1)
    ]  # fmt: skip
    assert [each.ret for each in runs] == [1, 0, 0]  # the last has no test
    runs[0].assert_outcomes(passed=1, failed=1, deselected=1)
    capsys.readouterr()

    assert main(["merge", "-o", str(project.path / "out.json"), *files]) == 1

    assert verdicts(project) == {("a", None): "regressed", ("b", None): "pass"}
    whole = json.loads((project.path / "out.json").read_bytes())
    assert not {"problems", "shard"} & whole.keys() and "matches no" not in str(whole["notes"])
    assert "3 functions changed, 2 measured; not measured: c (shop.py:4)" in capsys.readouterr().out


def test_a_shard_tells_what_failed_and_what_it_left_out(project):
    project.tests("""
        @pytest.fixture
        def broken(): raise OSError
        def test_ordinary(broken): pass
        def test_gated(energy): energy(spend, 1)
    """)
    for options, left_out in (([], 0), (["--lf"], 1)):
        project.run("--energy-shard=1/1", "--energy-report=out.json", "test_it.py", *options)
        shard = json.loads((project.path / "out.json").read_bytes())["shard"]
        assert (shard["failed"], shard["left_out"]) == (True, left_out)


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "a/b", "1/0"])
def test_a_share_that_cannot_be(project, text):
    result = project.pytester.runpytest_inprocess("-p", "energy", f"--energy-shard={text}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--energy-shard:*K from 1 to N*"])


FIRST, SECOND = Shard(1, 2, 2, "tests", "ref"), Shard(2, 2, 2, "tests", "ref")


@pytest.mark.parametrize(
    ("shards", "code", "words"),
    [
        ([FIRST, SECOND], 0, "2 pass"),
        ([FIRST], 1, "shard 2 of 2 is missing"),
        ([FIRST, "absent"], 1, "1.json does not exist"),
        (["absent"], 1, "no shard to merge"),
        ([FIRST, SECOND, SECOND], 1, "given twice"),
        ([FIRST, replace(SECOND, count=3)], 1, "different numbers of shards"),
        ([FIRST, replace(SECOND, selection="others")], 1, "collected different tests"),
        ([FIRST, replace(SECOND, ref="later")], 1, "compared with different things"),
        ([FIRST, replace(SECOND, code="edited")], 1, "ran different code"),
        ([FIRST, replace(SECOND, left_out=1)], 1, "shard 2 left 1 gated test out"),
        ([FIRST, replace(SECOND, failed=True)], 1, "a test of shard 2 failed"),
        ([FIRST, None], 2, "not the report of a run with --energy-shard"),
    ],
)
def test_only_all_the_shards_of_one_run_pass(tmp_path, capsys, shards, code, words):
    files = [tmp_path / f"{index}.json" for index in range(len(shards))]
    for file, shard in zip(files, shards, strict=True):
        if shard != "absent":
            passed = replace(record(), id=file.name, checks={"joules": PASSED})
            write_report(replace(run(passed), shard=shard), file)
    assert main(["merge", *map(str, files)]) == code
    assert words in " ".join("".join(capsys.readouterr()).split())
