"""Files that release 1 wrote still open, and its baselines still gate."""

import hashlib
import json
import platform
import re
import shutil
import sys
from pathlib import Path

import pytest

from pytest_energy.models import ExtrapolationWarning, Model, Work
from pytest_energy.reports.formats import write_report
from pytest_energy.results.file import read_results

RELEASE = Path(__file__).parents[1] / "data" / "release-1"
GATE, REPORT = "--energy-baseline=base.json", "--energy-report=out.json"


def stored(name):
    return json.loads((RELEASE / name).read_text())


def lost(old, new, path="file"):
    """The places where `new` lacks or changes what `old` has. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        missing = [f"{path}.{key}" for key in old if key not in new]
        kept = [key for key in old if key in new]
        return missing + [at for key in kept for at in lost(old[key], new[key], f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [at for i in range(len(old)) for at in lost(old[i], new[i], f"{path}[{i}]")]
    return [] if old == new else [f"{path}: {old!r} became {new!r}"]


@pytest.mark.parametrize("name", ["results.json", "baseline.json"])
@pytest.mark.parametrize("release", ["release-1", "release-2"])
def test_every_field_survives_a_read_and_a_write(release, name, tmp_path):
    path = RELEASE.with_name(release) / name
    write_report(read_results(path), tmp_path / name)
    assert lost(json.loads(path.read_text()), json.loads((tmp_path / name).read_text())) == []


@pytest.mark.parametrize("suffix", [".csv", ".md", ".html"])
def test_its_results_can_be_reported(suffix, tmp_path):
    write_report(read_results(RELEASE / "results.json"), path := tmp_path / f"report{suffix}")
    text = path.read_text(encoding="utf-8")
    assert all(name in text for name in ("test_over_budget", "test_counted[4]", "test_ungated"))


def key_in_release_1(machine):
    words = re.findall(r"[a-z0-9]+", re.sub(r"\(.*?\)", "", machine["cpu"].lower()))
    digest = hashlib.sha256(json.dumps(machine, sort_keys=True).encode()).hexdigest()
    return "-".join([*words[:4], digest[:8]])


@pytest.fixture
def moved(project, monkeypatch):
    """The release's project, with its baseline and journal as if written on this machine."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    shutil.copy(RELEASE / "gated.py", project.path / "test_it.py")
    project.run(REPORT, "-k", "test_plain").assert_outcomes(passed=1)
    (here,) = json.loads((project.path / "out.json").read_text())["machines"].values()

    baseline = stored("baseline.json")
    ((old_key, machine),) = baseline["machines"].items()
    assert key_in_release_1(machine) == old_key
    machine["cpu"] = here["cpu"]
    machine["platform"] = f"{sys.platform}-{platform.machine()}"
    machine["python"] = "{} {}.{}".format(platform.python_implementation(), *sys.version_info)
    key = key_in_release_1(machine)
    project.write("base.json", json.dumps(baseline).replace(old_key, key))
    project.write("journal", (RELEASE / "journal.jsonl").read_text().replace(old_key, key))
    return project


def energy_verdicts(project):
    return [result["checks"]["joules"]["verdict"] for result in project.results()]


def test_its_baseline_passes_unchanged_code_and_takes_another_save(moved):
    assert moved.run(GATE, REPORT).ret == 0
    assert energy_verdicts(moved) == ["pass"] * 5

    assert moved.run(GATE, "--energy-strict", "--energy-save=base.json").ret == 0
    histories = [[save["joules"] for save in r["history"]] for r in moved.results("base.json")]
    assert sorted(histories) == [pytest.approx([joules] * 2) for joules in (1, 2, 3, 4, 5)]


def test_its_baseline_fails_twice_the_work(moved, monkeypatch):
    monkeypatch.setenv("WORK", "2")
    moved.run(GATE, REPORT, "-k", "test_plain or test_named").assert_outcomes(failed=2)
    assert energy_verdicts(moved) == ["regressed"] * 2


def test_its_journal_is_opened_and_its_tests_are_measured_again(moved, monkeypatch):
    monkeypatch.setenv("WORK", "2")
    moved.run("--energy-resume=journal", REPORT, "-k", "test_plain").assert_outcomes(
        passed=1, deselected=4
    )
    assert [result["joules"] for result in moved.results()] == pytest.approx([2])


def test_its_model_predicts_and_is_saved_whole(tmp_path):
    model = Model.load(RELEASE / "model.json")
    with pytest.warns(ExtrapolationWarning):
        joules = model.predict(Work(macs=1e5, intermediate_bytes=2e4))
    assert joules == pytest.approx(0.5 + 1 + 2)
    model.save(tmp_path / "model.json")
    assert lost(stored("model.json"), json.loads((tmp_path / "model.json").read_text())) == []


@pytest.mark.parametrize("name", ["lean-cp", "lean-tucker", "lean-tt", "tltorch-cp"])
def test_its_layers_load_whole_and_as_states(name):
    torch = pytest.importorskip("torch")
    pytest.importorskip("tensorly")
    from pytest_energy.workloads.conv import factorize

    saved = torch.load(RELEASE / "states.pt", weights_only=True)
    engine, method = name.split("-")
    fresh = factorize(torch.nn.Conv2d(8, 12, 3, stride=2, padding=1), method, 0.5, engine=engine)
    fresh.load_state_dict(saved["states"][name])
    whole = torch.load(RELEASE / f"{name}.pt", weights_only=False)
    for layer in (whole, fresh):
        torch.testing.assert_close(layer(saved["input"]), saved["outputs"][name])
    assert (whole.method, whole.ranks, whole.kept) == (method, fresh.ranks, fresh.kept)
    assert 0 < whole.error < 1
