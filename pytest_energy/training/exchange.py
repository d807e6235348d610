"""Passing parts between ranks, through torch.distributed's store.

A collective would hang on a dead rank, and could not be given up without breaking the group.
"""

import contextlib
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..runtime.clock import start_thread
from ..runtime.system import thread, time
from .parts import Part

TIMEOUT_SECONDS = 30.0
_STORE_SECONDS = 5.0
"""How long the store may take to answer, and its host stays for those that are still reading."""
_SLOWEST_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Group:
    """This process among those of a job."""

    rank: int = 0
    size: int = 1
    store: Any = None
    """None while torch.distributed is not started. It outlives `destroy_process_group`."""

    def next_topic(self, name: str) -> "Topic":
        """Every rank's n-th topic of a name is the same one."""
        numbers: list[int] = []

        def take(store: Any) -> None:
            numbers.append(store.add(f"{Topic(self, name).key(self.rank)}/topics", 1))
            for old in ("", "/turn", "/read"):
                store.delete_key(Topic(self, f"{name}/{numbers[0] - 2}").key(self.rank) + old)

        self.use_store(take)
        return Topic(self, f"{name}/{numbers[0] if numbers else 0}")

    def use_store(self, work: Callable[[Any], None], seconds: float = 0.0) -> bool:
        """Whether the work ended. A store whose host died raises, and a frozen one blocks."""
        if self.store is None or self.size == 1:
            return False
        running, ended = thread.allocate_lock(), list[bool]()

        def run() -> None:
            try:
                with contextlib.suppress(RuntimeError):  # all of torch.distributed's errors
                    work(self.store)
                    ended.append(True)
            finally:
                running.release()

        running.acquire()
        start_thread(run)
        running.acquire(timeout=seconds + _STORE_SECONDS)
        return bool(ended)


def started_group() -> Group | None:
    """That of torch.distributed, if the program has started it. This imports nothing."""
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        store = dist.distributed_c10d._get_default_store()
        return Group(dist.get_rank(), dist.get_world_size(), store)
    return None


def launched_group() -> Group:
    """What a launcher such as torchrun says of this process."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return Group(int(rank), int(size)) if rank.isdecimal() and size.isdecimal() else Group()


@dataclass(frozen=True)
class Topic:
    """A place in the store for each rank's latest part, and for the turn at which it was posted."""

    group: Group
    name: str

    def key(self, rank: int) -> str:
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun keeps its store
        return f"pytest-energy/{attempt}/{self.name}/{rank}"

    def agree_on(self, proposal: str) -> str:
        """The text of whichever rank came first."""
        found, key = [proposal], f"{self.key(0)}/agreed"
        self.group.use_store(lambda s: found.append(s.compare_set(key, "", proposal).decode()))
        return found[-1]

    def post(self, part: Part, turn: int = 1) -> bool:
        """Whether the store took it."""

        def send(store: Any) -> None:
            store.set(key := self.key(self.group.rank), zlib.compress(pickle.dumps(part), 1))
            store.set(f"{key}/turn", str(turn))

        return self.group.use_store(send)

    def read(
        self, own: Part, turn: int = 1, timeout: float = 0.0
    ) -> tuple[dict[int, Part], list[int]]:
        """Each rank's latest part, and the ranks that did not reach the turn in time."""
        others = [rank for rank in range(self.group.size) if rank != self.group.rank]
        parts, on_time = {self.group.rank: own}, set[int]()

        def receive(store: Any) -> None:
            def has_reached(rank: int) -> bool:
                key = f"{self.key(rank)}/turn"
                return bool(store.check([key])) and int(store.get(key)) >= turn

            deadline = time.perf_counter() + timeout
            for rank in others:
                reached = _wait(has_reached, rank, deadline)
                if store.check([self.key(rank)]):
                    parts[rank] = pickle.loads(zlib.decompress(store.get(self.key(rank))))
                    on_time.update([rank] if reached else [])

        self.group.use_store(receive, timeout + 0.01 * len(others))
        missing = [rank for rank in others if rank not in on_time]
        return dict(parts), missing

    def await_all(self, turn: int, timeout: float) -> None:
        """A barrier that gives up."""

        def arrive(store: Any) -> None:
            store.add(key := f"{self.key(0)}/arrived/{turn}", 1)
            _wait(lambda n: store.add(key, 0) >= n, self.group.size, time.perf_counter() + timeout)

        self.group.use_store(arrive, timeout)

    def leave(self, missing: list[int], turn: int = 1) -> None:
        """After all have read. Without torchrun the store is rank 0's, and would end with it."""

        def take_leave(store: Any) -> None:
            def has_read(rank: int) -> bool:
                return bool(store.add(f"{self.key(rank)}/read", 0) >= turn)

            store.set(f"{self.key(self.group.rank)}/read", str(turn))
            deadline = time.perf_counter() + _STORE_SECONDS
            for rank in range(1, self.group.size if self.group.rank == 0 else 0):
                if rank not in missing:
                    _wait(has_read, rank, deadline)

        self.group.use_store(take_leave)


def _wait(is_there: Callable[[int], bool], which: int, deadline: float) -> bool:
    pause = 0.0002
    while not is_there(which):
        if time.perf_counter() >= deadline:
            return False
        time.sleep(pause := min(1.5 * pause, _SLOWEST_POLL_SECONDS))
    return True
