"""What started the workflow, from the variables that GitHub Actions sets."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from ..errors import EnergyError


@dataclass(frozen=True)
class Event:
    """What started the workflow: a push, a pull request or a merge queue's entry."""

    repository: str
    """``OWNER/NAME``."""
    commit: str
    pull_request: int | None
    base_branch: str | None
    """What the change would be merged into."""
    base_commit: str | None
    """What the branch was before this push, or what a merge queue's entry follows."""
    default_branch: str | None
    on_default_branch: bool
    run_url: str


def read_event() -> Event:
    try:
        data = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        repository, commit = os.environ["GITHUB_REPOSITORY"], os.environ["GITHUB_SHA"]
    except KeyError as error:
        raise EnergyError(f"{error} is not set: this command runs in GitHub Actions") from None
    except (OSError, ValueError) as error:
        raise EnergyError(f"GITHUB_EVENT_PATH cannot be read: {error}") from None
    request, queued = data.get("pull_request"), data.get("merge_group")
    ref = os.environ.get("GITHUB_REF", "")
    # A scheduled run is always on the default branch, and its event need not name that.
    scheduled = ref.removeprefix("refs/heads/") if "schedule" in data else None
    default = data.get("repository", {}).get("default_branch") or scheduled
    on_default = not request and ref == f"refs/heads/{default}"
    branch, base = None if on_default else default, None
    if request:
        branch = request["base"]["ref"]
    elif queued:
        branch, base = None, queued["base_sha"]
    elif on_default and data.get("before", "").strip("0") and not data.get("forced"):
        base = data["before"]
    server, run = os.environ.get("GITHUB_SERVER_URL"), os.environ.get("GITHUB_RUN_ID")
    url = f"{server}/{repository}/actions/runs/{run}" if server and run else ""
    return Event(
        repository, commit, request and request["number"], branch, base, default, on_default, url
    )
