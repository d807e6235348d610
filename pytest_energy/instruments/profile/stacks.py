"""From running frames to the stacks that a profile shows."""

import opcode
import os
import sys
from types import CodeType, CoroutineType, FrameType

from ...results.profile import Frame, Stack

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_OUR_FOLDERS = (
    "adapters", "cli", "instruments", "measuring", "plugin", "probes", "runtime", "sources",
    "training", "workers",
)  # fmt: skip
_OURS = tuple(_PACKAGE + folder for folder in _OUR_FOLDERS)
_RUNNERS = (
    os.path.join(_PACKAGE, "cli", "profile.py"),
    os.path.join(_PACKAGE, "measuring", "notebook.py"),
)
_CLOCK = os.path.join(_PACKAGE, "runtime", "clock.py")
_GLUE = ("<frozen runpy>", "runpy.py", "contextlib.py", "<frozen importlib._bootstrap>",
         "<frozen importlib._bootstrap_external>")  # fmt: skip
_THREAD_STARTERS = ("_bootstrap", "_bootstrap_inner")
_RESUME = opcode.opmap.get("RESUME")
_DEEPEST = 120


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


def _is_shown(code: CodeType) -> bool:
    name = os.path.basename(code.co_filename)
    starts_a_thread = name == "threading.py" and code.co_name in _THREAD_STARTERS
    return not (is_ours(code.co_filename) or name in _GLUE or starts_a_thread)


def user_frame() -> FrameType | None:
    """The frame that asked for the measurement. Those around it are left out of the stacks."""
    frame: FrameType | None = sys._getframe()
    while frame and not (_is_shown(frame.f_code) or frame.f_code.co_filename in _RUNNERS):
        frame = frame.f_back
    return frame


def codes_of(frame: FrameType | None, outer: FrameType | None) -> list[CodeType]:
    """Innermost first, up to but without `outer`."""
    # Python lets a sampler in as a function begins, but the time until then was its caller's.
    if frame and 0 <= frame.f_lasti < 8 and frame.f_code.co_code[frame.f_lasti] == _RESUME:
        frame = frame.f_back or frame
    codes = []
    while frame and frame is not outer:
        codes.append(frame.f_code)
        frame = frame.f_back
    return codes if len(codes) <= _DEEPEST else codes[: _DEEPEST - 20] + codes[-20:]


def waiting_tasks(frame: FrameType | None) -> list[list[CodeType]]:
    """If this is an asyncio loop with nothing to do: each task's coroutines, innermost first."""
    step = frame.f_back if frame and frame.f_code.co_name == "select" else None
    if not (step and step.f_globals.get("__name__") == "asyncio.base_events"):
        return []
    found = []
    for task in sys.modules["asyncio"].all_tasks(step.f_locals["self"]):
        codes, awaited = list[CodeType](), task.get_coro()
        while isinstance(awaited, CoroutineType):
            codes.insert(0, awaited.cr_code)
            awaited = awaited.cr_await
        found.append(codes)
    return found


def is_setup(codes: list[CodeType]) -> bool:
    return any(code.co_name == "_prepare" and is_ours(code.co_filename) for code in codes)


def is_background(codes: list[CodeType]) -> bool:
    """Whether it is one of our own threads."""
    return bool(codes) and codes[-1].co_filename == _CLOCK


def stack_of(codes: list[CodeType]) -> Stack:
    frames = [
        Frame(getattr(code, "co_qualname", code.co_name), code.co_filename, code.co_firstlineno)
        for code in reversed(codes)
        if _is_shown(code)
    ]
    # A test's body is called through pytest, whose frames are the same in every sample.
    while frames[1:] and os.path.basename(os.path.dirname(frames[0].file)) in ("_pytest", "pluggy"):
        del frames[0]
    return tuple(frames) or (Frame("(the benchmarked call)"),)
