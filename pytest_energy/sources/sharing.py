"""One owner for the sensors, and other processes on this machine reading through it.

A serial port can be opened only once, and a meter may reset when it is.
"""

import contextlib
import sys
from _queue import SimpleQueue
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import (
    Client,
    Connection,
    Listener,
    answer_challenge,
    deliver_challenge,
)
from typing import Any, Literal

from ..errors import SourceError
from ..runtime.clock import Clock, start_thread
from ..runtime.system import os, thread
from ..warning import CodedWarning
from .counter import Counter
from .estimate import Estimate
from .power import Power
from .protocol import Domain, KnowsMemory, KnowsPower
from .registry import open_channels
from .sensors import Sensors

Question = Literal["read", "watts", "used_bytes"]


@dataclass(frozen=True)
class SharedSource:
    """The description of a source that another process owns."""

    name: str
    is_gpu: bool
    domains: Sequence[Domain]


@dataclass(frozen=True)
class Ticket:
    """All that another process needs to `borrow` the sensors."""

    sources: Sequence[SharedSource]
    estimates: Sequence[str]
    notes: Sequence[CodedWarning]
    address: Any = None
    key: bytes = b""


def _blocking(connection: "Connection[Any, Any]") -> "Connection[Any, Any]":
    """gevent's and eventlet's sockets are made never to wait, and a connection relies on that."""
    if sys.platform != "win32":
        os.set_blocking(connection.fileno(), True)
    return connection


def share(sensors: Sensors) -> tuple[Ticket, Callable[[], None]]:
    """Serve the sensors. Gives a ticket, and a function to stop."""
    served = [c for c in sensors.channels if isinstance(c, Counter | Power)]
    sources = [
        SharedSource(
            channel.name,
            isinstance(channel.source, KnowsMemory | KnowsPower),
            [replace(d, resolution_seconds=channel.resolution_seconds) for d in channel.domains],
        )
        for channel in served
    ]
    estimates = [c.spec for c in sensors.channels if isinstance(c, Estimate)]
    if not served:
        return Ticket(sources, estimates, sensors.notes), lambda: None
    key, stopped = os.urandom(16), False
    # A Unix socket or a named pipe: no network. An abstract name fits however long TMPDIR is.
    address = f"\0pytest-energy-{os.urandom(8).hex()}" if sys.platform == "linux" else None
    listening: SimpleQueue[Any] = SimpleQueue()

    def answer(connection: "Connection[Any, Any]") -> None:
        with connection, contextlib.suppress(Exception):  # the client has ended
            deliver_challenge(connection, key)
            while True:
                index, question, since = connection.recv()
                try:
                    connection.send(_ask(served[index], question, since))
                except (SourceError, OSError) as error:
                    connection.send(SourceError(str(error)))

    def accept() -> None:
        with Listener(address, backlog=64) as listener:  # gevent ties a socket to its thread
            listening.put(address or listener.address)
            while not stopped:
                with contextlib.suppress(OSError):  # a client may die while it connects
                    start_thread(answer, _blocking(listener.accept()))

    def stop() -> None:
        nonlocal stopped
        stopped = True
        with contextlib.suppress(OSError):
            Client(ticket.address).close()  # wakes the thread that waits to accept

    start_thread(accept)
    ticket = Ticket(sources, estimates, sensors.notes, listening.get(timeout=60), key)
    return ticket, stop


def _ask(channel: Counter | Power, question: Question, since: float) -> object:
    source: object = channel.source
    if question == "watts":
        return source.watts() if isinstance(source, KnowsPower) else None
    if question == "used_bytes":
        return source.used_bytes() if isinstance(source, KnowsMemory) else None
    return channel.samples_since(since) if isinstance(channel, Power) else channel.samples()


class _Borrowed:
    def __init__(self, ticket: Ticket, index: int) -> None:
        self._index, self._domains = index, ticket.sources[index].domains
        self.name = ticket.sources[index].name
        self._connection = _blocking(Client(ticket.address))
        answer_challenge(self._connection, ticket.key)
        self._lock = thread.RLock()
        self._since = 0.0

    def _ask(self, question: Question) -> Any:
        try:
            with self._lock:
                self._connection.send((self._index, question, self._since))
                answer = self._connection.recv()
        except EOFError:
            answer = SourceError("the process that owns the sensor has ended")
        if isinstance(answer, SourceError):
            raise answer
        return answer

    def open(self) -> Sequence[Domain]:
        return [
            replace(domain, poll_seconds=min(0.05, domain.resolution_seconds), repeats=False)
            for domain in self._domains
        ]

    def read(self) -> Any:
        samples = self._ask("read")
        self._since = max([self._since, *(time or 0 for _, _, time in samples)])
        return samples

    def close(self) -> None:
        self._connection.close()


class _BorrowedGpu(_Borrowed):
    def watts(self) -> Any:
        return self._ask("watts")

    def used_bytes(self) -> Any:
        return self._ask("used_bytes")


def borrow(ticket: Ticket, clock: Clock) -> Sensors:
    sources = [
        (_BorrowedGpu if source.is_gpu else _Borrowed)(ticket, index)
        for index, source in enumerate(ticket.sources)
    ]
    specs: list[Any] = [*ticket.estimates, *sources]
    channels = [channel for spec in specs for channel in open_channels(spec, clock)]
    return Sensors(channels, clock, ticket.notes)
