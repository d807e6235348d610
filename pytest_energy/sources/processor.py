"""Which processor this is, and what one of its logical CPUs draws."""

import contextlib
import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache

from ..runtime.system import os, read_file

# Idle and busy watts for each logical CPU, from Cloud Carbon Footprint's coefficients
# (Apache-2.0), which derive from SPECpower and include the server's memory.
_WATTS = {
    "Haswell": (1.86, 5.60),
    "Broadwell": (0.71, 3.69),
    "Skylake": (0.61, 4.10),
    "Cascade Lake": (0.69, 4.06),
    "Ice Lake": (0.77, 3.76),
    "Sapphire Rapids": (1.04, 4.16),
    "Emerald Rapids": (0.81, 4.48),
    "Granite Rapids": (0.58, 2.53),
    "EPYC 1st generation": (0.85, 2.60),
    "EPYC 2nd generation": (0.47, 1.69),
    "EPYC 3rd generation": (0.46, 1.96),
    "EPYC 4th generation": (0.74, 2.28),
    "Graviton": (0.47, 1.69),
    "": (0.74, 3.50),
}
_INTEL_MODELS = {
    0x3F: "Haswell",
    0x4F: "Broadwell",
    0x56: "Broadwell",
    0x55: "Skylake",
    0x6A: "Ice Lake",
    0x6C: "Ice Lake",
    0x8F: "Sapphire Rapids",
    0xCF: "Emerald Rapids",
    0xAD: "Granite Rapids",
    0xAE: "Granite Rapids",
}
_NEOVERSE_PARTS = {"0xd0c": "Neoverse N1", "0xd40": "Neoverse V1", "0xd4f": "Neoverse V2"}


@dataclass(frozen=True)
class Processor:
    """A processor's name, and the generation by which its watts are looked up."""

    model: str
    generation: str = ""

    @property
    def idle_watts(self) -> float:
        return _WATTS[self.generation][0]

    @property
    def busy_watts(self) -> float:
        return _WATTS[self.generation][1]


def identify(cpuinfo: str) -> Processor:
    """Go by family and model number: a virtual machine's name may be just "AMD EPYC"."""
    fields = dict(re.findall(r"^(.+?)\s*: *(.*)$", cpuinfo.split("\n\n")[0], re.MULTILINE))
    if part := fields.get("CPU part"):
        if part in _NEOVERSE_PARTS:
            return Processor(_NEOVERSE_PARTS[part], "Graviton")
        return Processor(f"Arm {fields.get('CPU implementer')} {part}")
    # The clock in an Intel name is nominal, and other systems leave it out.
    name = " ".join(fields.get("model name", fields.get("cpu", "unknown")).split("@")[0].split())
    family, model, stepping = (
        int(fields[key]) if fields.get(key, "").isdigit() else -1
        for key in ("cpu family", "model", "stepping")
    )
    generation = ""
    if fields.get("vendor_id") == "GenuineIntel" and family == 6:
        generation = _INTEL_MODELS.get(model, "")
        if generation == "Skylake" and stepping >= 5:
            generation = "Cascade Lake"
    elif "EPYC" in name and family == 0x17:
        generation = "EPYC 1st generation" if model < 0x30 else "EPYC 2nd generation"
    elif "EPYC" in name and family == 0x19:
        generation = "EPYC 3rd generation" if model < 0x10 else "EPYC 4th generation"
    return Processor(f"{name} (family {family}, model {model})" if family > 0 else name, generation)


@cache
def this_processor() -> Processor:
    if sys.platform == "linux":  # Wine shows the file too
        with contextlib.suppress(OSError):
            return identify(read_file("/proc/cpuinfo").decode(errors="replace"))
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return Processor(subprocess.run(command, capture_output=True, text=True).stdout.strip())
    return Processor(platform.processor() or platform.machine())


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
