"""A fitted model, and its file."""

import json
import os
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..errors import EnergyError
from ..results.codec import Amount, Signed, convert
from ..runtime.outputs import check_replaceable, write_atomically
from ..text.units import format_count
from .observations import Work
from .terms import MODELS, quantities

_FORMAT = 1
_LARGEST_BYTES = 2**20


class ExtrapolationWarning(UserWarning):
    """A prediction lies outside what the model was fitted on, or may, so `rmse` is no guide."""


@dataclass(frozen=True)
class Model:
    """Predicts the joules of a call from its counts, on the machine that it was fitted on.

    It comes from `fit_models`, or from a file that ``pytest-energy model -o`` wrote::

        model = Model.load("model.json")
        saved = model.predict(Work(1e8, 2e6, method="cp"), reference=Work(4e8))
    """

    kind: str
    predicts_saving: bool
    """Beside a reference. Otherwise it predicts the energy spent."""
    coefficients: dict[str, Signed]
    """Joules for one of each term."""
    rmse: Amount
    """Joules, on what was held out."""
    machine: str
    provenance: str
    ranges: dict[str, tuple[float, float]] | None = None
    """The least and the most of each quantity in the fit. None if its file does not say."""

    def predict(self, work: Work, reference: Work | None = None) -> float:
        """The joules that one call takes, or saves if the model `predicts_saving`.

        An `ExtrapolationWarning` names each quantity that lies outside its fitted range.

        Args:
            work: What the call does. An `EnergyError` names a figure that it lacks.
            reference: What the call that it replaces does. Only a saving needs it.
        """
        if self.predicts_saving and reference is None:
            raise EnergyError("this model predicts a saving, so it needs the reference's work too")
        reference = reference if self.predicts_saving else None
        terms = MODELS[self.kind](reference, work)
        if terms is None:
            raise EnergyError(f"the model {self.kind} needs the measured peak memory")
        if not any(name.endswith(" parameters") for name in self.coefficients):
            terms = {name: value for name, value in terms.items() if "parameters" not in name}
        elif work.parameters is None:
            raise EnergyError(f"the model {self.kind} needs the number of parameters")
        if unseen := [name for name in terms if name not in self.coefficients]:
            raise EnergyError(f"the model was fitted on no result with the term {unseen[0]!r}")
        if doubt := self._doubt(reference, work):
            warnings.warn(doubt, ExtrapolationWarning, stacklevel=2)
        return sum(self.coefficients[name] * value for name, value in terms.items())

    def _doubt(self, reference: Work | None, work: Work) -> str | None:
        if self.ranges is None:
            return (
                "the range that this model was fitted on is unknown, so the prediction may lie "
                "outside it; fit the model again to record it"
            )
        given = quantities(self.kind, reference, work)
        outside = [
            f"{name} is {_signed(given[name])}, and the fit saw {_signed(low)} to {_signed(high)}"
            for name, (low, high) in self.ranges.items()
            if name in given and not low <= given[name] <= high
        ]
        if not outside:
            return None
        return f"outside the fitted range, so the error is unknown: {'; '.join(outside)}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `load`."""
        check_model_path(Path(path))
        write_atomically(
            Path(path), json.dumps({"model_format": _FORMAT, **asdict(self)}, indent=1) + "\n"
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        """Read a saved model. A file that holds none is an `EnergyError`."""
        try:
            with open(path, "rb") as file:
                data = json.loads(file.read(_LARGEST_BYTES))
            if not isinstance(data, dict) or data.get("model_format") != _FORMAT:
                raise ValueError(f"its model_format is not {_FORMAT}")
            for name, ends in convert(data.get("ranges") or {}, dict[str, Any], "ranges").items():
                low, high = convert(ends, tuple[Signed, Signed], f"the range of {name!r}")
                if low > high:
                    raise ValueError(f"the range of {name!r} should be its least and its most")
            model = convert(data, cls)
            if model.kind not in MODELS:
                raise ValueError(f"its kind should be one of {', '.join(MODELS)}")
            return model
        except (OSError, ValueError, RecursionError) as error:
            raise EnergyError(f"{path} cannot be read as a model: {error}") from error


def check_model_path(path: Path) -> None:
    """Refuse a file that is there and is not a model."""
    check_replaceable(path, "model", _is_model)


def _is_model(path: Path) -> bool:
    try:
        Model.load(path)
    except EnergyError:
        return False
    return True


def _signed(value: float) -> str:
    return "-" * (value < 0) + format_count(abs(value)).strip()
