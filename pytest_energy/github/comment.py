"""One comment in a pull request, kept up to date through the ``gh`` program."""

import json
import os
import subprocess
from typing import Any

from ..errors import EnergyError

_PAGE = 100
_TIMEOUT_SECONDS = 60


class Comments:
    """The comments of one pull request."""

    def __init__(self, repository: str, pull_request: int, token: str) -> None:
        self._issues, self._number, self._token = f"repos/{repository}/issues", pull_request, token

    def _api(self, method: str, path: str, body: str | None = None) -> Any:
        """The text goes in as JSON, so that neither a shell nor gh reads anything into it."""
        try:
            done = subprocess.run(
                ["gh", "api", "--method", method, path, *(["--input", "-"] if body else [])],
                input=json.dumps({"body": body}).encode() if body else b"",
                env={**os.environ, "GH_TOKEN": self._token, "GH_ENTERPRISE_TOKEN": self._token},
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            )
            if done.returncode:
                raise EnergyError(done.stderr.decode(errors="replace").strip())
            return json.loads(done.stdout)
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise EnergyError(f"gh: {error}") from error

    def _is_ours(self, author: dict[str, Any]) -> bool:
        """Anyone can write our marker. A workflow's token is a bot, and cannot ask who it is."""
        try:
            return (
                author.get("type") == "Bot" or author["login"] == self._api("GET", "user")["login"]
            )
        except (EnergyError, KeyError):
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

    def write(self, name: str, text: str) -> None:
        """Replace the comment of that name, or add it."""
        marker = f"<!-- pytest-energy: {name} -->"
        if (found := self._find(marker)) is None:
            self._api("POST", f"{self._issues}/{self._number}/comments", f"{marker}\n{text}")
        else:
            self._api("PATCH", f"{self._issues}/comments/{found}", f"{marker}\n{text}")
