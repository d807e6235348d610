"""Operation counts of torch code. Counting is slow, so it gets a pass of its own."""

from sys import modules

from ...errors import needs_extra
from ...results.metrics import COUNTS
from ...warning import CodedWarning
from ..protocol import Instrument, Observation, Setting

_ARITHMETIC = ("macs", "operations")


class Ops(Instrument):
    """The instrument that counts torch's operations."""

    metrics = COUNTS
    watches = ("own pass",)

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return setting.ops

    def start(self) -> None:
        with needs_extra("tensor"):
            from .counter import count_ops

        self._counting = count_ops()
        self._counts = self._counting.__enter__()

    def stop(self) -> Observation:
        self._counting.__exit__(None, None, None)
        counts = self._counts
        seen = Observation({metric.name: getattr(counts, metric.name) for metric in COUNTS})
        if counts.uncounted:
            text = f"operators without a rule are not in the counts: {', '.join(counts.uncounted)}"
            seen.merge(
                Observation({}, [CodedWarning(text, "uncounted")], dict.fromkeys(_ARITHMETIC))
            )
        elif not any(seen.values.values()):
            text = "nothing was counted: only torch's operators, in the test's own thread, are seen"
            seen.warnings.append(CodedWarning(text, "nothing-counted"))
            seen.unseen = dict.fromkeys(seen.values)
        seen.values |= {
            "kernels": dict(sorted(counts.kernels.items())),
            "uncounted": dict(sorted(counts.uncounted.items())),
            "torch": str(modules["torch"].__version__).partition("+")[0],
        }
        return seen
