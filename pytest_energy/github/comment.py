"""One comment in a pull request, kept up to date."""

from functools import partial
from typing import Any

from ..errors import EnergyError
from .api import Forbidden, persistently, request
from .event import Event

_PAGE = 100


class Comments:
    """The comments of the event's pull request."""

    def __init__(self, event: Event, token: str) -> None:
        self._api, self._from_fork = partial(request, event.server, token), bool(event.fork)
        self._issues, self._number = f"repos/{event.repository}/issues", event.pull_request

    def write(self, name: str, text: str) -> None:
        """Replace the comment of that name, or add it."""
        try:
            # Each attempt looks again: a request that ended in an error may have added it.
            persistently(partial(self._write, f"<!-- pytest-energy: {name} -->", text))
        except Forbidden as error:
            fork = ", which it lacks in a fork's pull request" if self._from_fork else ""
            raise EnergyError(f"{error}. The token needs `pull-requests: write`{fork}") from error

    def _write(self, marker: str, text: str) -> None:
        if (found := self._find(marker)) is None:
            self._api("POST", f"{self._issues}/{self._number}/comments", f"{marker}\n{text}")
        else:
            self._api("PATCH", f"{self._issues}/comments/{found}", f"{marker}\n{text}")

    def _is_ours(self, author: dict[str, Any]) -> bool:
        """Anyone can write our marker. A workflow's token is a bot, and cannot ask who it is."""
        try:
            return (
                author.get("type") == "Bot" or author["login"] == self._api("GET", "user")["login"]
            )
        except (Forbidden, KeyError):
            return False

    def _find(self, marker: str) -> int | None:
        page = 1
        while True:
            path = f"{self._issues}/{self._number}/comments?per_page={_PAGE}&page={page}"
            for comment in (comments := self._api("GET", path)):
                marked = (comment.get("body") or "").startswith(marker)
                if marked and self._is_ours(comment.get("user") or {}):
                    return int(comment["id"])
            if len(comments) < _PAGE:
                return None
            page += 1
