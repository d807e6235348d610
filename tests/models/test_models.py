"""What a fitted model says beyond its data, and fitting to several runs."""

import json
import warnings
from pathlib import Path

import pytest

pytest.importorskip("statsmodels")

from pytest_energy import EnergyError
from pytest_energy.cli import main
from pytest_energy.models import ExtrapolationWarning, Model, Work, fit_models
from pytest_energy.results.file import Results
from pytest_energy.results.record import Record

RELEASED = Path(__file__).parents[1] / "data/release-1/model.json"
LAYER = "--predict=cp,8,in=64,out=64,size=10,batch={}"


def results(sizes, watts=1.0, references=True):
    """A MAC takes 1 nJ and a byte 20 nJ, times `watts`. A dense layer has size × 100 M MACs."""
    records = []
    for size in sizes:
        for kept in (0.01, 0.3, 0.9):
            sides = [("dense", size * 1e8, 0), ("cp", size * 1e8 * kept, 1e6 * size**2 * kept)]
            for name, macs, stored in sides if references else sides[1:]:
                fields = {
                    "id": f"t[{size}-{kept}]", "name": name, "machine": "m",
                    "joules": watts * (macs * 1e-9 + stored * 2e-8), "provenance": "measured",
                    "macs": macs, "intermediate_bytes": stored, "params": {"method": "cp"},
                    "relative_to": {"result": "dense"},
                }  # fmt: skip
                records.append(Record.from_dict(fields))
    return records


@pytest.fixture
def model_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **files):
        for name, records in files.items():
            Path(f"{name}.json").write_text(Results({}, tuple(records)).to_json(), "utf-8")
        code = main(["model", *arguments])
        return code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("kind", ["macs", "linear-calculated", "quadratic-calculated", "by-method"])
def test_only_a_prediction_outside_the_fitted_range_warns(kind, tmp_path):
    fitted = fit_models(results([1, 2, 3, 5]))[kind].model
    fitted.save(tmp_path / "m.json")
    model = Model.load(tmp_path / "m.json")
    assert model == fitted
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.predict(Work(1e8, 2e6, method="cp"), Work(3e8))
        model.predict(Work(1e6, 1e4, method="cp"), Work(1e8))
    # The saving itself is an ordinary one.
    with pytest.warns(ExtrapolationWarning, match="reference MACs is 9.00 G.* 100 M to 500 M"):
        model.predict(Work(8.8e9, 2e6, method="cp"), Work(9e9))


def test_the_warning_names_only_the_quantity_that_is_outside():
    model = fit_models(results([1, 2, 3], references=False))["linear-calculated"].model
    with pytest.warns(ExtrapolationWarning, match=r"unknown: bytes is 50, .* 10.0 k to 8.10 M$"):
        assert model.predict(Work(1e8, 50)) == pytest.approx(0.100001)


def test_a_released_model_says_that_its_range_is_unknown():
    with pytest.warns(ExtrapolationWarning, match="fitted on is unknown"):
        assert Model.load(RELEASED).predict(Work(1e5, 2e4)) == pytest.approx(3.5)


@pytest.mark.parametrize("ends", [[1], [2, 1], [1, None], [1, "2"], 3, [1, 2, 3]])
def test_a_damaged_range_is_refused(ends, tmp_path):
    data = json.loads(RELEASED.read_text()) | {"ranges": {"MACs": ends}}
    (tmp_path / "m.json").write_text(json.dumps(data))
    with pytest.raises(EnergyError, match=r"cannot be read as a model.*MACs"):
        Model.load(tmp_path / "m.json")


def test_the_command_warns_and_gives_no_error_bar_outside_the_range(model_command):
    pytest.importorskip("tltorch")
    assert model_command("a.json", "--kind=macs", "-om.json", a=results([1, 2, 3, 5]))[0] == 0
    _, inside = model_command("--load=m.json", LAYER.format(100))
    assert "±" in inside
    assert "warning" not in inside
    _, outside = model_command("--load=m.json", LAYER.format(1000))
    assert "±" not in outside
    assert "warning: outside the fitted range" in outside
    assert "reference MACs is 3.69 G, and the fit saw 100 M to 500 M" in outside
    assert "fitted on is unknown" in model_command(f"--load={RELEASED}", LAYER.format(1))[1]


def test_a_negative_prediction_of_the_energy_spent_keeps_its_sign(model_command):
    pytest.importorskip("tltorch")
    Model("macs", False, {"constant": -2.0, "MACs": 0.0}, 0.0, "m", "measured").save("m.json")
    assert "takes -2.00 J" in model_command("--load=m.json", LAYER.format(1))[1]


def test_every_file_is_read_once(model_command):
    code, text = model_command("a.json", "b.json", "./a.json", a=results([1, 2]), b=results([3]))
    assert code == 0
    assert "9 results of 3 shapes" in text
    assert model_command("a.json", "b.json", "-ob.json")[0] == 2


def test_a_file_that_adds_nothing_is_named(model_command):
    _, text = model_command("a.json", "b.json", a=results([1, 2]), b=results([3], references=False))
    assert "warning: b.json adds nothing" in text
    assert "a.json" not in text


def test_a_repeated_test_is_compared_with_the_reference_of_its_own_run():
    fit = fit_models(results([1, 2, 3]), results([1, 2, 3], watts=3))["linear-calculated"]
    assert len(fit.actual) == 18
    assert fit.model.coefficients["MACs saved"] == pytest.approx(2e-9)
    assert fit.r2 == pytest.approx(1)


def test_a_reference_may_be_in_another_run():
    records = results([1, 2, 3])
    assert fit_models(records[::2], records[1::2])["macs"].model.predicts_saving
