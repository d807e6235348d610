"""Timing chosen functions from the inside, by rewriting them as their files are imported.

A worker loads a copy of this file before anything else, and so do the Python programs that its
tests start. So it imports only the standard library. All other code runs at full speed.
"""

import _thread
import ast
import atexit
import builtins
import functools
import os
import sys
import time
from collections.abc import AsyncGenerator, Callable, Generator
from importlib.machinery import SourceFileLoader
from types import CodeType, CoroutineType, FrameType, GeneratorType, coroutine
from typing import Any

NAME = "_energy_stopwatches"
"""The built-in name by which rewritten code finds its process's `Stopwatches`."""

_system: Any = __import__("nt" if sys.platform == "win32" else "posix")
"""No fake file system replaces its functions."""
_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
_IS_FUNCTION, _IS_GENERATOR, _IS_COROUTINE = 0x1, 0x20, 0x80
_LAZY = (GeneratorType, map, filter, zip)
_SEARCH_THE_FIRST, _SEARCH_ONE_IN = 50, 97
_CHILD_REPORT_SECONDS = 0.002
_INTERRUPTED_SECONDS = 50e-6
"""Our own work takes longer than this only when another program has the CPU."""
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Thread(_thread._local):
    """What the stopwatches know of one thread."""

    running = entries = 0
    lost_seconds = lost_cpu_seconds = 0.0
    """To our own work. It is left out of every figure."""


class _Lap(_thread._local):
    """One function's stretch of running in one thread. Recursion only adds to its `depth`."""

    depth = 0
    start: tuple[int, float, float]
    lost_at_start = 0.0


class Stopwatch:
    """The cost of one function. It stops while a generator or a coroutine is suspended."""

    def __init__(self, owner: "Stopwatches") -> None:
        self._owner, self._thread, self._lap = owner, owner.thread, _Lap()
        self._clock, self._cpu_clock = owner.clock, owner.cpu_clock
        self.clear()

    def clear(self) -> None:
        self.inner, self.outermost = [0, 0, 0.0, 0.0], [0, 0, 0.0, 0.0]
        """Calls, entries of any stopwatch, CPU seconds and seconds: of the stretches inside
        another timed function, and of the others."""
        self.callers: set[tuple[str, int]] = set()

    def __enter__(self) -> None:
        began, thread, lap = self._clock(), self._thread, self._lap
        lap.depth += 1
        thread.entries += 1
        if lap.depth == 1:
            thread.running += 1
            if self._owner.product:
                self._find_caller(sys._getframe())
            entries, cpu_seconds = thread.entries - 1, self._cpu_clock() - thread.lost_cpu_seconds
            lap.start = entries, cpu_seconds, began - thread.lost_seconds
        lost = self._clock() - began
        thread.lost_seconds += lost
        if lap.depth > 1 and lost < _INTERRUPTED_SECONDS:
            thread.lost_cpu_seconds += lost
        lap.lost_at_start = lost if lap.depth == 1 else lap.lost_at_start

    def __exit__(self, kind: object, error: object, trace: object, calls: int = 1) -> None:
        ended, thread, lap = self._clock(), self._thread, self._lap
        lap.depth -= 1
        lost = 0.0
        if lap.depth == 0:
            thread.running -= 1
            entries, cpu_seconds, start = lap.start
            seconds = ended - thread.lost_seconds - start
            totals = self.inner if thread.running else self.outermost
            totals[0] += calls
            totals[1] += thread.entries - entries
            totals[2] += min(seconds, self._cpu_clock() - thread.lost_cpu_seconds - cpu_seconds)
            lost = lap.lost_at_start
            totals[3] += seconds
            if ended > self._owner.report_due:
                self._owner.report()
        own = self._clock() - ended
        thread.lost_seconds += own
        if (lost := lost + own) < _INTERRUPTED_SECONDS:
            thread.lost_cpu_seconds += lost

    def _find_caller(self, frame: FrameType | None) -> None:
        """The outermost of the project's functions that are running."""
        entries, found = self._thread.entries, None
        if self.inner[0] + self.outermost[0] > _SEARCH_THE_FIRST and entries % _SEARCH_ONE_IN:
            return
        while frame:
            code, frame = frame.f_code, frame.f_back
            is_function = code.co_flags & _IS_FUNCTION and code.co_name[0] != "<"
            if is_function and (file := self._owner.product_file(code.co_filename)):
                new_lines = self._owner.product[file]
                found = found if code.co_firstlineno in new_lines else (file, code.co_firstlineno)
        if found:
            self.callers.add(found)

    @coroutine
    def _drive(self, steps: Any, calls: int) -> Generator[Any, Any, Any]:
        """As ``yield from`` or ``await``, and each step is timed."""
        send = getattr(steps, "send", None) or (lambda _: next(steps))
        step, value = send, None
        while True:
            self.__enter__()
            try:
                item = step(value)
            except StopIteration as end:
                return end.value
            finally:
                self.__exit__(None, None, None, calls)
            try:
                calls, step, value = 0, send, (yield item)
            except BaseException as error:
                if not hasattr(steps, "throw"):
                    raise
                calls, step, value = 0, steps.throw, error

    def resumable(self, function: Any) -> Any:
        """A decorator for what a ``with`` block cannot time, since it may be suspended."""

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from self._drive(function(*args, **kwargs), 1))

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await self._drive(function(*args, **kwargs), 1)

        async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            items = function(*args, **kwargs)
            calls, step, value = 1, items.asend, None
            while True:
                try:
                    item = await self._drive(step(value), calls)
                except StopAsyncIteration:
                    return
                try:
                    calls, step, value = 0, items.asend, (yield item)
                except BaseException as error:
                    calls, step, value = 0, items.athrow, error

        kinds: dict[int, Any] = {_IS_GENERATOR: generator, _IS_COROUTINE: awaited}
        kind = function.__code__.co_flags & (_IS_GENERATOR | _IS_COROUTINE)
        return functools.wraps(function)(kinds.get(kind, async_generator))

    def result(self, value: Any) -> Any:
        """What a function returns. The work that it has put off is still that function's."""
        kind = type(value)
        if kind is CoroutineType:
            return self._awaited(value)
        is_lazy = kind in _LAZY or kind.__module__ == "itertools"
        return self._items(value) if is_lazy else value

    async def _awaited(self, value: Any) -> Any:
        return await self._drive(value, 0)

    def _items(self, value: Any) -> Generator[Any, Any, Any]:
        return (yield from self._drive(value, 0))


class Stopwatches:
    """Those of one process. They append their totals to the `journal`.

    Args:
        timed: By a file's real path and a function's first line, the stopwatch's number.
        renamed: By file, another name to give each function that begins at a line.
        product: The files whose functions count as callers, but for those at these first lines.
            Without any, no caller is looked for.
    """

    def __init__(
        self,
        journal: str,
        timed: dict[str, dict[int, int]],
        renamed: dict[str, dict[int, str]],
        product: dict[str, list[int]],
    ) -> None:
        self._journal, self._timed, self._renamed, self.product = journal, timed, renamed, product
        self.clock, self.cpu_clock = time.perf_counter, time.thread_time
        """Kept here, where no library that freezes time looks."""
        self.thread, self.report_due = _Thread(), 0.0
        self.each = {number: Stopwatch(self) for at in timed.values() for number in at.values()}
        self.product_file = functools.cache(self._product_file)

    def start(self) -> None:
        """Before any of the files is imported."""
        get_code = SourceFileLoader.get_code

        def get_timed_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            if (file := os.path.realpath(loader.path)) not in self._timed:
                return get_code(loader, name)
            began, cpu_began = self.clock(), self.cpu_clock()
            rewriter = _Rewriter(self._timed[file], self._renamed.get(file))
            tree = ast.fix_missing_locations(rewriter.visit(ast.parse(loader.get_data(file))))
            code = compile(tree, loader.path, "exec", dont_inherit=True)
            self.thread.lost_seconds += self.clock() - began
            self.thread.lost_cpu_seconds += self.cpu_clock() - cpu_began
            return code

        setattr(SourceFileLoader, "get_code", get_timed_code)  # noqa: B010
        setattr(builtins, NAME, self)
        atexit.register(self.report)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._begin_in_a_fork)

    def _begin_in_a_fork(self) -> None:
        self.report_due = 0.0
        for each in self.each.values():
            each.clear()

    def _product_file(self, name: str) -> str | None:
        return file if (file := os.path.realpath(name)) in self.product else None

    def report(self) -> None:
        """A child does so now and then, since it may end without notice."""
        lines = []
        for number, each in self.each.items():
            if each.inner[1] or each.outermost[1]:
                lines.append(f"{(number, each.inner, each.outermost, list(each.callers))!a}\n")
                each.clear()
        self.report_due = max(self.report_due, self.clock() + _CHILD_REPORT_SECONDS)
        try:
            journal = _system.open(self._journal, _APPEND)
        except OSError:  # the program has outlived the comparison
            return
        _system.write(journal, "".join(lines).encode())
        _system.close(journal)

    def entry_seconds(self) -> tuple[float, float]:
        """What is left in a figure of each entry's cost: for a call, and for a generator's step."""
        outer, inner = Stopwatch(self), Stopwatch(self)

        def calls() -> None:
            for _ in range(100):
                with inner:
                    pass

        def cost(work: Callable[[], object]) -> float:
            outer.clear()
            with outer:
                work()
            return outer.outermost[3] / 100

        runs = [
            (cost(calls), cost(lambda: [*inner.result(map(int, range(100)))])) for _ in range(9)
        ]
        return min(call for call, _ in runs), min(step for _, step in runs)


class _Rewriter(ast.NodeTransformer):
    """Puts stopwatches into one file's functions. Every line keeps its number."""

    def __init__(self, numbers: dict[int, int], renamed: dict[int, str] | None) -> None:
        self._numbers, self._renamed = numbers, renamed or {}
        self._stopwatch: str | None = None
        """The expression for that of the function being visited."""
        self._yields = False

    def _visit_function(self, node: _Function) -> list[ast.stmt]:
        line = min(each.lineno for each in (node, *node.decorator_list))
        around = self._stopwatch, self._yields
        own = f"{NAME}.each[{self._numbers[line]}]" if line in self._numbers else None
        self._stopwatch, self._yields = own, False
        self.generic_visit(node)
        if own and (self._yields or isinstance(node, ast.AsyncFunctionDef)):
            node.decorator_list.append(_expression(f"{own}.resumable", node))
        elif own and (body := node.body[ast.get_docstring(node) is not None :]):
            block = ast.With([ast.withitem(_expression(own, node))], body)
            node.body[-len(body) :] = [ast.copy_location(block, node)]
        self._stopwatch, self._yields = around
        if line not in self._renamed:
            return [node]
        names = ast.Name(self._renamed[line], ast.Store()), ast.Name(node.name, ast.Load())
        return [node, ast.copy_location(ast.Assign([names[0]], names[1]), node)]

    visit_FunctionDef = visit_AsyncFunctionDef = _visit_function

    def _visit_yield(self, node: ast.Yield | ast.YieldFrom) -> ast.AST:
        self._yields = True
        return self.generic_visit(node)

    visit_Yield = visit_YieldFrom = _visit_yield

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        self.generic_visit(node)
        if self._stopwatch and isinstance(node.value, ast.Call | ast.GeneratorExp):
            method = _expression(f"{self._stopwatch}.result", node)
            node.value = ast.copy_location(ast.Call(method, [node.value], []), node.value)
        return node


def _expression(text: str, place: ast.stmt) -> ast.expr:
    found = ast.parse(text, mode="eval").body
    for part in ast.walk(found):
        ast.copy_location(part, place)
    return found
