"""Compiled extensions and changed dependencies. uv works from a folder of wheels, offline."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from records import unwrapped
from repositories import AGAINST, REPORT, commit, install, verdicts, wheel
from uv import find_uv_bin

from pytest_energy import EnergyError
from pytest_energy.refs.prepare import prepare
from pytest_energy.refs.ref import Ref
from pytest_energy.workers.scratch import Scratch

# Any module of the standard library that is a shared library can stand in for a compiled one.
SPECS = map(importlib.util.find_spec, ("_bisect", "_heapq", "_ctypes", "_sqlite3", "_lzma"))
COMPILED = next((spec for spec in SPECS if spec and spec.origin.endswith(".so")), None)
needs_a_shared_library = pytest.mark.skipif(not COMPILED, reason="Python is linked statically")

SHOP = """
    import pathlib
    try:
        from . import {module}
        JOULES = int(pathlib.Path(__file__).with_name("cost.txt").read_text())
    except ImportError:
        JOULES = 3
"""
COMPILE = """
    import shutil

    def compile_into(folder):
        shutil.copy({origin!r}, f"{{folder}}/shop/{module}.so")
        shutil.copy("src/shop/fast.c", f"{{folder}}/shop/cost.txt")

    if __name__ == "__main__":
        compile_into("src")
"""
BACKENDS = {
    "setuptools": {
        "setup.py": """
            import runpy, setuptools, setuptools.command.build_py as build

            class Build(build.build_py):
                def run(self):
                    super().run()
                    runpy.run_path("compile.py")["compile_into"](self.build_lib)

            setuptools.setup(
                name="shop", package_dir={"": "src"}, cmdclass={"build_py": Build}
            )""",
    },
    "hatchling": {
        "pyproject.toml": """
            build-system = {requires = ["hatchling"], build-backend = "hatchling.build"}
            project = {name = "shop", version = "1"}
            tool.hatch.build = {artifacts = ["*.so", "cost.txt"], hooks.custom = {}}""",
        "hatch_build.py": """
            import runpy
            from hatchling.builders.hooks.plugin.interface import BuildHookInterface

            class Hook(BuildHookInterface):
                def initialize(self, *_):
                    runpy.run_path("compile.py")["compile_into"]("src")""",
    },
}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    (tmp_path / "wheels").mkdir()
    monkeypatch.setenv("PYTEST_ENERGY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_NO_BUILD_ISOLATION", "1")


def with_a_slower_extension(project, files=()):
    """It costs 1 J on main and 2 J today, and the fallback in Python 3 J."""
    project.ini("pythonpath = src")
    project.write("src/shop/__init__.py", SHOP.format(module=COMPILED.name))
    project.write("compile.py", COMPILE.format(module=COMPILED.name, origin=COMPILED.origin))
    project.write("src/shop/fast.c", "1")
    project.tests("import shop\ndef test_it(energy): energy(spend, shop.JOULES)")
    for name in files:
        project.write(name, files[name])
    commit(project)
    project.write("src/shop/fast.c", "2")
    subprocess.run([sys.executable, "compile.py"], check=True)


@needs_a_shared_library
def test_a_ref_that_falls_back_to_python_is_not_beaten(project):
    project.tests("def test_other(energy): energy(spend, 1)", "test_other.py")
    with_a_slower_extension(project)
    result = project.run(AGAINST, REPORT)
    assert verdicts(project) == {("it", None): "inconclusive", ("other", None): "pass"}
    unwrapped(result).fnmatch_lines([f"*extension {COMPILED.name} and main did not*"])
    assert "improved" not in result.stdout.str()


@needs_a_shared_library
def test_a_build_command(project):
    with_a_slower_extension(project)
    ref, command = Ref.find("main", project.path), "echo no compiler && exit 3"
    with Scratch() as scratch, pytest.raises(EnergyError, match=r"main \(exit code 3\):\nno comp"):
        prepare(ref, project.path, scratch, command, False, print)
    result = project.run(AGAINST, "--energy-build=python compile.py")
    result.stdout.fnmatch_lines(["Energy grew from 1.00 J to 2.00 J*"])
    result.stdout.fnmatch_lines([f"*main loaded {COMPILED.name} (compiled); today's code loaded*"])

    project.write("src/shop/cost.txt", "1")
    os.utime(project.path / f"src/shop/{COMPILED.name}.so", (1, 1))
    result = project.run(AGAINST, REPORT, "--energy-build=python compile.py")
    assert verdicts(project) == {("it", None): "inconclusive"}
    unwrapped(result).fnmatch_lines(["*fast.c is newer than today's *"])


@needs_a_shared_library
@pytest.mark.parametrize("backend", BACKENDS)
def test_an_install_builds_the_ref(project, backend):
    with_a_slower_extension(project, BACKENDS[backend])
    result = project.run(AGAINST, "--energy-install")
    result.stdout.fnmatch_lines(["Energy grew from 1.00 J to 2.00 J*"])


def bump(project, site, tmp_path, declare):
    for version, joules in (("1", 1), ("2", 7)):
        wheel(tmp_path / "wheels", "parser", version, {"parser.py": f"JOULES = {joules}"})
    install(site, "parser", "2", {"parser.py": "JOULES = 7"})
    project.tests("import parser\ndef test_it(energy): energy(spend, parser.JOULES)")
    declare(project, "1")
    commit(project)
    declare(project, "2")


def requirements(project, version):
    # The other line shows that what today's environment satisfies needs no index.
    project.write("requirements.txt", f"parser=={version}\npsutil\npytest-energy==99\n")


def pyproject(project, version):
    text = f"[project]\nname = 'app'\nversion = '1'\ndependencies = ['parser=={version}']"
    project.write("pyproject.toml", text)


def lock(project, version):
    project.write("pyproject.toml", "[project]\nname='app'\nversion='1'\ndependencies=['parser']")
    command = [find_uv_bin(), "lock", "--python", sys.executable, "-P", f"parser=={version}"]
    subprocess.run(command, check=True)


def test_a_bump_that_one_side_did_not_get_is_not_green(project, site, tmp_path):
    project.tests("def test_other(energy): energy(spend, 1)", "test_other.py")
    bump(project, site, tmp_path, requirements)
    result = project.run(AGAINST, REPORT)
    assert verdicts(project) == {("it", None): "inconclusive", ("other", None): "pass"}
    unwrapped(result).fnmatch_lines(["*main ran with parser 2, but *"])


def test_a_bump_of_what_only_the_test_runner_loads_is_no_doubt(project):
    pins = "pytest\npluggy=={0}\npackaging=={0}\ntyping-extensions=={0}"
    project.tests("import packaging\ndef test_it(energy): energy(spend, 1)")
    commit(project, {"requirements/dev.txt": pins.format("0.1")})
    project.write("requirements/dev.txt", pins.format("0.2"))
    assert project.run(AGAINST, "--energy-strict").ret == 0
    project.write("requirements.txt", "packaging==0.2")
    assert project.run(AGAINST).ret == 1


def test_an_install_catches_a_bump(project, site, tmp_path):
    bump(project, site, tmp_path, requirements)
    result = project.run(AGAINST, "--energy-install")
    result.stdout.fnmatch_lines(["Energy grew from 1.00 J to 7.00 J*"])
    result.stdout.fnmatch_lines(["*main loaded parser 1; today's code loaded parser 2"])


@pytest.fixture
def prepared(project, site, monkeypatch):
    """Installs main. Gives the sides, and whether its dependencies came from the cache."""
    monkeypatch.syspath_prepend(site)

    def prepared():
        said = []
        with Scratch() as scratch:
            ref = Ref.find("main", project.path)
            code = prepare(ref, project.path, scratch, None, True, said.append)
        return code, said[-1].startswith("reusing")

    return prepared


def a_group(project, version):
    project.write("pyproject.toml", f"[tool.poetry.group.test.dependencies]\nparser = '^{version}'")


def a_file(project, version):
    wheels = Path(os.environ["UV_FIND_LINKS"]).as_uri()
    project.write("requirements.txt", f"parser @ {wheels}/parser-{version}-py3-none-any.whl")


@pytest.mark.parametrize("declare", [pyproject, lock, a_group, a_file])
def test_an_install_takes_the_refs_version_from_any_file(
    project, site, tmp_path, prepared, declare
):
    bump(project, site, tmp_path, declare)
    code, _ = prepared()
    assert (code.old.layers[-1] / "parser.py").read_text() == "JOULES = 1"
    assert code.doubts({"parser": ""}, {"parser": ""}) == []


def test_an_install_is_kept_until_what_it_depends_on_changes(project, site, tmp_path, prepared):
    bump(project, site, tmp_path, requirements)
    assert not prepared()[1]
    requirements(project, "1")
    commit(project, {"notes.txt": "another commit"})
    requirements(project, "2")
    assert prepared()[1]
    commit(project, {"requirements.txt": "parser==3"})
    with pytest.raises(EnergyError, match=r"(?s)uv could not install main.*parser==3"):
        prepared()
    assert len(list((tmp_path / "cache/installs").iterdir())) == 1


def test_a_damaged_cache_is_built_again(project, site, tmp_path, prepared):
    def clean(folder):
        for file in folder.rglob("*.py"):
            file.unlink()

    bump(project, site, tmp_path, requirements)
    module = prepared()[0].old.layers[-1] / "parser.py"
    for damage in (
        lambda: clean(tmp_path / "cache"),
        lambda: module.write_text("JOULES = 7"),
        lambda: (clean(tmp_path / "uv"), shutil.rmtree(tmp_path / "cache")),
    ):
        damage()
        assert not prepared()[1] and module.read_text() == "JOULES = 1"
    assert prepared()[1]


def test_an_added_dependency_is_kept_from_the_ref(project, site):
    install(site, "slow", "1", {"slow.py": "JOULES = 5"})
    project.write("shop.py", "try:\n from slow import JOULES\nexcept ImportError:\n JOULES = 1")
    project.tests("import shop\ndef test_it(energy): energy(spend, shop.JOULES)")
    commit(project)
    project.write("requirements.txt", "slow")
    result = project.run(AGAINST, "--energy-install")
    result.stdout.fnmatch_lines(["Energy grew from 1.00 J to 5.00 J*"])
