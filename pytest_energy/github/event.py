"""What started the workflow, from the variables that GitHub Actions sets."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import EnergyError


@dataclass(frozen=True)
class Event:
    """What started the workflow: a push, a pull request, a comment on one, another run, ..."""

    server: str
    """Such as ``https://github.com``."""
    repository: str
    """``OWNER/NAME``."""
    commit: str
    """The event's own. For many events about a pull request, it is the default branch's."""
    default_branch: str | None
    on_default_branch: bool
    run_url: str
    pull_request: int | None = None
    head: str | None = None
    """The commit that the event is about, which the checkout must contain."""
    fork: str | None = None
    """The ``OWNER/NAME`` that the change comes from, if that is another repository."""
    base_branch: str | None = None
    """What the pull request would be merged into."""
    base_commit: str | None = None
    """What the branch was before this push, or what a merge queue's entry follows."""

    def about(self, request: dict[str, Any]) -> "Event":
        """This event, with a pull request as a payload or the API describes it."""
        head = request["head"]
        event = replace(self, pull_request=request["number"], base_branch=request["base"]["ref"])
        return event.with_head(head["sha"], head.get("repo"))

    def with_head(self, commit: str, repository: dict[str, Any] | None) -> "Event":
        name = (repository or {}).get("full_name")  # a deleted fork is null
        return replace(self, head=commit, fork=None if name == self.repository else name)


def read_event() -> Event:
    """A comment's event names its pull request, but neither the head nor the base."""
    try:
        data = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        repository, commit = os.environ["GITHUB_REPOSITORY"], os.environ["GITHUB_SHA"]
        server = os.environ["GITHUB_SERVER_URL"].rstrip("/")
    except KeyError as error:
        raise EnergyError(f"{error} is not set: this command runs in GitHub Actions") from None
    except (OSError, ValueError) as error:
        raise EnergyError(f"GITHUB_EVENT_PATH cannot be read: {error}") from None
    ref, run_id = os.environ.get("GITHUB_REF", ""), os.environ.get("GITHUB_RUN_ID")
    # A scheduled run is always on the default branch, and its event need not name that.
    scheduled = ref.removeprefix("refs/heads/") if "schedule" in data else None
    default = data.get("repository", {}).get("default_branch") or scheduled
    on_default = ref == f"refs/heads/{default}"
    url = f"{server}/{repository}/actions/runs/{run_id}" if run_id else ""
    event = Event(server, repository, commit, default, on_default, url)
    if request := data.get("pull_request"):
        return event.about(request)
    if "pull_request" in data.get("issue", {}):
        return replace(event, pull_request=data["issue"]["number"])
    if queued := data.get("merge_group"):
        return replace(event, head=commit, base_commit=queued["base_sha"])
    if run := data.get("workflow_run") or data.get("check_run") or data.get("check_suite"):
        return _after(run, event, data.get("repository", {}).get("id"))
    if on_default and data.get("before", "").strip("0") and not data.get("forced"):
        return replace(event, base_commit=data["before"])
    return event


def _after(run: dict[str, Any], event: Event, repository_id: int | None) -> Event:
    """The event of another run or check. It lists no pull request that comes from a fork."""
    if run.get("event", "pull_request").startswith("pull_request"):
        for request in run.get("pull_requests") or ():
            if request["base"]["repo"]["id"] == repository_id:  # others only copy our branch
                event = event.about(request)
                break
    return event.with_head(run["head_sha"], run.get("head_repository"))
