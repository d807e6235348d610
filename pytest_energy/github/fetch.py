"""Making sure that the checkout is the change, and fetching the history that it lacks.

A workflow's checkout has one commit, and it need not be the one that the event is about.
"""

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ..errors import EnergyError
from ..refs.git import answer, git, remote_of
from .api import persistently, request
from .credentials import remote_url
from .event import Event
from .job import Checkout, Inputs

_DEPTHS = ("--depth=50", "--depth=1000", "--unshallow")


def prepare_checkout(inputs: Inputs, event: Event, work: Path, token: str) -> Checkout:
    """Find what to compare with. A checkout that lacks the event's change is refused."""
    if event.pull_request and not event.head:
        event = _look_up(event, token)
    tested = _commit_of(inputs.shard_reports) or git(work, "rev-parse", "HEAD")
    is_recorded = event.on_default_branch and tested == event.commit and not event.pull_request
    clone = _Clone(work, event, tested)
    base = None
    if not (inputs.against or inputs.shards):
        if event.base_commit:
            base = clone.fetch_base(event.base_commit, event.base_commit)
        elif not is_recorded and (branch := event.base_branch or event.default_branch):
            name = f"{clone.remote_name}/{branch}"
            base = clone.fetch_base(name, f"+refs/heads/{branch}:refs/remotes/{name}")
    if event.head and not clone.contains(event.head):
        ref = f"refs/pull/{event.pull_request}/merge" if event.pull_request else event.head
        problem = (
            f"the checkout lacks {event.head[:8]}, the commit that this run is about: "
            f"give actions/checkout the ref {ref}"
        )
        return Checkout(event.head, problem=problem)
    if base and answer(work, "merge-base", "--", base, tested) == tested:
        if event.pull_request:
            raise EnergyError("the base branch has the whole checkout, so nothing would differ")
        base = None  # a tag, or a branch with no commit of its own
    return Checkout(event.head or tested, inputs.against or (base and f"{base}..."), is_recorded)


def _look_up(event: Event, token: str) -> Event:
    path = f"repos/{event.repository}/pulls/{event.pull_request}"
    try:
        return event.about(persistently(partial(request, event.server, token, "GET", path)))
    except EnergyError as error:
        raise EnergyError(f"the pull request's head is not known: {error}") from error


def _commit_of(reports: Sequence[Path]) -> str | None:
    """The commit that shards ran. Merging refuses those that are damaged or ran different code."""
    for path in reports:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            commit: str = json.loads(path.read_bytes())["results"][0]["commit"]["id"]
            if re.fullmatch(r"[0-9a-f]{40,64}", commit):
                return commit
    return None


class _Clone:
    """The checkout's repository, deepened as far as questions about the `tested` commit need."""

    def __init__(self, work: Path, event: Event, tested: str) -> None:
        self._work, self._tested = work, tested
        self._remote = self.remote_name = remote_of(work) or "origin"
        url = remote_url(work).lower().removesuffix(".git").replace(":", "/")
        if event.fork and url.endswith(f"/{event.fork.lower()}"):  # its branches are not the base
            self._remote, self.remote_name = f"{event.server}/{event.repository}", "upstream"

    def fetch_base(self, base: str, source: str) -> str:
        """Fetch `source` as `base`, with every commit since the merge base."""
        if self._cut_off():
            self._deepen([source], lambda: self._reaches(base))
        elif not answer(self._work, "merge-base", "--", base, self._tested):
            self._fetch([source])
        return base

    def contains(self, commit: str) -> bool:
        """Whether the tested commit is this one, or follows it."""

        def follows() -> bool:
            asked = "merge-base", "--is-ancestor", "--", commit, self._tested
            return commit == self._tested or answer(self._work, *asked) is not None

        if not follows():
            self._deepen([], follows)
        return follows()

    def _deepen(self, sources: Sequence[str], is_enough: Callable[[], bool]) -> None:
        # Where its history ends, the server has the commits, even if the job has merged on top.
        ends = answer(self._work, "rev-list", "--max-parents=0", self._tested, "--")
        wanted = [*sources, *(ends or self._tested).split()]
        for depth in _DEPTHS:
            if not self._cut_off():
                break
            self._fetch(wanted, depth)
            if is_enough():
                return
        if not ends:  # the commit of shards, which a whole clone may lack too
            self._fetch(wanted)

    def _fetch(self, sources: Sequence[str], *options: str) -> None:
        # Maintenance would go on in the background, with the token, while the tests run.
        fetch = "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc"
        git(self._work, *fetch, *options, "--", self._remote, *sources, online=True)

    def _cut_off(self) -> set[str]:
        """The commits whose parents a shallow clone lacks."""
        listed = self._work / git(self._work, "rev-parse", "--git-path", "shallow")
        return set(listed.read_text().split()) if listed.exists() else set()

    def _reaches(self, base: str) -> bool:
        """Whether no commit since `base` is cut off: a trailer or a nearer base could hide."""
        since = git(self._work, "rev-list", "--end-of-options", f"{base}..{self._tested}", "--")
        is_related = answer(self._work, "merge-base", "--", base, self._tested)
        return bool(is_related) and self._cut_off().isdisjoint(since.split())
