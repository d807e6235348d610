"""The program that imports one module in a fresh Python, and prints what that took.

It is run by path. Until the import is over, it loads nothing that Python has not loaded already.
"""

import _frozen_importlib
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

MARK = "pytest-energy took "


def _used() -> list[float]:
    """CPU seconds, seconds, and the peak of memory in bytes, or 0 where that is not known."""
    peak = 0
    if sys.platform == "linux":  # where getrusage would give the peak of our parent
        with open("/proc/self/status", "rb") as status:
            peak = 1024 * int((status.read().partition(b"VmHWM:")[2].split() or [b"0"])[0])
    elif sys.platform == "darwin":
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    children = sum(os.times()[2:4])
    return [time.process_time() + children, time.perf_counter(), peak]


def _account_for_each_module(rows: "list[Any]") -> None:
    """A row is a module's file, its importers from the outermost to itself, and its own cost."""
    load = vars(_frozen_importlib)["_load_unlocked"]
    stack: list[tuple[str, list[float]]] = [("", [0.0] * 3)]

    def load_and_account(spec: "ModuleSpec") -> object:
        stack.append((spec.name, [0.0] * 3))
        names, before = [name for name, _ in stack[1:]], _used()
        try:
            return load(spec)
        finally:
            whole = [end - start for start, end in zip(before, _used(), strict=True)]
            own = [part - inner for part, inner in zip(whole, stack.pop()[1], strict=True)]
            stack[-1][1][:] = map(sum, zip(stack[-1][1], whole, strict=True))
            rows.append((spec.origin or "", names, own))

    vars(_frozen_importlib)["_load_unlocked"] = load_and_account


def main() -> None:
    module, by_module, *folders = sys.argv[1:]
    if sys.path[0] == os.path.dirname(__file__):
        del sys.path[0]
    sys.path += folders  # for a project that is not installed
    del sys.argv[1:]
    rows: list[Any] = []
    if by_module == "True":
        _account_for_each_module(rows)
    before = _used()
    __import__(module)
    cost = [end - start for start, end in zip(before, _used(), strict=True)]
    modules = {name: each for name, each in sys.modules.copy().items() if type(each) is type(os)}
    files = {name: str(vars(each).get("__file__") or "") for name, each in modules.items()}
    del files["__main__"]
    with open(1, "w", closefd=False) as output:  # the module may have replaced sys.stdout
        output.write(f"\n{MARK}{(cost, bool(before[2]), files, rows)!a}\n")
    os._exit(0)  # it may have started threads that never end


if __name__ == "__main__":
    main()
