"""Finding and copying a ref. Where a message gives a command, the test runs that very command."""

import re
import shutil
import subprocess

import pytest
from repositories import commit, git, snapshot

from pytest_energy import EnergyError
from pytest_energy.refs.export import export
from pytest_energy.refs.ref import Ref


@pytest.fixture
def origin(tmp_path):
    return tmp_path / "origin"


def clone(origin, *options):
    git(origin.parent, "clone", "-q", *options, origin.as_uri(), "clone")
    return origin.with_name("clone")


def exported(work, name):
    shutil.rmtree(tree := work.with_name("exported") / "tree", ignore_errors=True)
    before = snapshot(work / ".git")
    try:
        export(Ref.find(name, work), tree)
    finally:
        assert snapshot(work / ".git") == before
    return tree


def after_advice(work, name):
    with pytest.raises(EnergyError) as refusal:
        exported(work, name)
    (command,) = re.findall("`(.*?)`", str(refusal.value))
    subprocess.run(command, shell=True, cwd=work, check=True)
    return exported(work, name)


@pytest.mark.parametrize(
    ("name", "text"),
    [("main", "later"), ("origin/main", "later"), ("v1", "base"), ("HEAD~1", "base"),
     ("main...", "base"), ("origin/main...HEAD", "base")],
)  # fmt: skip
def test_a_shallow_clone_needs_one_command(origin, name, text):
    commit(origin, {"file": "base"})
    git(origin, "tag", "v1")
    git(origin, "branch", "topic")
    commit(origin, {"file": "later"})
    git(origin, "checkout", "-q", "topic")
    commit(origin, {"file": "topic"})
    work = clone(origin, "--depth=1")
    assert (after_advice(work, name) / "file").read_text() == text


def test_a_cut_off_merge_base_is_not_taken_for_a_divergence(origin):
    commit(origin)
    git(origin, "branch", "topic")
    commit(origin, {"file": "later"})
    work = clone(origin, "--depth=1", "--no-single-branch")
    assert Ref.find("topic", work).divergence() is None
    assert not (after_advice(work, "topic...") / "file").exists()
    with pytest.raises(EnergyError, match=r"a range; main\.\.\. means"):
        Ref.find("main..HEAD", work)


def test_a_partial_clone_downloads_nothing_unasked(origin):
    commit(origin, {"file": "old"})
    commit(origin, {"file": "new"})
    git(origin, "config", "uploadpack.allowFilter", "true")
    assert (
        after_advice(clone(origin, "--filter=blob:none"), "HEAD~1") / "file"
    ).read_text() == "old"


def test_no_hook_runs(origin):
    commit(origin, {"file": "old"})
    hook = origin / ".git/hooks/post-index-change"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\ntouch {origin}/.git/ran\n")
    hook.chmod(0o755)
    git(origin, "config", "core.fsmonitor", str(hook))
    assert (exported(origin, "HEAD") / "file").read_text() == "old"


@pytest.mark.parametrize("change", ["bumped", "moved", "removed", "left out"])
def test_submodules(origin, tmp_path, change):
    commit(tmp_path / "library", {"file": "old"})
    commit(origin)
    git(origin, "submodule", "-q", "add", "../library", "vendor")
    commit(origin)
    if change == "bumped":
        commit(tmp_path / "library", {"file": "new"})
        git(origin / "vendor", "pull", "-q")
    elif change != "left out":
        git(origin, *(["mv", "vendor", "third"] if change == "moved" else ["rm", "-q", "vendor"]))
    commit(origin)
    if change == "left out":
        assert not list((exported(clone(origin), "HEAD~1") / "vendor").iterdir())
        return
    work = clone(origin, "--recurse-submodules", "--shallow-submodules")
    tree = (exported if change == "moved" else after_advice)(work, "HEAD~1")
    assert (tree / "vendor/file").read_text() == "old"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs Git LFS")
def test_large_files_come_from_what_is_there(origin, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    commit(origin)
    git(origin, "lfs", "install")
    attributes = "*.bin filter=lfs diff=lfs merge=lfs -text"
    commit(origin, {".gitattributes": attributes, "same.bin": "same", "changed.bin": "old"})
    commit(origin, {"changed.bin": "new"})
    tree = after_advice(clone(origin), "HEAD~1")
    assert [(tree / name).read_text() for name in ("same.bin", "changed.bin")] == ["same", "old"]
