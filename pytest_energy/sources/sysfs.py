"""Reading Linux's small files about devices, in a way that no fake file system disturbs."""

from ..runtime.system import os, read_file


def text_in(path: str) -> str:
    """Empty where the file is missing or cannot be read."""
    try:
        return read_file(path).decode(errors="replace").strip()
    except OSError:
        return ""


def number_in(path: str) -> float | None:
    try:
        return float(text_in(path))
    except ValueError:
        return None


def entries(folder: str) -> list[str]:
    """Paths, with ``hwmon2`` before ``hwmon10``."""
    try:
        return [
            f"{folder}/{name}" for name in sorted(os.listdir(folder), key=lambda n: (len(n), n))
        ]
    except OSError:
        return []


def exists(path: str) -> bool:
    return os.access(path, os.F_OK)
