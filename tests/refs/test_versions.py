"""Which changes to dependency files put a test in doubt. Only what it loaded counts."""

import json

import pytest
from repositories import commit, install

from pytest_energy import EnergyError
from pytest_energy.refs.declared import read_needs
from pytest_energy.refs.dependencies import Dependencies
from pytest_energy.refs.layout import Layout
from pytest_energy.refs.versions import Versions
from pytest_energy.workers.side import Side

POETRY = "[tool.poetry.dependencies]\nlib = "
GROUP = "[tool.poetry.group.test.dependencies]\nlib = "
PROJECT = "[project]\nname = 'app'\ndependencies = ['lib>=1']\n"
EXTRA = PROJECT + "[project.optional-dependencies]\n"
LOCK = "[[package]]\nname = 'lib'\nversion = '{}'\n"
URL = "https://example.invalid/lib"
HERE, ELSEWHERE = "python_version >= '3'", "python_version < '3'"


@pytest.fixture
def doubts(tmp_path, monkeypatch):
    """Of a test that loads `lib`, which is installed as 3.1, between two texts of a file."""
    work, tree, site = (tmp_path / name for name in ("work", "tree", "site-packages"))
    commit(work)
    for name in ("lib", "tool", "colours", "speedup", "pytest"):
        install(site, name, "3.1", {f"{name}.py": ""})
    for name, needs in (("pytest", "colours"), ("lib", "speedup; extra == 'fast'")):
        with (site / f"{name}-3.1.dist-info/METADATA").open("a") as details:
            details.write(f"Requires-Dist: {needs}\n")

    def doubts(name, then, today, layer=None):
        for top, text in ((tree, then), (work, today)):
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(text)
        with monkeypatch.context() as patch:
            patch.setattr("sys.path", [str(site)])
            layout = Layout(work, tree, "HEAD", work)
            old = Side(work, tree, layers=[layer] if layer else [])
            versions = Versions("main", old, layout, Dependencies(layout, "main"))
        loaded = {"lib", "colours", "speedup", "pytest"}
        return list(versions.doubts(loaded, loaded))

    return doubts


def changing(name, text, then, today):
    return pytest.param(
        name, text.replace("$", then), text.replace("$", today), id=f"{name}:{then}"
    )


def forks(key, marker):
    """The same two versions, of which `$` is the one for this Python."""
    entries = [LOCK.format(v) + f"{key} = {marker}\n".replace("M", f"M{v}") for v in ("2", "3.1")]
    text = "".join(entries)
    then = text.replace("M2", HERE).replace("M3.1", ELSEWHERE)
    return then, text.replace("M2", ELSEWHERE).replace("M3.1", HERE)


@pytest.mark.parametrize(
    ("name", "then", "today"),
    [
        changing("pyproject.toml", POETRY + "'$'", "^2.10", "^3.0"),
        changing("pyproject.toml", GROUP + "{version = '$'}", "~3.0", "~3.1"),
        changing("pyproject.toml", POETRY + "'^1 || $'", "^2", "^3"),
        changing("pyproject.toml", POETRY + "[{version = '$', python = '^3'}]", "2.*", "*"),
        changing("pyproject.toml", GROUP + f"{{git = '{URL}', tag = '$'}}", "v1", "v2"),
        changing(
            "pyproject.toml", f"tool.uv.sources.lib = [{{git = '{URL}', rev = '$'}}]", "a", "b"
        ),
        changing("pyproject.toml", EXTRA + "test = ['lib==$']", "2", "3.1"),
        changing("pyproject.toml", "project.dependencies = ['$']", "lib", "lib[fast]"),
        changing("pyproject.toml", "tool.hatch.envs.test.dependencies = ['lib$']", "<3", ""),
        changing("Pipfile", f"[packages]\nlib = {{git = '{URL}', ref = '$'}}", "v1", "v2"),
        changing("requirements.txt", f"lib @ git+{URL}@$", "v1", "v2"),
        changing("requirements.txt", f"-e git+{URL}@$#egg=lib", "v3", "v4"),
        changing("requirements.txt", f"git+{URL}@$", "v5", "v6"),
        changing("requirements.txt", "wheels/lib-$-py3-none-any.whl", "2", "3.1"),
        changing("ci/requirements.txt", "lib==$", "2", "3.1"),
        changing("setup.py", "V = '$'\nsetup(install_requires=[f'lib=={V}'])", "2", "3.1"),
        changing("setup.py", "N = []\nN += ['lib==$']\nsetup(install_requires=N)", "1", "3.1"),
        changing("uv.lock", LOCK.format("3.1") + f"source = {{git = '{URL}#$'}}", "a", "b"),
        changing("pdm.lock", LOCK.format("3.1") + f"git = '{URL}'\nrevision = '$'", "a", "b"),
        changing("Pipfile.lock", '{"default": {"lib": {"git": "x", "ref": "$"}}}', "a", "b"),
        ("poetry.lock", *forks("markers", '{main = "M"}')),
        ("uv.lock", *forks("resolution-markers", '["M"]')),
    ],
)
def test_a_change_that_both_sides_ran_without_asks_for_an_install(doubts, name, then, today):
    (doubt,) = doubts(name, then, today)
    assert doubt.remedy == "add --energy-install" and URL not in doubt.cause


@pytest.mark.parametrize(
    ("name", "then", "today"),
    [
        changing("pyproject.toml", POETRY + "'$'", "^3.0", "^3.1"),
        changing("pyproject.toml", POETRY + "[{version = '$', python = '<3'}]", "1", "2"),
        changing("pyproject.toml", PROJECT + "version = '$'  # $", "1", "2"),
        changing("pyproject.toml", EXTRA + "docs = ['lib==$']", "2", "3.1"),
        changing("pyproject.toml", EXTRA + "legacy = ['lib==$']", "1.1", "1.2"),
        changing(
            "pyproject.toml", f"tool.uv.sources.tool = {{git = '{URL}', tag = '$'}}", "a", "b"
        ),
        changing("requirements.txt", f"# $\ngit+{URL}\nlib>=2  # $", "one", "two"),
        changing("requirements.txt", "tool==$\nabsent==$\npytest==$", "2", "3.1"),
        changing("requirements.txt", f"lib==$; {ELSEWHERE}\n-e .[$]", "1", "2"),
        changing("requirements-docs.txt", "lib==$", "2", "3.1"),
        changing("docs/requirements.txt", "lib==$", "2", "3.1"),
        changing("service/requirements.txt", "lib==$", "1", "2"),
        changing("tests/data/broken/pyproject.toml", "[$", "1", "2"),
        changing("setup.py", "V = '$'\nsetup(version=V, install_requires=read('x'))", "1", "2"),
        changing("uv.lock", LOCK.format("$").replace("lib", "colours"), "2", "3.1"),
        changing("uv.lock", LOCK.format("3.1") + "source = {registry = '$'}", "one", "two"),
    ],
)
def test_a_change_that_cannot_hide_anything_raises_no_doubt(doubts, name, then, today):
    assert doubts(name, then, today) == []


def test_a_stale_environment_is_named(doubts):
    (doubt,) = doubts("pyproject.toml", POETRY + "'^3'", POETRY + "'^4'")
    assert doubt.cause == "today's code ran with lib 3.1, but its pyproject.toml has <5,>=4"


@pytest.mark.parametrize("name", ["environment.yml", "pixi.lock", "requirements-dev.txt"])
def test_what_no_install_can_take_is_left_to_the_user(doubts, tmp_path, name):
    (doubt,) = doubts(name, "- mkl=1=a", "- mkl=1=b", layer=tmp_path / "layer")
    assert name in doubt.cause and "--energy-accept" in doubt.remedy


@pytest.mark.parametrize(("commits", "is_doubted"), [("ab", False), ("aa", True), ("b", True)])
def test_an_installed_revision_must_differ_from_todays(doubts, tmp_path, commits, is_doubted):
    for folder, revision in zip(("site-packages", "layer"), commits, strict=False):
        origin = json.dumps({"url": URL, "vcs_info": {"commit_id": revision}})
        files = {"lib.py": "", "lib-3.1.dist-info/direct_url.json": origin}
        install(tmp_path / folder, "lib", "3.1", files)
    texts = (f"lib @ git+{URL}@{tag}" for tag in ("v1", "v2"))
    assert bool(doubts("requirements.txt", *texts, layer=tmp_path / "layer")) == is_doubted


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", "[project"), ("poetry.lock", "<<<<<<< HEAD"), ("uv.lock", "package = 3"),
        ("Pipfile.lock", "{"), ("setup.py", "setup("), ("setup.cfg", "no section"),
    ],
)  # fmt: skip
def test_a_file_that_cannot_be_parsed_is_named(doubts, name, text):
    sound = "{}" if name == "Pipfile.lock" else ""
    with pytest.raises(EnergyError, match=f"^{name} (cannot|is not)"):
        doubts(name, sound, text)
    with pytest.raises(EnergyError, match=f"^{name} on main "):
        doubts(name, text, sound)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "# pins\r\nMy_Lib==1.2 \\\r\n  --hash=sha256:00  # why\r\n"),
        ("requirements.txt", f"my-lib==1.2; {HERE}\nmy-lib==9; {ELSEWHERE}"),
        ("requirements.txt", "-r included.in\n-r requirements.txt"),
        ("environment.yml", "  - my-lib=1.2"),
        ("pyproject.toml", "[dependency-groups]\ntest = ['my-lib==1.2', {include-group = 'x'}]"),
        ("pyproject.toml", "[tool.poetry.dependencies]\nmy-lib = '1.2'"),
        ("pyproject.toml", "tool.setuptools.dynamic.dependencies.file = 'included.in'"),
        ("setup.py", "NEEDS = ['my-lib==1.2']\nsetup(install_requires=NEEDS)"),
        ("setup.cfg", "[options]\ninstall_requires =\n    my-lib==1.2  # why"),
        ("poetry.lock", "[[package]]\nname='my-lib'\nversion='1.2'\nmarkers='extra == \"x\"'"),
        ("pylock.toml", "[[packages]]\nname='my-lib'\nversion='1.2'\nmarker='\"x\" in extras'"),
        ("Pipfile.lock", '{"_meta": {}, "default": {"my-lib": {"version": "==1.2"}}}'),
    ],
)
def test_a_pin_is_read_wherever_it_stands(tmp_path, name, text):
    (tmp_path / "included.in").write_text("my.lib==1.2")
    encodings = ["utf-8", "utf-8-sig", "utf-16"] if name == "requirements.txt" else ["utf-8"]
    for encoding in encodings:
        (tmp_path / name).write_bytes(text.encode(encoding))
        (need,) = read_needs(tmp_path / name, name)
        assert need.name == "my-lib" and need.allows("1.2") and not need.allows("1.3")
