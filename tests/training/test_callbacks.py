"""`EnergyCallback` in both trainers."""

import csv
import json
import pickle
import shutil
import sys
from importlib import import_module

import pytest
import tiny
from simulators import codes

from pytest_energy import EnergyError
from pytest_energy.results.file import read_results

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def callback(powercap, spend, tmp_path):
    def make(library, **options):
        kind = import_module(f"pytest_energy.{library}").EnergyCallback
        return kind(tmp_path / "energy.json", sources=powercap.source, **options)

    return make


def joules(figures):
    return pytest.approx({name: each.joules for name, each in figures.items()})


def saved(folder):
    read_results(folder / "energy.json")
    return json.loads((folder / "energy.json").read_bytes())["training"]


def test_hugging_face(callback, spend, tmp_path):
    from transformers import TrainerCallback

    class Logger(TrainerCallback):
        """It comes first, as TensorBoard's does."""

        def on_log(self, *args, logs, **kwargs):
            seen.append(dict(logs))

    seen, energy = [], callback("transformers")
    trainer = tiny.hugging_face(tmp_path, [Logger(), energy], spend)
    trainer.train()
    run = energy.recorder
    assert joules(run) == {"train": 20, "evaluate": 3, "save": 9} == joules(energy.job)
    assert [(run[name].count, run[name].units) for name in run] == [(6, 20), (3, 12), (3, 0)]
    expected = {"joules": 32, "joules_per_step": 20 / 6, "joules_per_sample": 1}
    expected |= {"joules_per_epoch": 10, "estimated": 0, "lower_bound": 0}
    for found in (saved(tmp_path), {n.removeprefix("energy/"): v for n, v in seen[-1].items()}):
        assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert [log["energy/joules"] for log in seen[:3]] == pytest.approx([4, 8, 9])

    spend(7)
    trainer.evaluate({"a": tiny.data(4), "b": tiny.data(8)})
    trainer.predict(tiny.data(4))
    trainer.save_model()
    assert joules(run) == {"train": 20, "evaluate": 6, "save": 12, "predict": 1}
    assert (saved(tmp_path)["joules"], run.between.joules) == pytest.approx((39, 7))
    assert joules(pickle.loads(pickle.dumps(energy)).recorder) == joules(run).expected

    trainer.remove_callback(energy)
    trainer.evaluate()
    assert run.total.joules == pytest.approx(39)


@pytest.mark.parametrize("restore", [False, True])
def test_hugging_face_crashes_and_resumes(callback, spend, tmp_path, restore):
    trainer = tiny.hugging_face(tmp_path, [], spend, crash_after=5)
    trainer.add_callback(callback("transformers"))
    with pytest.raises(ZeroDivisionError):
        trainer.train()
    assert (saved(tmp_path)["joules"], saved(tmp_path)["ended"]) == (pytest.approx(14), False)

    energy, options = callback("transformers"), {"restore_callback_states_from_checkpoint": restore}
    tiny.hugging_face(tmp_path, [energy], spend, **options).train(resume_from_checkpoint=True)
    assert joules(energy.recorder) == {"train": 20, "evaluate": 3, "save": 9, "discarded": 2}
    assert energy.recorder["train"].count == 6 and saved(tmp_path)["ended"]
    figures = energy.figures()
    assert (figures["joules"], figures["joules_per_epoch"]) == pytest.approx((34, 10))


def test_a_checkpoint_without_figures_gives_a_lower_bound(callback, spend, tmp_path):
    tiny.hugging_face(tmp_path, [], spend).train()
    shutil.rmtree(tmp_path / "checkpoint-6")
    energy = callback("transformers")
    tiny.hugging_face(tmp_path, [energy], spend).train(resume_from_checkpoint=True)
    assert energy.job.total.is_lower_bound and "resumed-uncounted" in codes(energy.job)
    assert energy.figures()["joules_per_epoch"] == pytest.approx(10)


def test_lightning_crashes_resumes_and_tests(callback, spend, tmp_path):
    trainer, module = tiny.lightning(tmp_path, [callback("lightning")], spend, crash_after=7)
    with pytest.raises(ZeroDivisionError):
        trainer.fit(module)
    assert saved(tmp_path)["joules"] == pytest.approx(10 + 1 + 3 + 4)

    energy, checkpoint = callback("lightning"), tmp_path / "epoch=0.ckpt"
    trainer, module = tiny.lightning(tmp_path, [energy], spend)
    trainer.fit(module, ckpt_path=checkpoint, weights_only=True)
    run = energy.recorder
    assert joules(run) == {"train": 20, "evaluate": 2, "save": 6, "discarded": 4}
    assert (run["train"].count, run["train"].units, run["evaluate"].units) == (6, 20, 8)
    with (tmp_path / "lightning_logs/version_0/metrics.csv").open() as file:
        logged = [float(row["energy/joules_per_epoch"]) for row in csv.DictReader(file)]
    assert logged == pytest.approx([10] * 4)

    trainer.test(module, ckpt_path=checkpoint, verbose=False)
    assert saved(tmp_path)["joules"] == pytest.approx(33)


def test_another_programs_file_is_refused_before_the_run(callback, tmp_path):
    (tmp_path / "energy.json").write_text("{}")
    with pytest.raises(EnergyError, match="is no report"):
        callback("transformers")


@pytest.mark.parametrize("library", ["transformers", "lightning"])
def test_without_its_library_the_import_says_what_to_install(library, monkeypatch):
    monkeypatch.delitem(sys.modules, f"pytest_energy.{library}", raising=False)
    for name in (library, f"{library}.pytorch"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(EnergyError, match=rf"from the \[{library}\] extra"):
        import_module(f"pytest_energy.{library}")
