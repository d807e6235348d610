"""``--energy-changed``: the hook that gates the change itself, before any test has run."""

from dataclasses import dataclass
from functools import partial

import pytest

from ..errors import EnergyError
from ..measuring.ledger import Ledger
from ..probes.tally import Tally
from ..probes.verdicts import Verdicts
from ..refs.job import Job
from ..refs.ref import Ref
from ..refs.without_benchmarks import WithoutBenchmarks
from ..results.changed import combined
from ..runtime.system import time
from ..sources.sensors import Sensors
from ..text.units import counted, format_seconds
from ..workers.invocation import Invocation
from ..workers.scratch import Scratch
from .accounts import COMPARING
from .comparing import say
from .distributed import is_controller


@dataclass(eq=False)
class ChangeGate:
    """The plugin that adds a result for each changed function and each import to the `tally`."""

    verdicts: Verdicts
    tally: Tally
    invocation: Invocation
    ref: Ref
    sensors: Sensors
    ledger: Ledger
    notes: list[str]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        config, verdicts, start = session.config, self.verdicts, time.perf_counter()
        stopping = session.testsfailed and not config.option.continue_on_collection_errors
        if stopping or not (session.items or is_controller(config) or verdicts.options.shard):
            return
        tell = partial(say, config, verdicts.options.against)
        gate = WithoutBenchmarks(self.sensors, verdicts.accepted)
        self.ledger.enter(COMPARING)
        try:
            with Scratch() as scratch:
                job = Job(verdicts.options, self.invocation, scratch, tell, notes=self.notes)
                gate.run(job, job.prepare(self.ref))
        except (EnergyError, OSError) as error:
            raise pytest.UsageError(f"--energy-changed: {error}") from None
        finally:
            self.ledger.leave(COMPARING)
            self.tally.add_incidental(gate.records, gate.machine)
        verdicts.changed = combined([*gate.changed, *(verdicts.changed or ())])
        count, took = counted(len(gate.changed), "changed function"), time.perf_counter() - start
        tell(f"looked at {count} and the imports in {format_seconds(took)}")
