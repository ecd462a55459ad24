"""The options, the two recipes and the paper's figures."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from ...common.harness import options
from ...common.harness.names import DYNAMIC, NETWORKS, published

MODELS = (*NETWORKS, "logistic")
BACKBONES = ("resnet50v2", "timm/resnet50.a1_in1k")
TUNED = ("context_scale", "learning_rate", "inverse_penalty")
QUICK_CLASSES, QUICK_PHOTOS_PER_CLASS = 5, 25
PAPER_RANK_FACTORS = (0.25, 0.5, 0.75, 1.0, 1.25)
PAPER_DEPTHS = (1, 3, 5)


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    data_flags = ("data", "metadata", "vectors", "embedding")

    recipe: str = "tuned"
    data: Path
    metadata: tuple[Path, ...] = ()
    list_addresses: str | None = None
    backbone: str = BACKBONES[0]
    vectors: tuple[Path, ...] = ()
    embedding: tuple[int, ...] = ()
    hidden: tuple[int, ...] = ()
    rank_factor: tuple[float, ...] = ()


class Setting(NamedTuple):
    embedding: int
    hidden: int
    rank_factor: float

    def for_model(self, model: str) -> dict[str, float | None]:
        """Return the setting with None for whatever the model does not have."""
        return {
            "embedding": self.embedding,
            "hidden": None if model == "logistic" else self.hidden,
            "rank_factor": self.rank_factor if model in DYNAMIC else None,
        }


@dataclass(frozen=True)
class Recipe:
    """How the models are trained. The defaults are the paper's recipe."""

    standardize: bool = False  # scale each feature and context number to mean 0 and deviation 1
    feature_scale: float = 1.0  # then multiply the features, so that they do not drown the context
    tunes: bool = False  # whether the next four are only the start of a search
    context_scale: float = 1.0  # multiplies the networks' context
    learning_rate: float = 1e-6
    logistic_context_scale: float = 1.0  # logistic regression does best with a smaller one
    inverse_penalty: float = 1.0  # scikit-learn's `C`, for logistic regression
    epochs: int = 50
    batch_size: int = 32
    decay: Literal["cosine", "halving"] = "halving"
    input_dropout: float = 0.0
    label_smoothing: float = 0.0
    dynamic_bias: bool = False
    rank_factor: float = 0.75  # in the study of depth, and when flags name the settings
    embedding_rank_factor: float = 1.0  # in the study of the word vectors' width
    width: int = 2048

    def quick(self) -> "Recipe":
        """Return a small version with nothing to tune."""
        return replace(self, width=64, batch_size=32, tunes=False)

    def start(self, model: str) -> dict[str, float | None]:
        """Return a model's `TUNED` values, before any search."""
        if model == "logistic":
            values = self.logistic_context_scale, None, self.inverse_penalty
            return dict(zip(TUNED, values, strict=True))
        return dict(zip(TUNED, (self.context_scale, self.learning_rate, None), strict=True))

    def fixed(self) -> dict[str, object]:
        """Return what all of a folder's runs share. Each run's row records the rest."""
        searched = ("tunes", "logistic_context_scale", *TUNED)
        return {name: value for name, value in asdict(self).items() if name not in searched}


RECIPES = {
    "paper": Recipe(),
    "tuned": Recipe(
        standardize=True,
        feature_scale=0.0625,
        tunes=True,
        context_scale=4.0,
        learning_rate=4e-3,
        logistic_context_scale=0.5,
        inverse_penalty=16.0,
        epochs=16,
        batch_size=256,
        decay="cosine",
        input_dropout=0.5,
        label_smoothing=0.2,
        rank_factor=0.25,
        embedding_rank_factor=0.25,
        dynamic_bias=True,
    ),
}

# Measured on YFCC100M-GEO100. By embedding, hidden layers and rank factor.
PAPER_ACCURACY = {
    (50, 1, 1.0): published(46.6, 47.4, 51.6, 53.3, 53.6) | {"context": 15.4},
    (100, 1, 1.0): published(46.8, 47.2, 50.8, 53.7, 53.3) | {"context": 21.9},
    (200, 1, 1.0): published(46.9, 47.5, 50.1, 53.7, 54.1) | {"context": 30.9},
    (300, 1, 1.0): published(46.5, 47.9, 49.9, 55.0, 53.8) | {"context": 35.9},
    (300, 1, 0.25): published(52.1, 52.2, columns=DYNAMIC),
    (300, 1, 0.5): published(54.9, 53.1, columns=DYNAMIC),
    (300, 1, 0.75): published(46.8, 47.9, 49.9, 55.9, 54.9) | {"context": 35.9},
    (300, 1, 1.25): published(54.1, 53.6, columns=DYNAMIC),
    (300, 3, 0.75): published(53.1, 55.5, 51.4, 58.3, 57.2) | {"context": 39.2},
    (300, 5, 0.75): published(54.0, 54.9, 49.2, 54.1, 53.7) | {"context": 38.8},
}
PAPER_MILLION_WEIGHTS = {
    (300, 1, 0.75): published(4.3, 5.6, 4.9, 4.3, 3.7),
    (300, 3, 0.75): published(8.5, 11.1, 9.8, 8.3, 7.4),
    (300, 5, 0.75): published(12.7, 16.6, 14.5, 12.5, 11.0),
}
# On a V100. The paper has one figure for both modes.
PAPER_SECONDS_PER_EPOCH = {
    (300, 1, factor): dict.fromkeys(DYNAMIC, seconds)
    for factor, seconds in {0.25: 58, 0.5: 92, 0.75: 153, 1.0: 241, 1.25: 358}.items()
}
