"""Models that predict energy from operation counts. Fitting needs the `report` extra."""

from .fitting import Fit, fit_models
from .model import ExtrapolationWarning, Model
from .observations import Work

__all__ = ["ExtrapolationWarning", "Fit", "Model", "Work", "fit_models"]
