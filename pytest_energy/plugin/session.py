"""Turning the plugin on. Workers start by the dozen, so they load only what measures."""

import pytest

from ..adapters.options import tolerance_asked
from ..errors import EnergyError
from ..probes import memray, parameters
from ..probes.names import MEASURER, WORKER
from ..probes.options import parse_options
from ..sources.shared_state import this_process
from ..sources.sharing import borrow
from .measurer import Measurer


def start(config: pytest.Config) -> None:
    config.pluginmanager.register(memray)
    config.pluginmanager.register(parameters)
    options = parse_options(config, tolerance_asked(config))
    try:
        if worker := config.pluginmanager.get_plugin(WORKER):
            sensors = borrow(worker.start.sensors, this_process().clock)
            worker.attach(options, measurer := Measurer(sensors, options, worker.keep))
            config.pluginmanager.register(measurer, MEASURER)
        else:
            from . import startup

            startup.start(config, options)
    except EnergyError as error:
        raise pytest.UsageError(str(error)) from None
