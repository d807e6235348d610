"""Results beside the results that they are to be compared with."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from .record import Key, Record

RESULT = "result"
"""The key of `relative_to` that names another result of the same test."""


def _family(record: Record, params: Mapping[str, Any]) -> tuple[str, ...]:
    test, name, machine = record.key
    return test.partition("[")[0], name, machine, json.dumps(dict(params), sort_keys=True)


def references(records: Sequence[Record]) -> dict[Key, Record]:
    """For each result with a `relative_to`, the one that it picks, if that is among them."""
    by_key = {record.key: record for record in records}
    siblings = {_family(record, record.params): record for record in records if record.params}
    found = {}
    for record in records:
        if RESULT in record.relative_to and RESULT not in record.params:
            other = by_key.get((record.id, str(record.relative_to[RESULT]), record.machine))
        else:
            wanted = {**record.params, **record.relative_to}
            other = siblings.get(_family(record, wanted)) if record.relative_to else None
        if other:
            found[record.key] = other
    return found


def pairs(records: Sequence[Record]) -> list[tuple[Record, Record]]:
    """Each reference and a result other than itself, where both have their energy."""
    found = references(records)
    return [
        (other, record)
        for record in records
        if (other := found.get(record.key)) and other is not record
        if other.figures.joules and record.figures.joules is not None
        if other.figures.provenance == record.figures.provenance
    ]
