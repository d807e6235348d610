"""Why a test or a file did not pass in a worker."""

import ast
import contextlib
import linecache
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from traceback import walk_tb

import pytest

from ..instruments.profile.stacks import is_ours
from ..sources.passwords import without_passwords


@dataclass(frozen=True)
class Problem:
    """A failure in one line of `text`."""

    text: str
    missing: frozenset[str] = frozenset()
    """The modules, attributes or keywords for want of which it may have failed."""
    is_missing_file: bool = False
    is_crash: bool = False
    """Whether the process ended, or hangs."""
    is_skip: bool = False
    is_hang: bool = False


def problem_of(
    error: BaseException | None, report: pytest.TestReport | pytest.CollectReport | None = None
) -> Problem:
    errors = list(_with_its_causes(error))
    crash = getattr(report and report.longrepr, "reprcrash", None)
    if report and isinstance(report.longrepr, tuple):
        text = report.longrepr[2]  # it was skipped
    elif crash:
        text = crash.message
    elif errors:
        # pytest wraps an error of an import in one of its own.
        root = errors[0].__cause__ or errors[0]
        text = f"{type(root).__name__}: {root}"
    else:
        text = report.longreprtext.strip() if report else "failed"
    return Problem(
        without_passwords(text.partition("\n")[0])[:300],
        frozenset(name for each in errors for name in _missing_names(each)),
        any(isinstance(each, FileNotFoundError) for each in errors),
        is_skip=bool(report and report.skipped),
    )


def _with_its_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__cause__


def _missing_names(error: BaseException) -> list[str]:
    if isinstance(error, ModuleNotFoundError | AttributeError):
        return [error.name.rpartition(".")[2]] if error.name else []
    places = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    if isinstance(error, ImportError):
        imports = [node for place in places[-1:] for node in _nodes_at(*place)]
        names = [each.name for n in imports if isinstance(n, ast.ImportFrom) for each in n.names]
        return [name for name in names if not hasattr(sys.modules.get(error.name or ""), name)]
    if isinstance(error, TypeError):
        callers = [place for place in places if not is_ours(place[0])]
        calls = [node for place in callers[-1:] for node in _nodes_at(*place)]
        return [k.arg for n in calls if isinstance(n, ast.Call) for k in n.keywords if k.arg]
    return []


def _nodes_at(file: str, line: int) -> list[ast.AST]:
    """The imports and calls that this line is a part of."""
    with contextlib.suppress(SyntaxError, ValueError):
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
        found = (node for node in nodes if isinstance(node, ast.ImportFrom | ast.Call))
        return [node for node in found if node.lineno <= line <= (node.end_lineno or 0)]
    return []
