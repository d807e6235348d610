"""Run with: pytest --energy test_example.py"""

import json
import zlib

import pytest

DOCUMENT = [{"id": i, "name": f"item {i}"} for i in range(20_000)]


@pytest.mark.energy(max_joules="20 J", max_memory="50 MB", relative_to={"level": 1})
@pytest.mark.parametrize("level", [1, 6, 9])
def test_compress(energy, level):
    text = json.dumps(DOCUMENT).encode()  # not measured
    packed = energy(zlib.compress, text, level)  # benchmarked
    energy.extra["bytes"] = len(packed)
    assert zlib.decompress(packed) == text


@pytest.mark.energy(rounds=5)
def test_round_trip():
    """Without the fixture, the whole body is measured."""
    assert json.loads(json.dumps(DOCUMENT)) == DOCUMENT
