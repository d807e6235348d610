"""Profiles and traces. The workloads spend known CPU time, whatever the machine's speed."""

import hashlib
import json
import mmap
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from records import AWKWARD, readings, record
from repositories import REPORT

from pytest_energy import EnergyError, Profile, measure
from pytest_energy.instruments import trace
from pytest_energy.instruments.profile import sampler
from pytest_energy.profiles import flame
from pytest_energy.results.profile import Frame

DATA = bytes(2**20)


def interpreted(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))


def native(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        hashlib.sha256(DATA)


def waits(seconds):
    time.sleep(seconds)


def shares(result):
    return {each.name: each.share for each in result.profile.functions}


def test_threads_and_native_code_count_and_waiting_does_not():
    interval = sys.getswitchinterval()
    with measure("work", sources="estimate:10", profile=True) as result:
        other = threading.Thread(target=native, args=(0.4,))
        other.start()
        waits(0.2)
        interpreted(0.6)
        other.join()
    found = shares(result)
    assert (found["interpreted"], found["native"]) == pytest.approx((0.6, 0.4), abs=0.15)
    assert found.get("waits", 0) < 0.1 and sys.getswitchinterval() == interval
    assert sum(each.joules for each in result.profile.functions) == pytest.approx(result.joules)
    first = result.profile.functions[0]
    assert (first.file, first.line) == (__file__, globals()[first.name].__code__.co_firstlineno)
    assert not [
        each for each in result.profile.functions if "pytest" in each.file.replace(__file__, "")
    ]
    assert pickle.loads(pickle.dumps(result)).profile == result.profile
    assert re.search(r"interpreted +\S*test_profile.py:\d+", str(result.profile))


@pytest.mark.skipif(not sampler.HAS_THREAD_CLOCKS, reason="needs a clock for each thread")
def test_a_thread_may_end_in_the_middle_of_a_sample(monkeypatch):
    go, gone = threading.Event(), threading.Event()
    usual = threading.stack_size(2**26)  # too large for glibc to keep mapped once it has ended
    (worker := threading.Thread(target=go.wait, daemon=True)).start()
    threading.stack_size(usual)

    def is_background(codes, original=sampler.is_background):
        if not go.is_set():
            go.set()
            worker.join()
            time.sleep(0.05)
            gone.set()
        return original(codes)

    monkeypatch.setattr(sampler, "is_background", is_background)
    with measure(sources="estimate", profile=True) as result:
        gone.wait()
    assert result.profile.samples


def test_profiles_that_overlap_give_the_switch_interval_back():
    usual = sys.getswitchinterval()
    first, second = (measure(sources="estimate", profile=True) for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__()
    assert sys.getswitchinterval() == pytest.approx(usual, rel=0.01)


@pytest.mark.parametrize(("pause", "undone"), [(0, False), (0.02, False), (0.02, True)])
def test_the_programs_own_switch_interval_stays(request, pause, undone):
    usual = sys.getswitchinterval()
    request.addfinalizer(lambda: sys.setswitchinterval(usual))
    with measure(sources="estimate", profile=True):
        saved = sys.getswitchinterval()
        sys.setswitchinterval(0.02)
        waits(pause)
        assert sys.getswitchinterval() == pytest.approx(0.02)
        if undone:
            sys.setswitchinterval(saved)
    assert sys.getswitchinterval() == pytest.approx(usual if undone else 0.02)


def test_without_a_clock_for_each_thread(monkeypatch):
    monkeypatch.setattr(sampler, "HAS_THREAD_CLOCKS", False)
    monkeypatch.setattr("pytest_energy.instruments.frames.HAS_THREAD_CLOCKS", False)
    with measure(sources="estimate", profile=True) as result:
        interpreted(0.3)
        waits(0.2)
    assert shares(result)["interpreted"] > 0.7


def test_what_no_function_did_has_a_row_of_its_own(powercap):
    code = "import time\nwhile time.process_time() < 0.2: pass"
    with measure(sources="estimate", profile=True) as result:
        subprocess.run([sys.executable, "-S", "-c", code])
    assert result.profile.functions[0].name == "(child processes)"

    powercap.zone("intel-rapl:0", "package-0")
    with measure(sources=powercap.source, profile=True) as result:
        waits(0.3)
    assert result.profile.functions[0].name == "(waiting)"
    assert max(result.profile.shares, key=result.profile.shares.get)[-2].name == "waits"

    with_gpu = replace(result, joules=4.0, domains=readings({"cpu:0": 1.0, "gpu:0": 3.0}))
    assert (shares(with_gpu)["(GPU)"], sum(shares(with_gpu).values())) == pytest.approx((0.75, 1))
    assert {each.joules for each in replace(result, joules=None).profile.functions} == {None}


def made_up(leaf="leaf", joules=10.0):
    main, a, b = Frame("main", "m.py", 1), Frame(leaf, leaf, 5), Frame("other", "m.py", 9)
    return Profile({(main, a): 0.5, (main, b, b): 0.3, (main,): 0.2}, 100, joules, leaf)


def test_own_and_total_joules_count_recursion_once():
    rows = [(each.name, each.joules, each.total_joules) for each in made_up().functions]
    assert rows == [("leaf", 5, 5), ("other", 3, 3), ("main", 2, 10)]
    small = Profile.from_dict(made_up().to_dict(most_stacks=2))
    assert len(small.shares) == 2 and sum(small.shares.values()) == pytest.approx(1)


def test_speedscopes_format(tmp_path):
    made_up().save(tmp_path / "p.json")
    data = json.loads((tmp_path / "p.json").read_text())
    (found,), frames = data["profiles"], data["shared"]["frames"]
    stacks = [";".join(frames[index]["name"] for index in each) for each in found["samples"]]
    assert dict(zip(stacks, found["weights"], strict=True)) == pytest.approx(
        {"main;leaf": 5e6, "main;other;other": 3e6, "main": 2e6}
    )
    assert (found["type"], found["endValue"]) == ("sampled", pytest.approx(1e7))
    with pytest.raises(EnergyError, match=r"must end in \.html"):
        made_up().save(tmp_path / "p.svg")


def tags(text):
    parser, found = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: found.append((tag, *dict(attributes)))
    parser.feed(text)
    return found


@pytest.mark.parametrize("awkward", AWKWARD, ids=lambda text: ascii(text)[:20])
def test_a_flame_graph_and_a_notebook_keep_text_as_text(awkward):
    assert tags(flame.page(made_up(awkward))) == tags(flame.page(made_up()))
    assert tags(made_up(awkward)._repr_html_()) == tags(made_up()._repr_html_())
    results = [record(name=text, warnings=[text]).figures for text in (awkward, "plain")]
    assert tags(results[0]._repr_html_()) == tags(results[1]._repr_html_())


def test_a_differential_graph_colours_what_grew():
    before = replace(
        made_up(),
        shares={(Frame("main"), Frame("leaf")): 0.2, (Frame("main"), Frame("other")): 0.8},
        joules=5,
    )
    leaf, other = flame.graph(made_up(), before)["root"]["calls"][0]["calls"]
    assert "1.00 J → 5.00 J" in leaf["title"] and "--hue:0;" in leaf["style"]
    assert "4.00 J → 3.00 J" in other["title"] and "--hue:215;" in other["style"]


BURN = """
import time
def burn(seconds=0.002):
    end = time.thread_time() + seconds
    while time.thread_time() < end: pass
"""


def test_the_option_profiles_each_gated_result_in_a_pass_of_its_own(project):
    project.write("shop.py", BURN)
    project.tests("""
        import shop, time
        def slow_setup(): [time.thread_time() for _ in range(9000)]
        def test_call(energy): energy.benchmark(shop.burn, setup=slow_setup)

        @pytest.mark.energy
        def test_body(): shop.burn(0.1)

        @pytest.mark.energy
        def test_once(tmp_path): (tmp_path / "folder").mkdir()
    """)
    options = "--energy-source=estimate", "--energy-report=out.html", "--energy-save=base.json"
    project.run("--energy-profile", REPORT, *options).assert_outcomes(passed=3)
    for result in project.results()[:2]:
        functions = Profile.from_dict(result["profile"]).functions
        assert functions[0].name == "burn" and "slow_setup" not in {each.name for each in functions}
    assert (project.path / "out.html").read_text("utf-8").count('<div class="flame">') == 3
    assert not any("profile" in result for result in project.results("base.json"))


def test_the_command_runs_a_script_or_a_module(tmp_path):
    ending = "import sys\nburn(0.1)\nprint(__name__, sys.argv[1:])\nsys.exit(3)"
    (tmp_path / "job.py").write_text(BURN + ending)
    for target in (["job.py"], ["-m", "job"]):
        command = [
            sys.executable,
            "-m",
            "pytest_energy",
            "profile",
            "-o",
            "p.html",
            *target,
            "-o",
            "x",
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (3, "__main__ ['-o', 'x']\n")
        assert re.search(r"burn +job.py:3", done.stderr) and "runpy" not in done.stderr
    assert ">burn</button>" in (tmp_path / "p.html").read_text("utf-8")


@pytest.mark.parametrize(
    "ending",
    [
        "Thread(target=work).start(); sys.exit()",
        "Thread(target=work).start(); 1 / 0",
        "Thread(target=lambda: time.sleep(0.1) or Thread(target=work).start()).start()",
        "pool = ThreadPoolExecutor(); pool.submit(work)",
        "manager = Manager(); get_context('spawn').Process(target=work).start()",
        "os.chdir('..'); open(__file__).close(); work()",
    ],
)
def test_the_command_follows_a_script_to_where_python_would_end(tmp_path, ending):
    script = f"""
import os, sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Manager, get_context
from threading import Thread
def work():
    time.sleep(0.2)
    print("worked", file=sys.stderr, flush=True)
if __name__ == "__main__":
    {ending}
"""
    (tmp_path / "job.py").write_text(BURN + script)
    command = [sys.executable, "-m", "pytest_energy", "profile", "-o", "p.html", "job.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.search(r"^worked\n.*^job.py: ", done.stderr, re.S | re.M), done.stderr
    assert done.returncode == ("1 / 0" in ending) and (tmp_path / "p.html").exists()


def test_a_trace_is_bounded_and_adds_up(monkeypatch, tmp_path):
    monkeypatch.setattr(trace, "_MOST_SLICES", 4)
    monkeypatch.setattr(trace, "_MOST_WINDOWS", 2)
    with measure("$\\outer", sources="estimate:10", trace=True) as result:
        held = mmap.mmap(-1, 50_000_000)  # new pages, whatever the heap has free
        held[:] = b"x" * len(held)
        for _ in range(3):
            with measure("$\\inner$", sources="estimate:10", memory=False):
                interpreted(0.1)
    found = result.trace
    lengths = [b - a for a, b in zip([0, *found.seconds], found.seconds, strict=False)]
    joules = sum(watts * seconds for watts, seconds in zip(found.watts, lengths, strict=True))
    assert len(found.seconds) <= 4 and joules == pytest.approx(result.joules, rel=0.1)
    assert found.memory[-1] > 0.8 * len(held)
    assert [name for name, _, _ in found.windows] == ["$\\inner$"] * 2 and found.unmarked == 1
    found.plot(tmp_path / "trace.png")
    assert (tmp_path / "trace.png").read_bytes().startswith(b"\x89PNG")


def test_the_cell_magic(tmp_path):
    code = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("%load_ext pytest_energy")
done = shell.run_cell("%%energy m --profile --source estimate\\nx = sum(range(10**6))\\nx + 1")
assert done.result == shell.user_ns["x"] + 1 and shell.user_ns["m"].profile.joules > 0
assert "<table>" in shell.display_formatter.format(shell.user_ns["m"])[0]["text/html"]
assert not shell.run_cell("%%energy\\n1 / 0").success
"""
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"IPYTHONDIR": str(tmp_path)}
    )
