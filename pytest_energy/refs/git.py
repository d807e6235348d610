"""Running git so that it does nothing unasked: no hook, no lock, no download."""

import os
import subprocess
from pathlib import Path

from ..errors import EnergyError

_SETTINGS = (
    f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.splitIndex=false",
    "core.sparseCheckout=false",
    "filter.lfs.process=", "filter.lfs.smudge=", "filter.lfs.clean=", "filter.lfs.required=false",
)  # fmt: skip


class GitError(EnergyError):
    """git ended with an error."""


def git(
    folder: Path, *arguments: str, index: Path | None = None, text: str = "", online: bool = False
) -> str:
    """Its output. `index` is a file to use in place of the user's, and `text` is its input.

    Only a command that is `online` may reach a remote.
    """
    environment = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
    # A commit hook sets these for one repository, and a submodule is another.
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        environment.pop(name, None)
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    settings = _SETTINGS if online else (*_SETTINGS, "protocol.allow=never")
    command = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, input=os.fsencode(text), capture_output=True
        )
    except OSError as error:
        raise EnergyError(f"it needs git: {error}") from error
    if done.returncode:
        raise GitError(f"git says: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def entries(folder: Path, *arguments: str, index: Path | None = None, text: str = "") -> list[str]:
    """The output of a command that was given ``-z``."""
    return git(folder, *arguments, index=index, text=text).split("\0")[:-1]


def answer(folder: Path, *arguments: str) -> str | None:
    """None where git says no by failing."""
    try:
        return git(folder, *arguments)
    except GitError:
        return None


def remote_of(folder: Path) -> str | None:
    remotes = (answer(folder, "remote") or "").split()
    return "origin" if "origin" in remotes else next(iter(remotes), None)
