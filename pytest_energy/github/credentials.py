"""Handing the token to ``gh`` and to git, for the workflow's own server alone."""

import base64
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from ..refs.git import answer, remote_of

TOKEN_VARIABLE = "PYTEST_ENERGY_TOKEN"


def gh_environment(server: str, token: str) -> dict[str, str]:
    """The environment for gh, which would otherwise talk to github.com."""
    host = urlsplit(server).netloc
    # gh sends GH_TOKEN to github.com, so an Enterprise Server's token must not stand there.
    in_cloud = host == "github.com" or host.endswith(".ghe.com")
    return {
        **os.environ,
        "GH_HOST": host,
        "GH_TOKEN" if in_cloud else "GH_ENTERPRISE_TOKEN": token,
        "GH_NO_UPDATE_NOTIFIER": "1",
        "GH_FORCE_TTY": "",
        "CLICOLOR_FORCE": "0",  # colours would spoil the headers and the JSON
    }


def remote_url(work: Path) -> str:
    return answer(work, "remote", "get-url", "--", remote_of(work) or "origin") or ""


def keeps_credentials(work: Path, server: str) -> bool:
    """Whether git's settings hold a token: as actions/checkout leaves it, or in the address."""
    header = answer(work, "config", "--get-urlmatch", "http.extraheader", f"{server}/") or ""
    url = remote_url(work)
    in_address = url.startswith("http") and "@" in urlsplit(url).netloc
    return in_address or header.lower().startswith("authorization:")


@contextlib.contextmanager
def git_signed_in(work: Path, server: str, token: str) -> Iterator[None]:
    """Within this, git sends the token to `server`. No file and no command line holds it.

    A checkout that has kept credentials uses those: GitHub refuses a request with two.
    """
    if not token or keeps_credentials(work, server):
        yield
        return
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    setting = {
        f"GIT_CONFIG_KEY_{count}": f"http.{server}/.extraheader",
        f"GIT_CONFIG_VALUE_{count}": f"Authorization: basic {basic}",
    }
    os.environ.update(setting, GIT_CONFIG_COUNT=str(count + 1))
    try:
        yield
    finally:
        os.environ["GIT_CONFIG_COUNT"] = str(count)
        for name in setting:
            del os.environ[name]
