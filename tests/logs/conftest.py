"""Fixtures for the logs."""

import pytest

from pytest_energy import read_power_log


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **options):
        (tmp_path / "log.txt").write_bytes(text.encode(saved_as))
        return read_power_log(tmp_path / "log.txt", **{"timezone": "UTC", **options})

    return read
