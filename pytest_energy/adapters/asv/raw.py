"""A ``timeraw_`` benchmark: a statement in a fresh interpreter."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from textwrap import dedent

from ...errors import EnergyError

# timeit reads its timer just before the statement and just after, and there the child waits.
_PROGRAM = """
import gc, os, sys, timeit
answers = os.dup(1)
os.dup2(2, 1)
def wait():
    gc.enable()
    os.write(answers, b".")
    return len(os.read(0, 1)) or os._exit(0)
timeit.timeit(*eval(sys.stdin.buffer.readline()), wait, int(sys.argv.pop()))
"""


@contextlib.contextmanager
def waiting_child(
    code: str | tuple[str, str], number: int, variables: Mapping[str, str]
) -> Iterator[Callable[[], None]]:
    """Gives the call that has it run the statement. Its start, set-up and end lie outside that."""
    parts = [dedent(part) for part in (code if isinstance(code, tuple) else (code, ""))]
    command, pipe = [sys.executable, "-c", _PROGRAM, str(number)], subprocess.PIPE
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            command, 0, None, pipe, pipe, output, env={**os.environ, **variables}
        ) as child,
    ):

        def ask(order: bytes = b".") -> None:
            __tracebackhide__ = True
            assert child.stdin and child.stdout
            child.stdin.write(order)
            if not child.stdout.read(1):
                child.wait()
                output.seek(0)
                text = output.read().decode(errors="replace").strip()
                last = text.rpartition("\n")[2] or f"exit code {child.returncode}"
                raise EnergyError(f"its process failed: {last}\n{text}")

        try:
            ask(f"{parts!a}\n".encode())
            yield ask
        except BaseException:
            child.kill()
            raise
