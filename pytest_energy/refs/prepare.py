"""Making the ref ready to run."""

from collections.abc import Callable
from pathlib import Path

from ..workers.environment import with_own_python
from ..workers.scratch import Scratch
from ..workers.side import Side
from .build import build
from .dependencies import Dependencies
from .export import export
from .install import Installer
from .layout import Layout
from .loaded import LoadedCode, changed_compiled_sources
from .ref import Ref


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
    dependencies, sources = Dependencies(layout, ref.label), changed_compiled_sources(layout)
    layers, hidden = list[Path](), set[str]()
    if install:
        layers, hidden = Installer(ref, layout, dependencies, scratch, say).install()
    if build_command:
        say("building it")
        build(build_command, ref, layout, scratch)
    packages = {n: homes for n, homes in layout.packages.items() if n not in layout.namesakes}
    old = with_own_python(Side(ref.work, tree, packages, layers, sorted(hidden)), tree.parent)
    outdated = {n: homes for n, homes in packages.items() if not layout.copies.get(n)}
    new = with_own_python(Side(ref.work, ref.work, outdated), tree.parent)
    return LoadedCode(
        ref.label, old, new, layout, dependencies, sources, install or bool(build_command)
    )


def caveats(code: LoadedCode) -> list[str]:
    """Notes for the whole run. Whatever could hide a regression is a doubt instead."""
    stale = ", ".join(sorted(name for name, is_fresh in code.layout.copies.items() if not is_fresh))
    note = (
        f"the installed copy of {stale} differs from the working tree, which is what was measured"
    )
    return [note] if stale else []
