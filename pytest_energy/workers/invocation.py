"""How the user's pytest was started, so that a worker can be started likewise."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..sources.sharing import Ticket


@dataclass(frozen=True)
class Invocation:
    """The arguments, folders and environment that the user's pytest was started with.

    Make it before any test's fixtures have changed the environment.
    """

    arguments: Sequence[str]
    folder: Path
    rootdir: Path
    inifile: Path | None
    sensors: Callable[[], Ticket]
    """They are shared only once another process needs them."""
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    python: str = sys.executable

    def without_coverage(self) -> dict[str, str]:
        """The environment for our own processes. Coverage would slow them, and count the ref."""
        prefixes = ("COV_CORE_", "COVERAGE_PROCESS_")
        return {
            name: text for name, text in self.environment.items() if not name.startswith(prefixes)
        }
