"""One owner for the sensors, and other processes on this machine reading through it.

A serial port can be opened only once, and a meter may reset when it is.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from ..clock import Clock
from ..errors import SourceError
from ..sources.counter import Counter
from ..sources.estimate import Estimate
from ..sources.power import Power
from ..sources.protocol import Domain, KnowsMemory, KnowsPower
from ..sources.registry import open_channels
from .meter import Meter


def share(meter: Meter) -> tuple[dict[str, Any], Callable[[], None]]:
    """Serve the meter's sensors. Gives a JSON ticket for `borrow`, and a function to stop."""
    sensors = [c for c in meter.channels if isinstance(c, Counter | Power)]
    ticket: dict[str, Any] = {
        "estimates": [c.spec for c in meter.channels if isinstance(c, Estimate)],
        "notes": list(meter.notes),
        "sensors": [
            {
                "name": channel.name,
                "gpu": isinstance(channel.source, KnowsMemory),
                "domains": [
                    asdict(replace(d, resolution_seconds=channel.resolution_seconds))
                    for d in channel.domains
                ],
            }
            for channel in sensors
        ],
    }
    if not sensors:
        return ticket, lambda: None
    key = os.urandom(16)
    # A Unix socket or a named pipe: no network. An abstract name fits however long TMPDIR is.
    address = f"\0pytest-energy-{os.urandom(8).hex()}" if sys.platform == "linux" else None
    listener = Listener(address, authkey=key, backlog=64)

    def answer(connection: "Connection[Any, Any]") -> None:
        with connection, contextlib.suppress(EOFError, OSError):
            while True:
                index, question, since = connection.recv()
                try:
                    connection.send(_ask(sensors[index], question, since))
                except (SourceError, OSError) as error:
                    connection.send(SourceError(str(error)))

    def accept() -> None:
        while not stopped.is_set():
            with contextlib.suppress(Exception):  # a client may die while it connects
                threading.Thread(target=answer, args=[listener.accept()], daemon=True).start()

    def stop() -> None:
        stopped.set()
        Client(listener.address).close()  # wakes the thread that waits to accept
        listener.close()

    stopped = threading.Event()
    threading.Thread(target=accept, name="pytest-energy", daemon=True).start()
    return ticket | {"address": address or listener.address, "key": key.hex()}, stop


def _ask(channel: Counter | Power, question: str, since: float) -> object:
    source: object = channel.source
    if question == "watts":
        return source.watts() if isinstance(source, KnowsPower) else None
    if question == "used_bytes":
        return source.used_bytes() if isinstance(source, KnowsMemory) else None
    return channel.samples_since(since) if isinstance(channel, Power) else channel.samples()


class _Borrowed:
    def __init__(self, ticket: Mapping[str, Any], index: int) -> None:
        self._index = index
        self._details = ticket["sensors"][index]
        self.name: str = self._details["name"]
        self._connection = Client(ticket["address"], authkey=bytes.fromhex(ticket["key"]))
        self._lock = threading.Lock()
        self._since = 0.0

    def _ask(self, question: str) -> Any:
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
        domains = [Domain(**fields) for fields in self._details["domains"]]
        return [replace(d, poll_seconds=min(0.05, d.resolution_seconds)) for d in domains]

    def read(self) -> list[tuple[str, float | None, float | None]]:
        samples: list[tuple[str, float | None, float | None]] = self._ask("read")
        self._since = max([self._since, *(time or 0 for _, _, time in samples)])
        return samples

    def close(self) -> None:
        self._connection.close()


class _BorrowedGpu(_Borrowed):
    def watts(self) -> float | None:
        watts: float | None = self._ask("watts")
        return watts

    def used_bytes(self) -> int | None:
        used: int | None = self._ask("used_bytes")
        return used


def borrow(ticket: Mapping[str, Any]) -> Meter:
    clock = Clock()
    sources = [
        (_BorrowedGpu if details["gpu"] else _Borrowed)(ticket, index)
        for index, details in enumerate(ticket["sensors"])
    ]
    channels = [c for spec in [*ticket["estimates"], *sources] for c in open_channels(spec, clock)]
    return Meter(channels, clock, ticket["notes"])
