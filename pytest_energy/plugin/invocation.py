"""Noting how this pytest was started, for the processes that repeat its tests."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import pytest

from ..measuring.meter import Meter
from ..sides.process import Invocation


def invocation_of(
    config: pytest.Config, meter: Meter, ticket: Mapping[str, Any] | None = None
) -> Callable[[], Invocation]:
    """The sensors are shared only once another process needs them."""
    # Taken now, before any test's fixtures have changed it.
    environment = dict(os.environ)

    @cache
    def invocation() -> Invocation:
        from ..measuring.sharing import share

        sensors = ticket
        if sensors is None:
            sensors, stop = share(meter)
            config.add_cleanup(stop)
        # pytest-cov starts tracing before any hook of ours could stop it.
        no_coverage = ["--no-cov"] if "no_cov" in config.option else []
        return Invocation(
            arguments=[*no_coverage, *map(str, config.invocation_params.args)],
            folder=config.invocation_params.dir.resolve(),
            rootdir=config.rootpath.resolve(),
            inifile=config.inipath and config.inipath.resolve(),
            sensors=sensors,
            environment=environment,
        )

    return invocation
