"""How the photo experiment trains: the paper's way, ours, and the few settings left to tuning."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

PAPER_RANK_FACTORS = (0.25, 0.5, 0.75, 1.0, 1.25)
PAPER_DEPTHS = (1, 3, 5)


@dataclass(frozen=True)
class Recipe:
    """Where a field lists several values, each model takes its best on the validation photos.

    Attributes:
        standardize: Scale each feature and each context number to mean 0 and deviation 1.
        feature_scale: What the features are then multiplied by. At 1, their 2048 numbers
            drown the context.
        context_scales: What the context is multiplied by, for the networks.
        learning_rates: For the networks.
        logistic_context_scales: Logistic regression does best with a much fainter context.
        inverse_penalties: For logistic regression, as scikit-learn's `C`.
        rank_factor: Outside the rank study.
        embedding_rank_factor: In the embedding study, where the paper uses another.
        paper_step: Update the singular values by Eq. 65-68 and the factors by Cayley steps.
    """

    standardize: bool
    feature_scale: float
    context_scales: Sequence[float]
    learning_rates: Sequence[float]
    logistic_context_scales: Sequence[float]
    inverse_penalties: Sequence[float]
    epochs: int
    batch_size: int
    decay: Literal["cosine", "halving"]
    input_dropout: float
    label_smoothing: float
    dynamic_bias: bool
    rank_factor: float
    embedding_rank_factor: float
    paper_step: bool
    width: int = 2048

    def quick(self) -> "Recipe":
        """Return a small version with nothing to tune."""
        return replace(
            self,
            width=64,
            batch_size=32,
            context_scales=self.context_scales[:1],
            learning_rates=self.learning_rates[-1:],
            logistic_context_scales=self.logistic_context_scales[:1],
            inverse_penalties=self.inverse_penalties[-1:],
        )


RECIPES = {
    "paper": Recipe(
        standardize=False,
        feature_scale=1.0,
        context_scales=(1.0,),
        learning_rates=(1e-6,),
        logistic_context_scales=(1.0,),
        inverse_penalties=(1.0,),
        epochs=50,
        batch_size=32,
        decay="halving",
        input_dropout=0.0,
        label_smoothing=0.0,
        rank_factor=0.75,
        embedding_rank_factor=1.0,
        dynamic_bias=False,
        paper_step=True,
    ),
    "tuned": Recipe(
        standardize=True,
        feature_scale=0.0625,
        context_scales=(4.0, 25.0),
        learning_rates=(1e-3, 4e-3),
        logistic_context_scales=(0.5, 1.0),
        inverse_penalties=(4.0, 16.0),
        epochs=16,
        batch_size=256,
        decay="cosine",
        input_dropout=0.5,
        label_smoothing=0.2,
        rank_factor=0.25,
        embedding_rank_factor=0.25,
        dynamic_bias=True,
        paper_step=False,
    ),
}
