"""No file that we write replaces one that is not ours."""

import shutil
from pathlib import Path

import pytest
from records import record, run

from pytest_energy import EnergyError
from pytest_energy.cli import main
from pytest_energy.reports.formats import write_report
from pytest_energy.results.file import merge_into
from pytest_energy.results.profile import Frame, Profile

RELEASE = Path(__file__).parents[1] / "data" / "release-2"
PROFILE = Profile({(Frame("work"),): 1.0}, 10, 1.0, "job", "measured")
THEIRS = {
    "package.json": '{"name": "shop", "version": "1.0.0"}',
    "later.json": '{"format": 2, "results": []}',
    "README.md": "# Shop\n\n" + (RELEASE / "report.md").read_text("utf-8"),
    "notes.md": "## Energy: what we learned\n\nSleep is cheap.\n",
    "index.html": "<!DOCTYPE html>\n<title>Energy: our pledge</title>",
    "data.csv": "id,name,machine\n1,Ada,lathe\n",
    "plot.svg": "<svg/>",
    "weights.pt": "weights",
    "weights.safetensors": "weights",
}
REPORTS = list(THEIRS)[:6]
RESULTS = str(RELEASE / "results.json")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((["report", RESULTS, "-o", "FILE"], name) for name in REPORTS),
        (["compare", RESULTS, RESULTS, "-o", "FILE"], "README.md"),
        (["run", "-o", "FILE", "--", "no-such-program"], "data.csv"),
        (["join", RESULTS, "no-such-log", "-o", "FILE"], "package.json"),
        (["profile", "-o", "FILE", "-m", "no_such_module"], "package.json"),
        (["profile", "-o", "FILE", "-m", "no_such_module"], "index.html"),
        (["calibrate", "-o", "FILE"], "package.json"),
        (["model", RESULTS, "-o", "FILE"], "package.json"),
        (["model", RESULTS, "--plot", "FILE"], "plot.svg"),
        (["log", "no-such-log", "--plot", "FILE"], "plot.svg"),
        (["advise", "no:model", "--input", "1,2", "-o", "FILE"], "weights.pt"),
        (["advise", "no:model", "--input", "1,2", "-o", "FILE"], "weights.safetensors"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else value,
)
def test_a_command_refuses_it_before_it_starts(command, name, tmp_path, capsys):
    if command[0] == "advise":
        pytest.importorskip("torch")
    (path := tmp_path / name).write_text(THEIRS[name], "utf-8")
    assert main([str(path) if word == "FILE" else word for word in command]) == 2
    assert f"{name} exists, and is no " in capsys.readouterr().err
    assert path.read_text("utf-8") == THEIRS[name]


@pytest.mark.parametrize("name", ["results.json", "report.md", "report.csv", "report.html"])
def test_our_reports_are_replaced_whichever_version_wrote_them(name, tmp_path):
    path = Path(shutil.copy(RELEASE / name, tmp_path))
    for results in (run(), run(record("first")), run(record("second"))):
        write_report(results, path)
    assert "second" in path.read_text("utf-8")


def test_so_are_our_profiles_and_empty_files(tmp_path):
    (tmp_path / "profile.html").touch()
    for path in (Path(shutil.copy(RELEASE / "profile.json", tmp_path)), tmp_path / "profile.html"):
        PROFILE.save(path)
        PROFILE.save(path)
        assert "work" in path.read_text("utf-8")
    with pytest.raises(EnergyError, match="is no profile"):
        PROFILE.save(shutil.copy(RESULTS, tmp_path))


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf"])
def test_so_are_our_plots(suffix, tmp_path):
    pytest.importorskip("matplotlib")
    from pytest_energy.figures import new_figure, save_figure

    save_figure(new_figure(1, 1), path := tmp_path / f"plot{suffix}")
    small = path.read_bytes()
    save_figure(new_figure(2, 2), path)
    assert path.read_bytes() != small
    new_figure(1, 1).savefig(path)
    with pytest.raises(EnergyError, match="is no plot"):
        save_figure(new_figure(1, 1), path)


def test_a_baseline_without_write_permission_is_refused(tmp_path):
    merge_into(path := tmp_path / "base.json", run(record("old")))
    path.chmod(0o444)
    with pytest.raises(EnergyError, match="no write permission"):
        merge_into(path, run(record("new")))
    assert '"new"' not in path.read_text()
