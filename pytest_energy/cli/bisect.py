"""Find the first commit that regressed. The checkout is never moved."""

import argparse
import contextlib
import sys

from ..errors import EnergyError
from ..text.tables import printable

_USAGE = "GOOD [BAD] -- [PYTEST_ARGUMENT ...]"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"%(prog)s {_USAGE}"
    parser.epilog = "BAD is HEAD by default. The exit code is 0 if one commit was found."
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def execute(options: argparse.Namespace) -> int:
    import pytest

    from ..plugin.bisecting import Bisecting

    words: list[str] = options.words
    split = words.index("--") if "--" in words else len(words)
    commits, arguments = words[:split], words[split + 1 :]
    if len(commits) not in (1, 2) or any(word.startswith("-") for word in commits):
        raise EnergyError(f"bisect takes {_USAGE}")
    plugin = Bisecting(commits[0], commits[1] if commits[1:] else "HEAD")
    with contextlib.redirect_stdout(sys.stderr):  # standard output has the answer alone
        pytest.main(["--energy", *arguments], plugins=[plugin])
    if not plugin.found:
        return 2
    print("\n".join(map(printable, plugin.found.lines)))
    return 0 if plugin.found.culprit and not plugin.found.culprit.unjudged else 1
