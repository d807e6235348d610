"""The names under which our plugin objects are registered with pytest."""

MEASURER = "energy-measurer"
WORKER = "energy-worker"
BISECT = "energy-bisect"
BENCHMARKS = "energy-benchmarks"
ASV = "energy-asv"
