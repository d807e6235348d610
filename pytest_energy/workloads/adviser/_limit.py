"""What a cheaper model must keep."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from pytest_energy.workloads.adviser._outputs import Agreement, agreement, error_that_loses
from pytest_energy.workloads.adviser._trial import Loss, Trial, copied

DEFAULT_MAX_ERROR = 0.05
DEFAULT_MIN_AGREEMENT = 0.95
DEFAULT_MAX_PERPLEXITY_GROWTH = 0.05
_FLOAT32_ROUNDING = 1e-4


@dataclass
class Limit:
    """The arguments of `advise` with these names. All that are given must hold."""

    max_error: float | None
    min_agreement: float | None
    quality: Callable[[nn.Module], float] | None
    min_quality: float | None
    max_perplexity_growth: float | None

    def __post_init__(self) -> None:
        if (self.quality is None) != (self.min_quality is None):
            raise ValueError("give quality and min_quality together")
        if self.max_error is not None and not self.max_error >= 0:
            raise ValueError(f"max_error is a relative error of zero or more, not {self.max_error}")
        if (growth := self.max_perplexity_growth) is not None and not growth >= 0:
            raise ValueError(f"max_perplexity_growth is a share of zero or more, not {growth}")
        if self.min_agreement is not None and not 0 < self.min_agreement < 1:
            raise ValueError(
                f"min_agreement is a share of the answers, above 0 and below 1, "
                f"not {self.min_agreement}"
            )

    def fit_to(self, trial: Trial) -> list[str]:
        """Take the default for this kind of output, and refuse what cannot be checked on it.

        It gives the warnings.
        """
        if self.max_error is not None and not trial.has_floats:
            raise ValueError("the output has no floats for max_error to limit: give min_agreement")
        if self.max_perplexity_growth is not None and not trial.is_language_model:
            raise ValueError(
                "max_perplexity_growth needs a language model: one that takes a batch of token "
                "ids, and scores its vocabulary at each from the tokens up to there"
            )
        is_default = all(limit is None for limit in vars(self).values())
        if is_default and trial.is_language_model:
            self.max_perplexity_growth = DEFAULT_MAX_PERPLEXITY_GROWTH
        elif is_default and trial.has_floats:
            # A common offset, as logits have, would hide the error in what tells them apart.
            self.max_error = DEFAULT_MAX_ERROR * trial.spread()
        elif is_default:
            self.min_agreement = DEFAULT_MIN_AGREEMENT
        if self.min_quality is not None and not (own := self.score(trial.original) or 0) >= (
            self.min_quality
        ):
            raise ValueError(
                f"the model's own quality is {own:g}, below min_quality={self.min_quality:g}"
            )
        if self.min_agreement is None:
            is_only_limit = not (is_default or self.quality or trial.is_language_model)
            if not (is_only_limit and (spread := trial.spread()) < 0.5):
                return []
            return [
                f"the output is mostly a constant, so its error is {1 / spread:.1f} times as large "
                "beside its spread; for a classifier, min_agreement is the safer limit"
            ]
        if not (best := agreement(trial.held_out, trial.held_out)):
            raise ValueError("min_agreement needs an output of integers, or of scores for classes")
        if best.low >= self.min_agreement:
            return []
        needed = best.total
        while Agreement(needed, needed).low < self.min_agreement:
            needed += 1 + needed // 1000
        return [
            f"{best.total} kept-back answers cannot show that {self.min_agreement:.1%} stay the "
            f"same, so nothing is factorized: give data= with {2 * needed} inputs or more"
        ]

    def score(self, model: nn.Module) -> float | None:
        # A copy, since the function may train the model or move it.
        return float(self.quality(copied(model))) if self.quality else None

    def error_allowed(self, trial: Trial) -> float:
        """About the most that the output can move. A layer that takes far more is not tried."""
        allowed = math.inf if self.max_error is None else self.max_error
        if self.min_agreement is not None:
            allowed = min(allowed, error_that_loses(trial.held_out, self.min_agreement))
        if self.max_perplexity_growth is not None:
            # Noise in log-probabilities lowers their mean by half its variance.
            size = float(trial.held_out[0][0].square().mean().sqrt())
            allowed = min(allowed, math.sqrt(2 * math.log1p(self.max_perplexity_growth)) / size)
        return allowed

    def holds(self, trial: Trial, model: nn.Module, loss: Loss | None = None) -> bool:
        """`loss` is the model's, if it is known already."""
        if self.min_agreement is not None and not trial.keeps_answers(model, self.min_agreement):
            return False
        is_judged = self.max_error is not None or self.max_perplexity_growth is not None
        if is_judged and not self._allows(loss or trial.judge(model)):
            return False
        return self._scores_enough(model)

    def allows_rounding(self, trial: Trial, model: nn.Module) -> bool:
        """For steps that should lose nothing, but can in half precision or on another branch.

        They were fitted to nothing, so the answers' plain share is enough.
        """
        loss = trial.judge(model)
        share = loss.agreement.share if loss.agreement else 0.0
        if self.min_agreement is not None and share < self.min_agreement:
            return False
        return self._allows(loss, _FLOAT32_ROUNDING) and self._scores_enough(model)

    def _allows(self, loss: Loss, rounding: float = 0.0) -> bool:
        growth = loss.perplexity.high if loss.perplexity else 0.0
        figures = [
            (max(loss.error, loss.held_out_error), self.max_error),
            (growth, self.max_perplexity_growth),
        ]
        return all(most is None or value <= max(most, rounding) for value, most in figures)

    def _scores_enough(self, model: nn.Module) -> bool:
        return self.min_quality is None or (self.score(model) or 0) >= self.min_quality
