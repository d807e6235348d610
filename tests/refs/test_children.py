"""The programs that a test starts, in a project that is installed for editing."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from repositories import AGAINST, REPORT, commit, install, verdicts

import pytest_energy

SHOW = "import shop; print(shop.JOULES)"

# What a worker does, without pytest: for each side and each case, a record of its own.
COMPARE = """
import json, os, pathlib, subprocess, sys
from pytest_energy.refs.prepare import prepare
from pytest_energy.refs.ref import Ref
from pytest_energy.workers.imports import Imports
from pytest_energy.workers.launch import OwnCode
from pytest_energy.workers.scratch import Scratch

def run(side, case):
    reading, writing = os.pipe()
    if not os.fork():
        try:
            fields = json.loads(json.dumps(vars(side), default=str))
            python, _ = fields.pop("python"), fields.pop("first")
            os.chdir(side.tree)
            (finder := OwnCode(**fields)).install(sys.path)
            finder.pass_on(python)
            imports = Imports()
            exec(case)
            os.write(writing, json.dumps(imports.news()).encode())
        finally:
            os._exit(0)
    os.close(writing)
    return json.loads(open(reading).read())

USUAL, WORK = sys.executable, pathlib.Path.cwd().resolve()
def start(*words, **options):
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL, **options)

with Scratch() as scratch:
    code = prepare(Ref.find("main", WORK), WORK, scratch, None, False, print)
    doubts = {
        case: [each.cause for each in code.doubts(run(code.old, case), run(code.new, case))]
        for case in sys.argv[1:]
    }
pathlib.Path("out.json").write_text(json.dumps(doubts))
"""


@pytest.fixture
def python(project, tmp_path, monkeypatch):
    """An environment that has this one's packages, `parser`, and the project with its command."""
    venv.create(folder := tmp_path / "env", symlinks=True)
    python, packages = folder / "bin/python", next(folder.rglob("site-packages"))
    paths = [project.path / "src", Path(pytest_energy.__file__).parents[1], *site.getsitepackages()]
    (packages / "editable.pth").write_text("\n".join(map(str, paths)))
    install(packages, "parser", "2", {"parser.py": ""})
    scripts = {"../../../bin/shop": f"#!{python}\n{SHOW}", "../../../bin/shop-fast": ""}
    install(packages, "shop", "1", scripts)
    shutil.copy(shutil.which("true"), folder / "bin/shop-fast")
    for name in ("shop", "shop-fast"):
        (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(python.parent), prepend=os.pathsep)
    project.write("pyproject.toml", "[project]\nname = 'shop'")
    project.write("src/shop/__init__.py", "JOULES = 1")
    return python


def test_the_refs_children_run_the_refs_code(project, python, monkeypatch):
    project.tests(f"""
        import os, pathlib, shlex, subprocess, sys

        def test_it(energy):
            show, path = [sys.executable, "-c", {SHOW!r}], {{"PATH": os.environ["PATH"]}}
            (joules,) = {{
                subprocess.check_output([sys.executable, "-I", *show[1:]]),
                subprocess.check_output(show, env={{}}),
                subprocess.check_output(["shop"], env=path),
                subprocess.check_output([pathlib.Path(sys.executable).with_name("shop")], env={{}}),
                subprocess.check_output(shlex.join(["python", "-E", *show[1:]]), shell=True),
            }}
            energy(spend, int(joules))
    """)
    commit(project)
    project.write("src/shop/__init__.py", "JOULES = 2")
    monkeypatch.setattr(sys, "executable", str(python))
    project.run(AGAINST, REPORT)
    assert verdicts(project) == {("it", None): "regressed"}
    check = project.results()[0]["checks"]["joules"]
    assert (check["old"], check["new"]) == pytest.approx((1, 2))


def test_a_child_is_doubted_only_if_it_may_have_run_the_wrong_code(project, python):
    def write(version):
        project.write("requirements.txt", f"parser=={version}")
        for name in ("job.py", "fast.c"):
            project.write(name, version)

    write("1")
    commit(project)
    write("2")
    bump, usual = "main ran with parser 2", "on main, a child process ran today's code"
    unseen = [bump, "fast.c changed, and a child"]
    cases = {
        "start('git', 'version'); start('sleep', '0'); os.system('true')": [],
        "start(sys.executable, '-c', 'pass'); start(USUAL, '-I', '-c', 'pass', env={})": [],
        "start(sys.executable, '-I', '-c', 'import shop'); start('shop')": [],
        "start(sys.executable, 'job.py')": [],
        "start(sys.executable, '-I', '-c', 'import parser')": [bump],
        "os.wait() if os.fork() else (__import__('parser'), os._exit(0))": [bump],
        "start(USUAL, '-c', 'import shop')": unseen,
        "start(USUAL, '-I', '-c', 'import shop')": [bump, usual, unseen[1]],
        "os.system(f'{USUAL} -E job.py')": [bump, usual, unseen[1]],
        "start(os.path.dirname(USUAL) + '/shop', env={})": [bump, usual, unseen[1]],
        "start(sys.executable, WORK / 'job.py')": [
            "on main, a child process was given today's job"
        ],
        "start('shop-fast')": ["both sides loaded the very same shop-fast"],
    }
    os.utime(project.path / "fast.c", (1, 1))
    subprocess.run([python, "-c", COMPARE, *cases], check=True)
    for case, causes in json.loads((project.path / "out.json").read_text()).items():
        assert len(causes) == len(cases[case]), (case, causes)
        assert all(map(str.startswith, causes, cases[case])), (case, causes)


def test_where_no_bytecode_is_to_be_written_neither_side_compiles_twice(
    project, python, monkeypatch
):
    project.write("src/shop/__init__.py", "")
    commit(project)
    subprocess.run([python, "-m", "compileall", "-q", "src"], check=True)  # today's side alone
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    watch = "sys.addaudithook(lambda event, _: event == 'compile' and os._exit(1))"
    case = (
        "start(sys.executable, '-c', 'import shop');"
        f"start(sys.executable, '-c', {f'import os, sys; {watch}; import shop'!r});"
        "assert side.tree == WORK or not list(side.tree.rglob('*.pyc'))"
    )
    subprocess.run([python, "-c", COMPARE, case], check=True)
    assert json.loads((project.path / "out.json").read_text()) == {case: []}
