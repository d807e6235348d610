"""What the steps of one job share, and how they talk to the runner."""

import json
import os
import re
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path

from ..text.tables import printable


@dataclass(frozen=True)
class Inputs:
    """The action's inputs, as `action.yml` lists them, but for the token."""

    arguments: str = ""
    name: str = "energy"
    against: str = ""
    comment: bool = True
    history_branch: str = ""
    shards: str = ""
    """A folder with the reports of shards, which are merged in place of running pytest."""

    @property
    def plain_name(self) -> str:
        """Fit for a folder, an artifact and an HTML comment. Different names stay different."""
        plain = "-".join(re.findall(r"[A-Za-z0-9_]+(?:\.[A-Za-z0-9_]+)*", self.name))[:60]
        if plain == self.name:
            return plain
        return f"{plain or 'energy'}-{sha256(ascii(self.name).encode()).hexdigest()[:6]}"

    @property
    def shard_reports(self) -> list[Path]:
        return sorted(Path(self.shards).rglob("energy.json")) if self.shards else []


@dataclass(frozen=True)
class Checkout:
    """What the fetching step found out about the code that is to be judged."""

    commit: str
    """The commit that the verdict is about."""
    against: str | None = None
    """The value for ``--energy-against``, or None if nothing came before this run."""
    is_recorded: bool = False
    """Whether it is the event's own commit on the default branch, which the history keeps."""
    problem: str | None = None
    """Why it cannot be judged."""


class Folder:
    """The temporary folder in which each step leaves files for the later ones."""

    def __init__(self, path: Path) -> None:
        self.path, self.reports, self.comment = path, path / "reports", path / "comment.md"
        self.results, self._checkout = self.reports / "energy.json", path / "checkout.json"

    def write_checkout(self, checkout: Checkout) -> None:
        self._checkout.write_text(json.dumps(asdict(checkout)), encoding="utf-8")

    def read_checkout(self) -> Checkout:
        return Checkout(**json.loads(self._checkout.read_bytes()))


def append(variable: str, text: str) -> None:
    """Add to the runner's file that the environment variable names."""
    if path := os.environ.get(variable):
        with open(path, "a", encoding="utf-8") as file:
            file.write(text)


def set_outputs(**outputs: object) -> None:
    append("GITHUB_OUTPUT", "".join(f"{key}={value}\n" for key, value in outputs.items()))


def annotate(level: str, text: str) -> None:
    """Show an error or a warning. It is one line: the runner takes ``::`` lines for commands."""
    print(f"::{level} title=pytest-energy::{printable(text).replace('%', '%25')}", flush=True)
