"""Rewritten functions behave as before, and their stopwatches hold only their own time."""

import ast
import asyncio
import inspect
import math
import threading

import pytest

from pytest_energy.workers import stopwatch

SOURCE = '''
import asyncio, contextlib
def recursive(n):
    """Its docstring."""
    work(1)
    return n and recursive(n - 1)
def fails():
    work(1)
    raise KeyError
def generator():
    try:
        work(1)
        work((yield "first"))
        yield "second"
    except KeyError:
        work(2)
        return "caught"
@contextlib.contextmanager
def manager():
    work(1)
    try:
        yield
    finally:
        work(2)
async def coroutine():
    work(1)
    await asyncio.sleep(0)
    work(2)
    return "done"
async def async_generator():
    for item in "ab":
        await asyncio.sleep(0)
        work(1)
        yield item
def lazy():
    return (work(1) for _ in "abc")
def mapped():
    return map(work, [1, 2])
def puts_off():
    return asyncio.wait_for(untimed(), None)
async def untimed():
    work(3)
class Child(dict):
    def get(self, key):
        work(3)
        return super().get(key), locals().keys() - {"__class__"}
def outer():
    work(1)
    recursive(1)
'''


class Rewritten(dict):
    """The source's names, and a clock that only `work` moves."""

    def __init__(self, monkeypatch):
        self.now, tree = 0, ast.parse(SOURCE)
        monkeypatch.setattr(stopwatch, "time", self)
        self.perf_counter = self.thread_time = lambda: self.now
        functions = [n for n in ast.walk(tree) if isinstance(n, stopwatch._Function)]
        lines = {n.lineno - len(n.decorator_list): n.name for n in functions if n.name != "untimed"}
        self.numbers = {name: line for line, name in lines.items()}
        timed = {line: line for line in lines}
        self.watches = stopwatch.Stopwatches("", {"": timed}, {}, {})
        self.watches.report_due = math.inf
        self.update({stopwatch.NAME: self.watches, "work": self.work})
        tree = ast.fix_missing_locations(stopwatch._Rewriter(timed, None).visit(tree))
        exec(compile(tree, "source", "exec"), self)

    def work(self, seconds):
        self.now += seconds

    def cost(self, name, part="outermost"):
        """Calls and seconds."""
        return tuple(getattr(self.watches.each[self.numbers[name]], part)[::3])


@pytest.fixture
def code(monkeypatch):
    return Rewritten(monkeypatch)


def test_recursion_counts_once_and_an_inner_call_is_no_outermost_one(code):
    code["recursive"](2)
    code["outer"]()
    assert (code.cost("recursive"), code.cost("recursive", "inner")) == ((1, 3), (1, 2))
    assert code.cost("outer") == (1, 3)
    assert code["recursive"].__doc__ == "Its docstring."


def test_an_error_stops_the_watch_at_its_own_line(code):
    with pytest.raises(KeyError) as caught:
        code["fails"]()
    code.work(100)
    assert code.cost("fails") == (1, 1)
    assert SOURCE.splitlines()[caught.traceback[-1].lineno].strip() == "raise KeyError"


def test_a_generator_is_not_charged_while_it_is_suspended(code):
    items = code["generator"]()
    assert next(items) == "first"
    code.work(100)
    assert items.send(4) == "second"
    with pytest.raises(StopIteration, match="caught"):
        items.throw(KeyError())
    with pytest.raises(KeyError), code["manager"]():
        code.work(100)
        raise KeyError
    assert (code.cost("generator"), code.cost("manager")) == ((1, 7), (1, 3))
    assert inspect.isgeneratorfunction(code["generator"])


def test_a_coroutine_is_not_charged_for_other_tasks(code):
    async def other():
        code.work(100)

    async def listed():
        return [item async for item in code["async_generator"]()]

    async def main():
        return await asyncio.gather(code["coroutine"](), listed(), other(), code["puts_off"]())

    assert asyncio.run(main()) == ["done", ["a", "b"], None, None]
    costs = list(map(code.cost, ["coroutine", "async_generator", "puts_off"]))
    assert costs == [(1, 3), (1, 2), (1, 3)]
    assert inspect.iscoroutinefunction(code["coroutine"])
    assert inspect.isasyncgenfunction(code["async_generator"])


@pytest.mark.parametrize("name", ["lazy", "mapped"])
def test_work_that_a_function_puts_off_is_its_own(code, name):
    for _ in code[name]():
        code.work(100)
    assert code.cost(name) == (1, 3)


def test_a_method_keeps_its_class_and_its_locals_in_any_thread(code):
    found = []
    thread = threading.Thread(target=lambda: found.append(code["Child"](a=1).get("a")))
    thread.start()
    thread.join()
    assert (found, code.cost("get")) == ([(1, {"self", "key"})], (1, 3))
