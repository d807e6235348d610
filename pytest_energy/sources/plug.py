"""What the smart plugs share: their address, their password, and asking them over HTTP.

The request goes straight to the built-in socket. A test's mocks of HTTP clients then cannot answer
it, no proxy or redirect takes it to another host, and one deadline covers a plug that drips.
"""

import _socket
import hashlib
import io
import json
import re
from abc import ABC, abstractmethod
from base64 import b64encode
from http.client import HTTPException, HTTPResponse
from os import environ
from types import SimpleNamespace
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import parse_http_list, parse_keqv_list

from ..errors import SourceError
from ..runtime.system import os, time
from .protocol import Domain, Sample
from .settings import Settings, interval_seconds, whole_number

__tracebackhide__ = True  # pytest would print the arguments, which hold the password

PASSWORD_VARIABLE = "PYTEST_ENERGY_PLUG_PASSWORD"
_TIMEOUT_SECONDS, _LONGEST_REPLY = 2.0, 2**16


class Plug(ABC):
    """A smart plug that is asked for its watts over HTTP."""

    name: str
    highest_watts = 8000

    def __init__(self, target: str) -> None:
        target, self.user, self.password = _take_login(target.removeprefix("http://"))
        settings = Settings(self.name, target, ("channel", "interval", "user", "cmnd"))
        self.user = settings.get("user", unquote, self.user)
        self.channel: int | None = settings.get("channel", whole_number(0, 99), None)
        self._interval = settings.get("interval", interval_seconds, 1.0)
        try:
            place = urlsplit(f"//{settings.place}")
            host, port = place.hostname, place.port or 80
        except ValueError:
            host = None
        if not host or "://" in target:
            raise SourceError(f"{self.name} needs a plain HTTP address, as in {self.name}:10.0.0.5")
        self._host, self._port, self.place = host, port, place.netloc
        self._challenge, self._requests = "", 0

    @abstractmethod
    def watts(self) -> float | None:
        """Ask the plug for its power."""

    def open(self) -> list[Domain]:
        try:
            self._address = _socket.getaddrinfo(self._host, self._port, 0, _socket.SOCK_STREAM)
            if (watts := self.watts() or 0) < 0:
                raise SourceError(
                    f"{self.place} reads {watts:g} W: its clamp is the wrong way round, or "
                    "something on its circuit feeds power back"
                )
        except (OSError, UnicodeError) as error:
            raise SourceError(f"{self.name}: {self.place} cannot be found: {error}") from None
        except SourceError as error:
            raise SourceError(f"{self.name}: {error}") from None
        return [Domain("wall", "watts", self._interval, max_watts=self.highest_watts, repeats=True)]

    def read(self) -> list[Sample]:
        return [Sample("wall", self.watts())]

    def close(self) -> None:  # noqa: B027
        """Each request has a connection of its own, since a plug can keep only a few."""

    def of_channel(self, values: list[Any]) -> Any:
        if self.channel is None and len(values) > 1:
            raise SourceError(f"{self.place} has {len(values)} channels: pick one with ?channel=0")
        if (self.channel or 0) >= len(values):
            raise SourceError(f"{self.place} has no channel {self.channel or 0}; the first is 0")
        return values[self.channel or 0]

    def refusal(self) -> SourceError:
        if self.password:
            return SourceError(f"{self.place} refused the password")
        return SourceError(f"{self.place} wants a password: set {PASSWORD_VARIABLE}")

    def get(self, path: str) -> dict[str, Any]:
        """The JSON object at that path. Empty if there is none. No error quotes the exchange."""
        deadline = time.perf_counter() + _TIMEOUT_SECONDS
        try:
            reply = self._exchange(path, deadline)
            if reply.status == 401 and self.password:  # the first request, or the nonce is stale
                self._challenge, self._requests = reply.getheader("WWW-Authenticate", ""), 0
                reply = self._exchange(path, deadline)
            body = reply.read()
        except TimeoutError:
            raise SourceError(f"{self.place} did not answer in {_TIMEOUT_SECONDS:g} s") from None
        except OSError as error:
            cause = error.strerror or "it hung up"
            raise SourceError(f"{self.place} cannot be reached: {cause}") from None
        except HTTPException:
            raise SourceError(f"{self.place} gave no whole HTTP reply") from None
        if reply.status == 401:
            raise self.refusal()
        try:
            found = json.loads(body) if reply.status == 200 else None
        except ValueError:
            found = None
        return found if isinstance(found, dict) else {}

    def _exchange(self, path: str, deadline: float) -> HTTPResponse:
        lines = [f"GET {path} HTTP/1.1", f"Host: {self.place}", "Connection: close"]
        lines.append(f"Referer: http://{self.place}/")  # Tasmota can be set to insist on one
        lines += [f"Authorization: {self._authorization(path)}"] if self._challenge else []
        # A name such as localhost has an IPv6 address too, where no plug listens.
        family, kind, _, _, address = min(self._address, key=lambda a: a[0] != _socket.AF_INET)
        connection, data = _socket.socket(family, kind), b""
        try:
            connection.settimeout(max(0.001, deadline - time.perf_counter()))
            connection.connect(address)
            connection.sendall("\r\n".join([*lines, "", ""]).encode())
            while not _is_whole(data) and len(data) < _LONGEST_REPLY:
                if (left := deadline - time.perf_counter()) <= 0:
                    raise TimeoutError
                connection.settimeout(left)
                if not (more := connection.recv(_LONGEST_REPLY)):
                    break
                data += more
        finally:
            connection.close()
        return _parsed(data)

    def _authorization(self, path: str) -> str:
        """Basic, or a digest as in RFC 7616. Python's own client lacks SHA-256 before 3.14."""
        scheme, _, text = self._challenge.partition(" ")
        if scheme.lower() != "digest":
            return "Basic " + b64encode(f"{self.user}:{self.password}".encode()).decode()

        def digest(*parts: str) -> str:
            return hashlib.sha256(":".join(parts).encode()).hexdigest()

        asked = parse_keqv_list([part for part in parse_http_list(text) if "=" in part[:-1]])
        realm, nonce = asked.get("realm", ""), asked.get("nonce", "")
        self._requests += 1
        count, ours = f"{self._requests:08x}", os.urandom(8).hex()
        secret = digest(self.user, realm, self.password)
        response = digest(secret, nonce, count, ours, "auth", digest("GET", path))
        return (
            f'Digest username="{self.user}", realm="{realm}", nonce="{nonce}", uri="{path}", '
            f'algorithm=SHA-256, qop=auth, nc={count}, cnonce="{ours}", response="{response}"'
        )


def _take_login(target: str) -> tuple[str, str, str]:
    """The target without them, the user, and the password, which may hold any character."""
    user, password = "", environ.get(PASSWORD_VARIABLE, "")
    if match := re.search(
        r"(?<=[?&;])password=(.*?)(&(?=(?:channel|interval|user|cmnd)=)|$)", target
    ):
        target, password = target.replace(match[0], "").rstrip("?&;"), unquote(match[1])
        # Messages quote the address, so a login in it has to go as well.
        address, mark, options = target.partition("?")
        if "@" in address:
            address, user, _ = _take_login(address)
            target = address + mark + options
    elif "@" in target:
        login, _, target = target.rpartition("@")
        user, colon, given = login.partition(":")
        password = unquote(given) if colon else password
        target = f"https://{target}" if user == "https" else target
    return target, unquote(user) or "admin", password


def _parsed(data: bytes) -> HTTPResponse:
    received: Any = SimpleNamespace(makefile=lambda mode: io.BytesIO(data))
    reply = HTTPResponse(received)
    reply.begin()
    return reply


def _is_whole(data: bytes) -> bool:
    """Some firmware leaves the connection open, though it was asked to close it."""
    if b"\r\n\r\n" not in data:
        return False
    try:
        reply = _parsed(data)
        is_delimited = bool(reply.chunked) or reply.length is not None
        reply.read()
    except HTTPException:
        return False
    return is_delimited


def number(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else None
