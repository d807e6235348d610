"""Today's tests, laid over the ref's files so that they run on its code.

Only test code may be copied. Anything else would have today's code compared with itself.
"""

import shutil
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from .layout import Layout, is_test_folder

_TEST_FILES = ("test*.py", "*_test.py", "*_tests.py", "bench*.py", "*_bench*.py", "perf_*.py")
_DATA_FOLDERS = ("data", "fixtures", "samples", "testdata")
_CODE = (".py", ".pyx", ".so", ".pyd", ".dylib", ".dll")


def lay_over(layout: Layout, test_files: Collection[Path], inifile: Path | None) -> set[Path]:
    """Gives the test files that could not be copied, since they may hold the project's code too."""
    work, tree = layout.work, layout.tree
    inside = [file for file in test_files if file.is_relative_to(work)]
    tests = [PurePosixPath(file.relative_to(work).as_posix()) for file in inside]
    folders = {folder for test in tests if (folder := _test_folder(layout, test))}
    chosen = {file for file in layout.files if not folders.isdisjoint(file.parents)}
    for test in tests:
        if any(map(test.match, _TEST_FILES)) or not (tree / test).exists():
            chosen.add(test)
        chosen |= {folder / "conftest.py" for folder in test.parents}
    # Beside a test, data that the ref lacks is taken to be that test's.
    loose = {test.parent for test in tests if not (work / test.parent / "__init__.py").exists()}
    data_folders = {folder / name for folder in loose for name in _DATA_FOLDERS}
    for file in layout.files:
        nearby = file.parent in loose or not data_folders.isdisjoint(file.parents)
        if nearby and file.suffix not in _CODE and not (tree / file).exists():
            chosen.add(file)
    if inifile and inifile.is_relative_to(work):
        chosen.add(PurePosixPath(inifile.relative_to(work).as_posix()))
    for file in filter(layout.differs, chosen):
        _replace(work / file, tree / file)
    return {work / test for test in tests if test not in chosen and layout.differs(test)}


def is_test_code(layout: Layout, file: PurePosixPath) -> bool:
    """As far as its name or its folder's tells."""
    return any(map(file.match, (*_TEST_FILES, "conftest.py"))) or bool(_test_folder(layout, file))


def _test_folder(layout: Layout, test: PurePosixPath) -> PurePosixPath | None:
    """The innermost folder that is named as one for tests, and is no project of its own."""
    named = [folder for folder in test.parents if is_test_folder(folder.name)]
    if not named or any(project.is_relative_to(named[0]) for project in layout.projects):
        return None
    # A package may have a `testing` or `benchmarks` module for its users.
    in_package = (layout.work / named[0].parent / "__init__.py").exists()
    if in_package and named[0].name not in ("tests", "test") and len(named) == 1:
        return None
    return named[-1] if named[-1].name in ("tests", "test") else named[0]


def _replace(source: Path, target: Path) -> None:
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    # Bytecode goes by a file's size and its time in whole seconds, which may both be the same.
    shutil.rmtree(target.with_name("__pycache__"), ignore_errors=True)
    if source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
