"""Known loads for a sensor to see. They run in child processes, which end with their input."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec

_UNTIL_INPUT_ENDS = """
import os, sys, threading
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
"""
# Interpreted code, arithmetic and memory traffic in turn.
_ON_A_CPU = f"""
import hashlib
{_UNTIL_INPUT_ENDS}
block = bytes(4_000_000)
print(flush=True)
while True:
    sorted(str(i * 7919 % 10007) for i in range(20_000))
    hashlib.sha256(block).digest()
    bytearray(block)
"""
# On Windows, loading a library can hang while another thread reads the input: so torch comes first.
_ON_THE_GPUS = f"""
import os, sys
answer = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # a driver may print
import torch
kind = next(
    kind for kind in ("cuda", "xpu", "mps")
    if getattr(getattr(torch, kind, None), "is_available", bool)()
)
count = 1 if kind == "mps" else getattr(torch, kind).device_count()
matrices = [torch.randn(4096, 4096, device=f"{{kind}}:{{index}}") for index in range(count)]
def multiply():
    for product in [[matrix @ matrix for _ in range(4)][-1] for matrix in matrices]:
        product[0, 0].item()
multiply()
{_UNTIL_INPUT_ENDS}
print("rocm" if torch.version.hip else kind, file=answer, flush=True)
while True:
    multiply()
"""


@contextlib.contextmanager
def busy_cpus(count: int) -> Iterator[None]:
    command, pipe = [sys.executable, "-I", "-S", "-c", _ON_A_CPU], subprocess.PIPE
    with contextlib.ExitStack() as stack:
        loads = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
            for _ in range(count)
        ]
        for load in loads:
            assert load.stdout
            load.stdout.readline()
        yield


@contextlib.contextmanager
def busy_gpus() -> Iterator[str]:
    """Multiply matrices on each GPU that torch can use.

    Gives their kind: ``cuda``, ``rocm``, ``xpu`` or ``mps``. It is empty if none could be loaded.
    """
    if not find_spec("torch"):
        yield ""
        return
    command, pipe = [sys.executable, "-c", _ON_THE_GPUS], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as load:
        assert load.stdout
        try:
            yield load.stdout.readline().decode().strip()
        finally:
            load.kill()
