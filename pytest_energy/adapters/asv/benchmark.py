"""One benchmark, as asv_runner reads it. That package's private names are used only here."""

import contextlib
import gc
import inspect
import pickle
from collections.abc import Callable
from functools import partial
from itertools import product
from types import ModuleType
from typing import Any

import pytest
from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.discovery import _get_benchmark

from .raw import waiting_child
from .values import OBJECT_SIZE, TRACKED, tracked_number


class Benchmark:
    """A function or a method, with the settings and hooks of its class and its module.

    Making one makes a new instance of its class.
    """

    def __init__(self, module: ModuleType, owner: type | None, name: str) -> None:
        self.place = module, owner, name
        self._asv: Any = _get_benchmark(name, module, owner, getattr(owner or module, name))
        self._arguments: tuple[object, ...] = ()
        self._undo = contextlib.ExitStack()
        self._call: Callable[[], object] = lambda: None

    @classmethod
    def all_in(cls, module: ModuleType, owner: type | None) -> "dict[str, Benchmark]":
        """By name, the module's functions that asv would run, or else the methods of a class."""
        if owner:
            kinds = inspect.isfunction, inspect.ismethod
            names = [n for n, m in inspect.getmembers(owner) if any(is_a(m) for is_a in kinds)]
        else:
            names = [n for n, m in vars(module).items() if inspect.isfunction(m) and n[0] != "_"]
        return {name: each for name in names if (each := cls(module, owner, name))._asv}

    @property
    def function(self) -> Any:
        return self._asv.func

    @property
    def timeout(self) -> float | None:
        return self._asv.timeout  # type: ignore[no-any-return]

    @property
    def cache_timeout(self) -> float | None:
        return self._asv.setup_cache_timeout or self.timeout

    @property
    def cache_key(self) -> str | None:
        """The same for all the benchmarks that share a ``setup_cache``."""
        return self._asv.setup_cache_key  # type: ignore[no-any-return]

    @property
    def unit(self) -> str | None:
        return str(self._asv.unit) if self._kind == "Track" else None

    @property
    def needs_setups(self) -> bool:
        """Whether anything has to happen between two calls."""
        return bool(self._asv._setups or self._asv._teardowns or self._kind == "Timeraw")

    @property
    def _kind(self) -> str:
        return type(self._asv).__name__.removesuffix("Benchmark")

    def cases(self) -> list[dict[str, tuple[int, object]]]:
        """In asv's order. By each parameter's name, the position of its value and the value."""
        names = self._asv.param_names
        names = [n if names.count(n) == 1 else f"{n}{i}_" for i, n in enumerate(names)]
        combinations = product(*map(enumerate, self._asv._params))
        return [dict(zip(names, each, strict=True)) for each in combinations]

    def make_cache(self) -> bytes:
        return pickle.dumps(self._asv.do_setup_cache())

    def choose(self, values: tuple[object, ...]) -> None:
        if values in self._asv._skip_tuples:
            raise pytest.skip.Exception("its skip_params have this case")
        self._arguments = values

    def take_cache(self, pickled: bytes) -> None:
        if (cache := pickle.loads(pickled)) is not None:
            self._arguments = cache, *self._arguments

    def set_up(self) -> None:
        """Tear the last call down, and get ready for the next."""
        __tracebackhide__ = True
        self.tear_down()
        asv, arguments = self._asv, self._arguments
        try:
            for setup in asv._setups:
                setup(*arguments)
        except NotImplementedError as error:
            with contextlib.suppress(Exception):  # it may miss what the setup did not make
                self._run_teardowns()
            raise pytest.skip.Exception(f"its setup raised {error!r}") from None
        self._undo.callback(self._run_teardowns)
        self._call = partial(asv.func, *arguments)
        if self._kind == "Time" and asv._setups and gc.isenabled():
            # As under asv. A collection that the setup has made due would fall on the call.
            gc.disable()
            self._undo.callback(gc.enable)
        elif self._kind == "Timeraw":
            child = waiting_child(self._call(), asv.number or 1, asv._timeraw_env or {})
            self._call = self._undo.enter_context(child)

    def _run_teardowns(self) -> None:
        for teardown in self._asv._teardowns:
            teardown(*self._arguments)

    def tear_down(self) -> None:
        self._undo.close()

    def call(self) -> object:
        __tracebackhide__ = True
        try:
            return self._call()
        except SkipNotImplemented as error:
            raise pytest.skip.Exception(f"it raised {error!r}") from None

    @property
    def has_figure(self) -> bool:
        return self._kind in ("Track", "Mem")

    def figures_of(self, value: object) -> dict[str, float]:
        """By metric, what asv would make of a call's value."""
        if self._kind == "Track":
            return {TRACKED.name: tracked_number(value)}
        self._asv.func = lambda: value
        return {OBJECT_SIZE.name: max(0, self._asv.run())}
