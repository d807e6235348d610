"""GitHub's REST API through the ``gh`` program, and trying again after a passing error."""

import json
import subprocess
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import EnergyError
from .credentials import gh_environment

T = TypeVar("T")

_TIMEOUT_SECONDS = 60
_PAUSES_SECONDS = (1, 4, 15)
_RATE_LIMIT_SECONDS = 60
"""The pause that GitHub asks for where a rate limit names none, and the longest that we make."""
_GH_FAILED = 1


class PassingError(EnergyError):
    """The request may succeed if it is made again, after at least `seconds`."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


class Forbidden(EnergyError):
    """The token may not do this."""


def persistently(attempt: Callable[[], T]) -> T:
    """Call `attempt`, and again after each `PassingError`, a few times."""
    for pause in _PAUSES_SECONDS:
        try:
            return attempt()
        except PassingError as error:
            if error.seconds > _RATE_LIMIT_SECONDS:
                raise
            time.sleep(max(pause, error.seconds))
    return attempt()


def request(server: str, token: str, method: str, path: str, body: str | None = None) -> Any:
    """Make one request. `body` goes in as JSON, so neither a shell nor gh reads anything in it."""
    try:
        done = subprocess.run(
            ["gh", "api", "--include", "--method", method, path]
            + (["--input", "-"] if body else []),
            input=json.dumps({"body": body}).encode() if body else b"",
            env=gh_environment(server, token),
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except FileNotFoundError:
        raise EnergyError("the runner lacks GitHub's `gh` program: install it") from None
    except OSError as error:
        raise EnergyError(f"gh cannot be run: {error}") from error
    except subprocess.TimeoutExpired:
        raise PassingError(f"{server} gave no answer in {_TIMEOUT_SECONDS} s") from None
    head, _, content = done.stdout.decode(errors="replace").replace("\r\n", "\n").partition("\n\n")
    try:
        data = json.loads(content)
    except ValueError:
        data = None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip() or f"gh ended with {done.returncode}"
        raise _error(said, head, data) if done.returncode == _GH_FAILED else EnergyError(said)
    if data is None:
        raise PassingError(f"the answer of {server} is not JSON")
    return data


def _error(said: str, head: str, data: Any) -> EnergyError:
    """The kind of error, by the response's status line and headers."""
    if not head.startswith("HTTP/"):  # the server was not reached
        return PassingError(said)
    first, *lines = head.lower().splitlines()
    status = int(first.split()[1])
    if data is None and status >= 400:  # gh may speak only of the body that it could not parse
        said = f"the server answered HTTP {status}"
    headers = {name: value for name, _, value in (line.partition(": ") for line in lines)}
    if headers.get("retry-after", "").isdecimal():
        return PassingError(said, int(headers["retry-after"]))
    if status >= 500 or status < 400:  # the latter broke off
        return PassingError(said)
    if headers.get("x-ratelimit-remaining") == "0":
        return PassingError(said, int(headers.get("x-ratelimit-reset", 0)) - time.time())
    # A secondary rate limit may have a permission's status, and no header.
    explained_at = str(data.get("documentation_url")) if isinstance(data, dict) else ""
    if status == 429 or "rate-limit" in explained_at:
        return PassingError(said, _RATE_LIMIT_SECONDS)
    return Forbidden(said) if status == 403 else EnergyError(said)
