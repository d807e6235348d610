"""The study's report, and the models that are fitted to it."""

import json
import random
import re
import subprocess
import sys
from dataclasses import replace
from html import unescape
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import pytest

from pytest_energy import EnergyError
from pytest_energy.cli import main
from pytest_energy.models import Model, Work, fit_models
from pytest_energy.reports import markdown
from pytest_energy.reports.html import render
from pytest_energy.results.checks import Check
from pytest_energy.results.file import Results, read_results
from pytest_energy.results.record import Record
from pytest_energy.study.figures import at_equal_error, factorized_results

ROOT = Path(__file__).parents[2]
needs_tensor = pytest.mark.skipif(find_spec("tltorch") is None, reason="needs the [tensor] extra")


def study(part="sweep", noise=0.0, margin=0.01):
    """A MAC takes 1 nJ and a byte 20 nJ. CP's error is half that of the others."""
    records, chance = [], random.Random(0)
    for size, method, ratio in product((1, 2, 3, 5), ("cp", "tucker", "tt"), (0.1, 0.5, 0.9)):
        stored = size * ratio * {"cp": 4e6, "tucker": 1e6, "tt": 5e5}[method]
        for name, macs, extra_bytes in (
            ("dense", size * 1e8, 0),
            ("x", size * 1e8 * ratio, stored),
        ):
            error = (1 - ratio) / (1 + (method == "cp"))
            joules = (macs * 1e-9 + extra_bytes * 2e-8) * chance.gauss(1, noise)
            fields = {
                "id": f"t[{size}-{method}-{ratio}]", "name": name, "machine": "m",
                "joules": joules, "uncertainty": margin and margin * joules,
                "provenance": "measured", "macs": macs, "intermediate_bytes": extra_bytes,
                "params": {"method": method, "ratio": ratio, "ranks": "exact", "device": "cpu"},
                "extra": {"study": part, "layer": f"<{size}>", "kept": ratio, "error": error},
                "relative_to": {"result": "dense"},
            }  # fmt: skip
            records.append(Record.from_dict(fields))
    return records


def test_the_fit_finds_the_true_costs():
    fits = fit_models(study(noise=0.002))
    linear = fits["linear-calculated"]
    assert linear.model.coefficients["MACs saved"] == pytest.approx(1e-9, rel=0.01)
    assert linear.model.coefficients["bytes added"] == pytest.approx(-2e-8, rel=0.01)
    assert 0 < linear.errors["bytes added"] < 2e-10
    assert fits["macs"].r2 < 0.9 < linear.held_out_r2 < linear.r2
    assert "linear-measured" not in fits


def test_results_without_a_reference_give_a_model_of_the_energy_spent():
    alone = [record for record in study() if record.figures.name == "x"]
    model = fit_models(alone)["linear-calculated"].model
    assert model.predict(Work(1e8, 1e6)) == pytest.approx(0.12)
    with pytest.raises(EnergyError, match="ops=True"):
        fit_models(alone[:3])


@needs_tensor
def test_a_saved_model_predicts_a_new_layer(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.json").write_text(Results({}, tuple(study())).to_json())
    assert main(["model", "s.json", "-o", "m.json", "--plot", "m.png"]) == 0
    assert "held-out RMSE" in capsys.readouterr().out
    assert Path("m.png").stat().st_size > 10_000
    assert Model.load("m.json").predict(Work(1e8, 1e6, method="tt"), Work(3e8)) == pytest.approx(
        0.18
    )

    assert (
        main(["model", "--load=m.json", "--predict=tt,8x8x8,in=64,out=64,size=10,batch=100"]) == 0
    )
    # 10,000 pixels × (36,864 − 1,408) MACs saved, and 10,000 × 24 × 4 bytes added.
    assert "saves 335 mJ" in capsys.readouterr().out
    assert main(["model", "--load=s.json", "--predict=tt,0.5"]) == 2
    assert main(["model", "--load=m.json", "--predict=tt,0.5"]) == 2


def test_the_page_draws_the_study():
    for part, title in (
        ("sweep", "against MACs"),
        ("training", "Training: energy saved"),
        ("network", "one layer"),
        ("trained", "against error"),
    ):
        page = render(Results({}, tuple(study(part))))
        assert title in page
        assert "&lt;5&gt;" in page
        assert "<5>" not in page
        assert page.count(".tucker {") == 1
    # At an error of 0.4, CP keeps 0.2 and the others 0.6.
    header, *rows = at_equal_error(factorized_results(study("trained")))
    assert header == ["error", "0.4"]
    assert {name: cell.share.value for name, cell in rows[:2]} == pytest.approx(
        {"CP": 0.36, "Tucker": 0.72}
    )


def twins(part, dense, factorized, ranks="exact"):
    """One test of the study. Each figure is in joules, with its uncertainty."""
    return tuple(
        Record.from_dict({
            "id": f"t[{part}-{ranks}]", "name": name, "machine": "m", "provenance": "measured",
            "joules": joules, "uncertainty": uncertainty, "relative_to": {"result": "dense"},
            "params": {"method": "tt", "ratio": 0.5, "ranks": ranks, "device": "cpu"},
            "extra": {"study": part, "layer": "one", "kept": 0.5, "error": 0.5},
        })
        for name, (joules, uncertainty) in (("dense", dense), ("factorized", factorized))
    )  # fmt: skip


def heading(records):
    return unescape(re.search("<h1>Energy: (.*?)</h1>", render(Results({}, tuple(records))))[1])


@pytest.mark.parametrize(
    ("dense", "factorized", "text", "colour"),
    [
        ((63.8, 18), (54.7, 13), "-24 to +41", None),
        ((63.8, 1), (54.7, 1), "+14", "0, 114, 178"),
        ((54.7, 1), (63.8, 1), "-17", "213, 94, 0"),
        ((63.8, None), (30.0, 1), "unknown", None),
    ],
)
def test_the_heat_map_colours_only_what_is_beyond_the_noise(dense, factorized, text, colour):
    page = render(Results({}, twins("network", dense, factorized)))
    ((attributes, shown),) = re.findall(r'<td ([^>]*) title="[^"]*">(.*?)</td>', page)
    assert shown == text
    assert (f"rgba({colour}," in attributes) if colour else (attributes == 'class="noise"')


@pytest.mark.parametrize(("uncertainty", "is_noise"), [(1, False), (15, True), (None, True)])
def test_a_dot_has_its_interval_and_is_grey_within_the_noise(uncertainty, is_noise):
    page = render(Results({}, twins("training", (63.8, 1), (54.7, uncertainty))))
    ((bottom, top, kind, dot),) = re.findall(
        r'<line x1=[^>]* y1="(.*?)" y2="(.*?)"/>\s*<circle(.*?) cx=[^>]* cy="(.*?)"', page
    )
    assert 0 < float(top) < float(dot) < float(bottom) <= 180
    assert ("noise" in kind) == is_noise
    assert ('<td class="noise">0.86×' in page) == is_noise


def test_the_page_leads_with_the_answer():
    records = [*study(), *twins("training", (100, 1), (70, 1))]
    assert heading(records) == (
        "TT at 0.1 saves 89% of a convolution's inference; "
        "TT at 0.5 saves 30% of a training step (cpu, measured)"
    )
    page = render(Results({}, tuple(records)))
    assert re.search("<h2>(.*?)</h2>", page)[1] == "What saves energy (cpu, measured)"
    assert "CP at 0.1, 0.5; Tucker at 0.1, 0.5; TT at 0.1, 0.5, 0.9." in page
    assert "Too close" not in page
    assert re.search(
        r"best single layer is &lt;\d&gt;, batch None, where TT at 0.1 saves 89%", page
    )
    assert "Too close to tell from it: Tucker at 0.1." in render(
        Results({}, tuple(study(margin=0.1)))
    )


def test_the_markdown_report_leads_with_the_answer_too():
    text = markdown.render(Results({}, twins("training", (100, 1), (70, 1))))
    assert text.startswith("## Energy: TT at 0.5 saves 30% of a training step (cpu, measured)\n")


def test_the_answer_credits_neither_noise_nor_ranks_that_keep_less_than_asked():
    records = [*twins("sweep", (63.8, 18), (54.7, 13)), *twins("sweep", (9, 0), (1, 0), "tensorly")]
    assert heading(records) == "no saving was shown in a convolution's inference (cpu, measured)"


def test_the_answer_hides_no_regression_and_no_failure():
    first, *rest = study()
    regressed = replace(first, checks={"joules": Check("regressed", 1.0, 2.0)})
    assert "<h1>Energy grew from 1.00 J" in render(Results({}, (regressed, *rest)))
    assert heading([replace(first, outcome="failed"), *rest]).endswith("; 1 test failed")


def test_a_page_without_a_study_has_none_of_it():
    (dense, *_) = study()
    page = render(Results({}, (dense,)))
    assert "tucker" not in page
    assert re.findall("<h2>(.*?)</h2>", page) == ["Results", "Machines"]


def test_the_report_command_draws_the_study_without_torch(tmp_path):
    (tmp_path / "s.json").write_text(Results({}, tuple(study())).to_json())
    script = """if True:
        import sys
        from pytest_energy.cli import main

        assert main(["report", "s.json", "-o", "s.md"]) == 0
        assert main(["report", "s.json", "-o", "s.html"]) == 0
        assert not {"torch", "numpy"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    # Three methods, for each of four layers.
    assert (tmp_path / "s.html").read_text(encoding="utf-8").count("<polyline") == 12


def test_the_core_does_not_import_the_study():
    package = ROOT / "pytest_energy"
    imports_it = re.compile(r"^\s*(from|import) .*\bstudy\b", re.MULTILINE)
    importers = {
        path.relative_to(package).parts[0]
        for path in package.rglob("*.py")
        if imports_it.search(path.read_text(encoding="utf-8"))
    }
    assert importers <= {"workloads", "suite", "study"}


@needs_tensor
def test_the_smoke_profile_runs_every_part_on_weights_from_a_folder(pytester, monkeypatch):
    from safetensors.torch import save_file

    from pytest_energy.workloads.resnet import resnet18

    save_file(resnet18(None).state_dict(), pytester.path / "model.safetensors")
    monkeypatch.setenv("PYTEST_ENERGY_RESNET", str(pytester.path))
    result = pytester.runpytest_subprocess(
        *("--pyargs", "pytest_energy.suite", "-m", "smoke", "--energy-report=out.json"),
        *("-k", "cpu and tt and not (0.1 or 0.9) and (96-96 or layer1)"),
    )
    result.assert_outcomes(passed=4)
    found = factorized_results(read_results(pytester.path / "out.json").records)
    assert sorted(result.part for result in found) == ["network", "sweep", "trained", "training"]


@needs_tensor
@pytest.mark.skipif(not (ROOT.parent / "shared/data").exists(), reason="needs the thesis's files")
def test_the_thesis_from_its_raw_files(tmp_path):
    script, folder = ROOT / "examples/thesis_model.py", ROOT.parent / "shared/data/thesis"
    subprocess.run([sys.executable, script, folder, tmp_path / "t.json"], check=True)
    assert len(json.loads((tmp_path / "t.json").read_text())["results"]) == 192
    fits = fit_models(read_results(tmp_path / "t.json").records)
    assert len(fits["macs"].actual) == 180
    assert [round(fits[kind].r2, 2) for kind in ("macs", "linear-calculated")] == [0.14, 0.97]
