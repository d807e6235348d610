"""Apple silicon's energy model, through zeus-apple-silicon. It needs no root."""

from typing import Any

from ..errors import SourceError, SourceMissing
from .processor import this_processor
from .protocol import Domain, Sample
from .settings import Settings, interval_seconds
from .steps import learn_step

# The library's other fields, for cores, clusters and the GPU's cache, repeat parts of these.
_FIELDS = {"cpu:0": "cpu_total_mj", "gpu:0": "gpu_mj", "dram:0": "dram_mj", "ane:0": "ane_mj"}
_SWITCHED_OFF_WHEN_IDLE = ("gpu:0", "ane:0")
_HIGHEST_WATTS = 300
_FINE_SECONDS = 0.005
"""A read takes milliseconds, so a counter that moves with each is given this resolution."""
_EVERY_READ_SECONDS, _SLOWEST_SECONDS = 0.03, 5.0


class AppleSilicon:
    """The energy counters of an Apple chip: its CPU, GPU, memory and neural engine."""

    name = "apple"

    def __init__(self, target: str = "") -> None:
        settings = Settings(self.name, target, ("slowest",))
        self._slowest = settings.get("slowest", interval_seconds, _SLOWEST_SECONDS)
        self._monitor: Any = None
        self._fields = _FIELDS

    def open(self) -> list[Domain]:
        chip = this_processor().model
        if "Virtual" in chip:
            raise SourceMissing("apple: a virtual Mac has no energy counters")
        try:
            from zeus_apple_silicon import AppleEnergyMonitor

            self._monitor = AppleEnergyMonitor()
            present = [sample.domain for sample in self.read() if sample.value is not None]
        except ImportError as error:
            raise SourceMissing(
                "apple: this needs a Mac with Apple silicon, a Python built for arm64, and "
                "`pip install zeus-apple-silicon`"
            ) from error
        except RuntimeError as error:
            raise SourceError(f"apple: macOS gave no energy counters: {error}") from error
        if "cpu:0" not in present:
            raise SourceError(
                f"apple: zeus-apple-silicon finds no CPU counter on {chip}; update it"
            )
        self._fields = {name: _FIELDS[name] for name in present}
        # Some versions of macOS update the counters only every two seconds, and some freeze them.
        step = learn_step(lambda: self.read()[0].value, 2 * self._slowest)
        if step is None or step > self._slowest:
            raise SourceError(
                f"apple: the CPU's counter did not move every {self._slowest:g} s. If it is slow "
                "and not frozen, `--source apple` waits for it, which suits runs of many seconds"
            )
        step = _FINE_SECONDS if step < _EVERY_READ_SECONDS else step
        return [
            Domain(
                name,
                "joules",
                step,
                device=chip if name == "gpu:0" else "",
                max_watts=_HIGHEST_WATTS,
                may_rest=name in _SWITCHED_OFF_WHEN_IDLE,
            )
            for name in present
        ]

    def read(self) -> list[Sample]:
        metrics = self._monitor.get_cumulative_energy()
        found = ((name, getattr(metrics, field, None)) for name, field in self._fields.items())
        return [Sample(name, None if mj is None else mj / 1000) for name, mj in found]

    def close(self) -> None:
        self._monitor = None
