"""A branch that holds the default branch's results, and a page of their trends.

Its commits are made from a temporary index, so the checkout stays as it is.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from ..errors import EnergyError
from ..refs.git import GitError, answer, git, remote_of
from ..refs.ref import is_shallow
from ..reports.formats import write_report
from ..reports.history import merge_runs
from ..results.file import Results, read_results

_KEPT_RUNS = 200
_TRIES = 5
_AUTHOR = "-c", "user.name=pytest-energy", "-c", "user.email=pytest-energy@invalid"
_MARKER = ".nojekyll"
"""It tells GitHub Pages to serve the files as they are, and us that the branch holds no code."""


def add_to_history(work: Path, branch: str, name: str, results: Results) -> None:
    """Merge them into ``NAME/results.json``, and draw ``NAME/index.html`` again."""
    # A test that broke may have ended early, and would look like an improvement.
    whole = [
        r for r in results.records if r.is_of_a_gated_test and (r.outcome == "passed" or r.checks)
    ]
    if not whole:
        return
    remote, ref = remote_of(work) or "origin", f"refs/heads/{branch}"
    if answer(work, "check-ref-format", ref) is None:
        raise EnergyError(f"{branch!r} cannot be the name of a branch")
    parent = _fetch(work, remote, ref)
    for left in reversed(range(_TRIES)):
        commit = _commit(work, parent, name, Results(results.machines, tuple(whole)))
        try:
            git(work, "push", "--quiet", "--", remote, f"{commit}:{ref}", online=True)
            return
        except GitError:
            before, parent = parent, _fetch(work, remote, ref)
            if parent == before or not left:  # otherwise another job pushed first
                raise


def _fetch(work: Path, remote: str, ref: str) -> str | None:
    if not git(work, "ls-remote", "--", remote, ref, online=True):
        return None
    depth = ["--depth=1"] if is_shallow(work) else []
    git(work, "fetch", "--quiet", "--no-tags", *depth, "--", remote, ref, online=True)
    return git(work, "rev-parse", "FETCH_HEAD")


def _commit(work: Path, parent: str | None, name: str, results: Results) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        index, stored, page = (Path(scratch, n) for n in ("index", "results.json", "index.html"))
        runs = [results]
        if parent:
            listed = git(work, "ls-tree", "-r", "--name-only", parent).splitlines()
            if listed and _MARKER not in listed:
                raise EnergyError(f"the branch holds other files and no {_MARKER}: name a new one")
            git(work, "read-tree", parent, index=index)
            if f"{name}/{stored.name}" in listed:
                text = git(work, "cat-file", "blob", f"{parent}:{name}/{stored.name}")
                stored.write_bytes(os.fsencode(text))
                before = read_results(stored)
                # A test that is gone must not keep its last verdict in the headline.
                unjudged = (replace(r, checks={}, outcome=None) for r in before.records)
                runs.insert(0, replace(before, records=tuple(unjudged), missing={}, problems=()))
        merged = merge_runs(runs)
        records = tuple(replace(r, history=r.history[-_KEPT_RUNS:]) for r in merged.records)
        files = {_MARKER: git(work, "hash-object", "-w", "--stdin")}
        for file in (stored, page):
            write_report(replace(merged, records=records), file)
            files[f"{name}/{file.name}"] = git(work, "hash-object", "-w", "--no-filters", str(file))
        for path, blob in files.items():
            git(work, "update-index", "--add", "--cacheinfo", f"100644,{blob},{path}", index=index)
        tree, head = git(work, "write-tree", index=index), git(work, "rev-parse", "--short", "HEAD")
    parents = ["-p", parent] if parent else []
    return git(work, *_AUTHOR, "commit-tree", *parents, "-m", f"Add the results of {head}", tree)
