"""Splitting lines into cells: at a delimiter, at spaces, or by the keys of JSON objects."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import PowerLogError
from .text import uncoloured

Row = list[str]
SPACES = " "

# Spaces that lie inside a cell: before a time of day, AM or PM, a zone, or a unit.
_INNER_SPACE = re.compile(
    r"(?<=[-/.]\d\d) +(?=\d\d?:\d\d)|(?<=[-/.]\d{4}) +(?=\d\d?:\d\d)"
    r"|(?<=\d) (?=(?:[AP]M|UTC|[kmMuµμ]?(?:Wh?|J|V|A)|%)(?!\S))| (?=[\[(])"
)


def split_rows(text: str, delimiter: str) -> list[Row]:
    text = uncoloured(text.replace("\0", ""))
    if delimiter == SPACES:
        lines = _INNER_SPACE.sub("\0", text).removesuffix("\n").split("\n")
        return [[cell.replace("\0", " ") for cell in line.split()] for line in lines]
    if delimiter != "\t":
        text = text.replace("\t", " ")  # padding, which would hide a quotation mark after it
    try:
        reader = csv.reader(
            io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t"
        )
        rows = list(reader)
    except csv.Error as error:
        raise PowerLogError(f"it is not a table ({error})") from None
    if len(rows) < text.count("\n") and any(
        delimiter in cell.partition("\n")[2] for row in rows for cell in row
    ):
        # A quotation mark that never closes has swallowed the lines after it.
        return [row for line in text.split("\n") for row in split_rows(line, delimiter)]
    return rows


def json_cells(line: str) -> dict[str, str]:
    """The values of an object by their dotted keys. Empty if the line holds none."""
    try:
        found = json.loads(line.strip().rstrip(","), parse_float=str, parse_int=str)
        return dict(_flattened(found, "")) if isinstance(found, dict) else {}
    except (ValueError, RecursionError):
        return {}


def _flattened(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(inner, f"{path}.{key}" if path else str(key))
    else:
        yield path, "" if value is None else str(value)


def json_rows(text: str, keys: Sequence[str]) -> list[Row]:
    lines = [line for line in text.split("\n") if line.strip()]
    return [
        [cells.get(key, "") for key in keys] if (cells := json_cells(line)) else [line]
        for line in lines
    ]
