"""The files that a run's figures rest on, stamped so that a later run can tell what changed."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from io import FileIO
from os import stat_result
from pathlib import PurePath
from stat import S_ISDIR, S_ISREG

from ..runtime.system import epoch, os

Stamp = Sequence[str]
"""A file's size and time, and a digest of its content if that was read."""

_LARGEST_READ, _MOST_READ = 1_000_000, 200_000_000
_MARKS_OF_OTHER_FOLDERS = {"CACHEDIR.TAG", "pyvenv.cfg", "conda-meta"}
_UNSETTLED = "changed during the run"


def digest(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:20]


def files_in(place: str, skipped: Collection[str] = ()) -> Iterator[tuple[str, stat_result]]:
    """A file, or those in a folder, without hidden folders, caches and virtual environments."""
    waiting, visited = [place], set[tuple[int, int]]()
    while waiting:
        path = waiting.pop()
        try:
            status = os.stat(path)
            is_new_folder = (
                S_ISDIR(status.st_mode) and (status.st_dev, status.st_ino) not in visited
            )
            entries = {entry.name: entry for entry in os.scandir(path)} if is_new_folder else {}
        except OSError:  # a broken link, or what the tests cannot read either
            continue
        if S_ISREG(status.st_mode):
            yield path, status
        elif is_new_folder and (path == place or _MARKS_OF_OTHER_FOLDERS.isdisjoint(entries)):
            visited.add((status.st_dev, status.st_ino))
            for name, entry in sorted(entries.items()):
                is_hidden = name.startswith(".") and entry.is_dir()
                is_cache = name in ("__pycache__", "node_modules") or name.startswith(".coverage")
                if not (is_hidden or is_cache or entry.path in skipped):
                    waiting.append(entry.path)


def _size_and_time(status: stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"


class Inputs:
    """A project's files as they are now, and the files outside it that get loaded later.

    Args:
        places: The project's folders and files.
        outputs: The paths that runs write, which are no inputs.
    """

    def __init__(self, places: Iterable[str], outputs: Collection[str]) -> None:
        self._began, self._outputs = epoch(), outputs
        self.files: dict[str, Stamp] = {}
        self._changed_at: dict[str, float] = {}
        self._watched: set[str] = set()
        read = 0
        for path, status in (found for place in places for found in files_in(place, outputs)):
            # An empty file is a lock or a flag, or a log that is about to be written.
            if path not in self.files and (status.st_size or path.endswith(".py")):
                is_small = status.st_size <= _LARGEST_READ and read < _MOST_READ
                read += status.st_size if is_small else 0
                self.files[path] = _size_and_time(status), _content(path) if is_small else ""
                self._changed_at[path] = max(status.st_mtime, status.st_ctime)

    def stamp_loaded(self, files: Iterable[str]) -> dict[str, str]:
        """A stamp for each of these modules that is not watched yet. A package has its data too."""
        stamps = {}
        for file in sorted(set(files) - self.files.keys(), key=_outermost_first):
            path = PurePath(file)
            around = {file, *map(str, path.parents)}
            if file and around.isdisjoint(self._watched) and around.isdisjoint(self._outputs):
                place = str(path.parent) if path.stem == "__init__" else file
                self._watched.add(place)
                stamps[place] = self._stamp_of(place, self._began)
        return stamps

    def _stamp_of(self, place: str, since: float) -> str:
        found, now = list(files_in(place, self._outputs)), epoch()
        if any(since < status.st_mtime <= now for _, status in found):
            return _UNSETTLED  # which version was loaded cannot be known
        return digest([(path, _size_and_time(status)) for path, status in found]) if found else ""

    def changes(
        self, files: Mapping[str, Stamp], loaded: Mapping[str, str], ended: float
    ) -> Iterator[str]:
        """The paths that differ from an earlier run's. Data that appeared during it is its own."""
        for path, (time, content) in self.files.items():
            if path not in files:
                is_same = self._changed_at[path] <= ended and not path.endswith(".py")
            elif content and files[path][1]:
                is_same = content == files[path][1]
            else:
                is_same = time == files[path][0]
            if not is_same:
                yield path
        for path in files.keys() - self.files.keys():
            if {path, *map(str, PurePath(path).parents)}.isdisjoint(self._outputs):
                yield path
        for place, then in loaded.items():
            now = self._stamp_of(place, float("inf"))
            # A module that the run generated, and removed again, says nothing.
            if now != then and (now or then != _UNSETTLED):
                yield place


def _outermost_first(file: str) -> tuple[int, bool]:
    path = PurePath(file)
    return len(path.parts), path.stem != "__init__"


def _content(path: str) -> str:
    try:
        with FileIO(path) as file:
            return sha256(file.readall()).hexdigest()[:20]
    except OSError:
        return ""
