"""The power rails of NVIDIA's Jetson modules, as tegrastats and hwmon name them."""

JETSON_TOTALS = (
    ("VDD_IN", "VDD_MUX"),  # TX1 and TX2
    ("VDD_IN",),  # Xavier NX, Orin NX and Orin Nano
    ("POM_5V_IN",),  # Nano
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),  # AGX Xavier
)
"""The rails that add up to each module. Its others lie inside these."""
