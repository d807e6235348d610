"""Making the ref ready to run."""

from collections.abc import Callable
from pathlib import Path

from ..workers.scratch import Scratch
from ..workers.side import Side
from .build import build
from .dependencies import Dependencies
from .export import export
from .install import Installer
from .layout import Layout
from .loaded import LoadedCode, changed_compiled_sources
from .ref import Ref

_NAMED = 5


def prepare(
    ref: Ref,
    rootdir: Path,
    scratch: Scratch,
    build_command: str | None,
    install: bool,
    say: Callable[[str], None],
    place: str = "ref",
) -> LoadedCode:
    """Copy it to a `place` in the scratch folder, install and build it. Gives both sides."""
    tree = scratch.path / place / ref.work.name
    export(ref, tree)
    layout = Layout(ref.work, tree, ref.commit, rootdir)
    dependencies, sources = Dependencies(layout), changed_compiled_sources(layout)
    layers, hidden = list[Path](), set[str]()
    if install:
        layers, hidden = Installer(ref, layout, dependencies, scratch, say).install()
    if build_command:
        say("building it")
        build(build_command, ref, layout, scratch)
    packages = {n: homes for n, homes in layout.packages.items() if n not in layout.namesakes}
    old = Side(ref.work, tree, packages, layers, sorted(hidden))
    outdated = {n: homes for n, homes in packages.items() if not layout.copies.get(n)}
    new = Side(ref.work, ref.work, outdated)
    return LoadedCode(
        ref.label, old, new, layout, dependencies, sources, install or bool(build_command)
    )


def caveats(code: LoadedCode) -> list[str]:
    """For the whole run, since what a test's child processes load is not seen."""
    notes = []
    if (files := code.dependencies.changed_files) and not code.old.layers:
        notes.append(
            f"dependency files differ from {code.ref} ({', '.join(files[:_NAMED])}), but both "
            "sides ran in this environment; --energy-install gives the ref its own"
        )
    if (sources := code.changed_sources) and not code.ref_was_built:
        notes.append(
            f"compiled sources differ from {code.ref} ({', '.join(sources[:_NAMED])}), but the "
            "ref was not built; see --energy-build and --energy-install"
        )
    if stale := sorted(name for name, is_fresh in code.layout.copies.items() if not is_fresh):
        notes.append(
            f"the installed copy of {', '.join(stale)} differs from the working tree, which is "
            "what was measured"
        )
    return notes
