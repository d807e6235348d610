"""Writing files: whole or not at all, and never over one that is somebody else's."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from ..errors import ResultsFileError

_ANY_WRITE_PERMISSION = 0o222


def check_writable(path: Path) -> None:
    """Fail before a long run, not after it."""
    target = Path(os.path.realpath(path))
    folder = next((parent for parent in target.parents if parent.exists()), target)
    if target.exists() and not target.is_file():
        raise ResultsFileError(f"{path} cannot be written: it is not a plain file")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ResultsFileError(f"{path} cannot be written: {folder} is not a writable folder")
    # Replacing a file needs no permission on it, and root has them all: so go by the mode too.
    if target.exists() and not (
        target.stat().st_mode & _ANY_WRITE_PERMISSION and os.access(target, os.W_OK)
    ):
        raise ResultsFileError(f"{path} cannot be written: it has no write permission")


def check_replaceable(path: Path, kind: str, is_ours: Callable[[Path], object]) -> None:
    """Refuse a path that cannot be written, or that holds anything but a `kind` of ours."""
    check_writable(path)
    try:
        if not path.exists() or not path.stat().st_size or is_ours(path):
            return
    except OSError as error:
        raise ResultsFileError(f"{path} cannot be read: {error.strerror}") from error
    raise ResultsFileError(
        f"{path} exists, and is no {kind} that this pytest-energy wrote. "
        "It was left as it is: name another file, or move that one away"
    )


def beginning_of(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


@contextlib.contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ResultsFileError(f"{path} cannot be written: {error.strerror}") from error


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    check_writable(path)
    path = Path(os.path.realpath(path))
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    try:
        with _naming_failures(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, temporary)
            os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for other processes that change this file, by whatever name they know it."""
    # Not in a process that will still measure: filelock adds an audit hook, which slows every
    # id(), at its first use or, in some versions, at its import.
    from filelock import FileLock

    target = Path(os.path.realpath(path))
    lock = target.with_name(f".{target.name}.lock")
    with _naming_failures(path), FileLock(lock):
        try:
            yield
        finally:
            # A waiter sees that it is gone, and makes another. On Windows filelock removes it.
            with contextlib.suppress(OSError):
                lock.unlink()
