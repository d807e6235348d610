"""FROSTT's text format."""

import gzip
import os
import zlib
from collections.abc import Sequence
from itertools import islice

import numpy as np

from pytest_energy.workloads.sparse_cp._tensor import LONGEST_MODE, Floats, SparseTensor

_LINES_AT_ONCE = 2**15


def _parse(lines: list[str], width: int | None, shape: Sequence[int] | None) -> Floats:
    try:
        rows = np.loadtxt(lines, ndmin=2)
    except ValueError:
        raise ValueError("expected numbers with spaces or tabs between them") from None
    if rows.shape[1] != (width or max(3, rows.shape[1])):
        raise ValueError(f"expected {width - 1 if width else 'two or more'} indices and a value")
    indices = rows[:, :-1]
    if not ((indices >= 1) & (indices <= LONGEST_MODE) & (indices == np.floor(indices))).all():
        raise ValueError(f"indices must be whole numbers from 1 to {LONGEST_MODE:,}")
    if shape is not None and (indices > np.asarray(shape)).any():
        raise ValueError(f"an index is beyond the shape {tuple(map(int, shape))}")
    if not np.isfinite(rows[:, -1]).all():
        raise ValueError("the value is not finite")
    return rows


def _has_data(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#")


def read_tns(path: str | os.PathLike[str], shape: Sequence[int] | None = None) -> SparseTensor:
    """Read a tensor in FROSTT's text format. A `ValueError` names a bad line by its number.

    Each line has indices from 1 and a value, as in ``2 7 1 3.5``, and ``#`` starts a comment.
    Repeated coordinates are summed.

    Args:
        path: It is unpacked if its name ends in ``.gz``.
        shape: By default that of the largest indices.
    """
    opener = gzip.open if os.fspath(path).lower().endswith(".gz") else open
    places, values, before = [], [], 0
    width = None if shape is None else len(shape) + 1
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            while lines := list(islice(file, _LINES_AT_ONCE)):
                if any(map(_has_data, lines)):
                    rows = _parse_or_name_the_line(lines, width, shape, before)
                    width = rows.shape[1]
                    places.append(rows[:, :-1].astype(np.int32) - 1)
                    values.append(rows[:, -1].copy())
                before += len(lines)
        if not places:
            raise ValueError("it holds no entries")
        return SparseTensor(np.concatenate(places), np.concatenate(values), shape)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path}: {error}") from None


def _parse_or_name_the_line(
    lines: list[str], width: int | None, shape: Sequence[int] | None, before: int
) -> Floats:
    try:
        return _parse(lines, width, shape)
    except ValueError:
        for number, line in enumerate(lines, before + 1):
            try:
                width = _parse([line], width, shape).shape[1] if _has_data(line) else width
            except ValueError as error:
                raise ValueError(f"line {number}: {error}: {line.strip()[:80]!r}") from None
        raise
