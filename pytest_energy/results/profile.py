"""A result's joules, split by function."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..profiles import flame
from ..profiles.files import write_profile
from ..profiles.stacks import Frame as Frame
from ..profiles.stacks import Stack as Stack
from ..profiles.stacks import Stacks
from ..profiles.stacks import short_path as short_path
from ..text.html import notebook_table


class Profile(Stacks):
    """Where the `joules` of a window or a call went. Print it for a table, or `save` it.

    >>> with measure(profile=True) as m:
    ...     train()
    >>> m.profile.functions[0].name
    >>> m.profile.save("train.html")
    """

    def _repr_html_(self) -> str:
        return notebook_table(self.caption, self.table(), page=flame.page(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """``.html`` is a flame graph, and ``.json`` is for speedscope."""
        write_profile(self, Path(path))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Profile":
        """Raises ValueError for one that is damaged."""
        try:
            frames = [Frame(str(name), str(file), int(line)) for name, file, line in data["frames"]]
            shares = {
                tuple(frames[index] for index in (first, *more)): float(share)
                for share, first, *more in data["stacks"]
            }
            return cls(shares, int(data["samples"]))
        except (TypeError, LookupError) as error:
            raise ValueError(f"a profile is damaged: {error!r}") from error


def profile_of(result: Any, field: str = "profile") -> Profile | None:
    """A `Measurement` keeps shares of the host's energy. A GPU's cannot be split by them."""
    if not (data := result.others.get(field)):
        return None
    found = Profile.from_dict(data)
    shares, domains = dict(found.shares), result.domains
    gpu = sum(reading.joules or 0 for name, reading in domains.items() if name.startswith("gpu"))
    if gpu and result.joules:
        part = min(1, gpu / result.joules)
        shares = {stack: share * (1 - part) for stack, share in shares.items()}
        shares[Frame("(GPU)"),] = part
    return Profile(shares, found.samples, result.joules, result.name, result.provenance)
