"""A profile's files, told apart by their suffix."""

from pathlib import Path

from ..errors import EnergyError
from ..runtime.outputs import check_replaceable, write_atomically
from ..text.html import is_our_page
from . import flame, speedscope
from .stacks import Stacks

_RENDERERS = {".html": flame.page, ".json": speedscope.render}
_IS_OURS = {".html": is_our_page, ".json": speedscope.is_ours}


def check_profile_path(path: Path) -> None:
    """Refuse a name of no known format, and a file that is there and is not our profile."""
    if path.suffix.lower() not in _RENDERERS:
        raise EnergyError(f"{path}: a profile's name must end in .html, or .json for speedscope")
    check_replaceable(path, "profile", _IS_OURS[path.suffix.lower()])


def write_profile(profile: Stacks, path: Path) -> None:
    check_profile_path(path)
    write_atomically(path, _RENDERERS[path.suffix.lower()](profile))
