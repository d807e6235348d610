"""A baseline loses no result: not to another run, and not to a crash."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import psutil
from records import record, run

from pytest_energy.plugin.saving import Saver
from pytest_energy.results import keeper
from pytest_energy.results.file import merge_into, read_results

SAVE_MANY = """
import sys
from pathlib import Path
from pytest_energy.results.file import merge_into
from records import record, run
print(flush=True)
input()
for index in range(20):
    merge_into(Path(sys.argv[1]), run(record(f"{sys.argv[1]} {sys.argv[2]} {index}")))
"""


def test_two_saves_at_once_keep_all_results_and_leave_nothing_else(tmp_path):
    (real := tmp_path / "real" / "base.json").parent.mkdir()
    other = real
    if sys.platform != "win32":  # where a link needs a privilege
        (other := tmp_path / "link.json").symlink_to(real)
    code = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r}){SAVE_MANY}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    savers = [
        subprocess.Popen([sys.executable, "-c", code, path, who], **pipes)
        for path, who in ((real, "one"), (other, "two"))
    ]
    for saver in savers:
        saver.stdout.readline()
    for saver in savers:
        saver.stdin.write(b"\n")
        saver.stdin.flush()
    for saver in savers:
        saver.communicate()
    assert len(read_results(real).records) == 40
    assert set(tmp_path.rglob("*")) == {real.parent, real, other}


def test_results_so_far_outlive_a_crash_beside_a_fake_file_system_and_clock(project):
    project.tests("""
        import os
        from freezegun import freeze_time

        @pytest.fixture(scope="module")
        def faked(fs_module):
            with freeze_time("2001-01-01"):
                yield

        def test_real(energy): energy(spend, 1)
        def test_faked(faked, energy): energy(spend, 2)
        def test_crash(faked): os._exit(70)
    """)
    assert project.run("--energy-save=base.json", plugins=["pyfakefs.pytest_plugin"]).ret == 70
    saved = {result["id"]: result["history"] for result in project.results("base.json")}
    assert saved == {"test_it.py::test_real": [], "test_it.py::test_faked": []}


def test_a_run_is_one_entry_of_the_history_and_leaves_the_tests_no_child(tmp_path):
    merge_into(path := tmp_path / "base.json", run(record("a", 1.0), record("b", 1.0)))
    children = psutil.Process().children(recursive=True)
    saver = Saver(path)
    assert set(psutil.Process().children(recursive=True)) <= set(children)
    for test in "ab":
        saver.add([record(test, 2.0, start=10)], {"cpu": "Some CPU"})
    assert "saved 2 " in saver.finish(run())
    for saved in read_results(path).records:
        assert (saved.figures.joules, [entry["joules"] for entry in saved.history]) == (2, [1])


def test_a_long_run_is_written_in_ever_larger_batches_and_whole_when_it_dies(tmp_path, monkeypatch):
    """In made-up time, a test takes 10 ms, and a write 0.1 ms for each result in the file."""
    now, sizes = [0.0], []

    class Answers(io.BytesIO):
        def flush(self):
            now[0] += 0.01

    def merge(path, results):
        merge_into(path, results)
        sizes.append(len(results.records) + (sizes[-1] if sizes else 0))
        now[0] += 1e-4 * sizes[-1]

    monkeypatch.setattr(keeper, "merge_into", merge)
    monkeypatch.setattr(keeper, "monotonic", lambda: now[0])
    monkeypatch.setattr(keeper, "_SMALL_BYTES", 5000)
    orders = b"".join(pickle.dumps(run(record(f"t{index}"))) for index in range(500))
    keeper.serve(path := tmp_path / "base.json", io.BytesIO(orders), Answers())
    assert len(read_results(path).records) == 500
    assert sum(sizes) < 10 * 500
