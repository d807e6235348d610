"""A fitted model, and its file."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from ..errors import EnergyError
from ..results.fields import choice, number, required
from ..results.file import write_atomically
from .observations import Work
from .terms import MODELS

_FORMAT = 1
_LARGEST_BYTES = 2**20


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
    coefficients: dict[str, float]
    """Joules for one of each term."""
    rmse: float
    """Joules, on what was held out."""
    machine: str
    provenance: str

    def predict(self, work: Work, reference: Work | None = None) -> float:
        """The joules that one call takes, or saves if the model `predicts_saving`.

        Args:
            work: What the call does. An `EnergyError` names a figure that it lacks.
            reference: What the call that it replaces does. Only a saving needs it.
        """
        if self.predicts_saving and reference is None:
            raise EnergyError("this model predicts a saving, so it needs the reference's work too")
        terms = MODELS[self.kind](reference if self.predicts_saving else None, work)
        if terms is None:
            raise EnergyError(f"the model {self.kind} needs the measured peak memory")
        if not any(name.endswith(" parameters") for name in self.coefficients):
            terms = {name: value for name, value in terms.items() if "parameters" not in name}
        elif work.parameters is None:
            raise EnergyError(f"the model {self.kind} needs the number of parameters")
        if unseen := [name for name in terms if name not in self.coefficients]:
            raise EnergyError(f"the model was fitted on no result with the term {unseen[0]!r}")
        return sum(self.coefficients[name] * value for name, value in terms.items())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `load`."""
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
            given = required(data, "coefficients", dict)
            return cls(
                choice(data, "kind", tuple(MODELS)),
                required(data, "predicts_saving", bool),
                {name: number(given, name, signed=True) or 0.0 for name in given},
                number(data, "rmse") or 0.0,
                required(data, "machine", str),
                required(data, "provenance", str),
            )
        except (OSError, ValueError, RecursionError) as error:
            raise EnergyError(f"{path} cannot be read as a model: {error}") from error
