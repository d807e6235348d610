"""Running the user's own build command in the ref's tree."""

import os
import re
import sys

from ..errors import EnergyError
from ..workers.scratch import Scratch
from .git import answer
from .layout import Layout, installed_from, installed_in
from .ref import Ref

_VERSION_VARIABLES = (
    "SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "UV_DYNAMIC_VERSIONING_BYPASS",
)  # fmt: skip


def build_environment(ref: Ref) -> dict[str, str]:
    """The ref's tree is no repository, so tools that take the version from git are told it."""
    tag = answer(ref.work, "describe", "--tags", "--abbrev=0", ref.commit) or ""
    version = re.search(r"\d+(\.\d+)*", tag)
    environment = dict.fromkeys(_VERSION_VARIABLES, version[0] if version else "0") | os.environ
    path = [os.path.dirname(sys.executable), environment.get("PATH", os.defpath)]
    return environment | {"PATH": os.pathsep.join(path)}


def build(command: str, ref: Ref, layout: Layout, scratch: Scratch) -> None:
    # `pip install -e .` builds in place, but must not point the user's environment at the ref.
    aside = {"PIP_PREFIX": str(scratch.path / "pip"), "PIP_IGNORE_INSTALLED": "1"}
    folder = layout.tree / layout.project
    scratch.run(
        command,
        folder if folder.is_dir() else layout.tree,
        build_environment(ref) | aside,
        f"--energy-build failed on {ref.label}",
    )
    for name, distribution in installed_in(sys.path).items():
        if (source := installed_from(distribution)) and source.is_relative_to(scratch.path):
            raise EnergyError(
                f"--energy-build installed the ref's {name} over today's. Install today's again, "
                "and give a command that only builds in place, or use --energy-install"
            )
