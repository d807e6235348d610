"""Making a network cheaper within a limit on what it may lose, and keeping the result."""

from pytest_energy.workloads.adviser._advise import advise
from pytest_energy.workloads.adviser._files import load_model, save_model
from pytest_energy.workloads.adviser._language import Perplexity
from pytest_energy.workloads.adviser._outputs import Agreement
from pytest_energy.workloads.adviser._table import Advice, Quantized, Row, Saving, Table

__all__ = [
    "Advice",
    "Agreement",
    "Perplexity",
    "Quantized",
    "Row",
    "Saving",
    "Table",
    "advise",
    "load_model",
    "save_model",
]
