"""The options, the two recipes and the paper's figures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...common.harness import options
from ...common.harness.names import NETWORKS, published
from ...common.harness.options import Schedule

NETWORK_KINDS = ("ffn", "lstm")
BASELINES = ("persistence", "ar", "arima", "arima_in_sample")
# These are fitted to one state at a time, so they cannot forecast a state that is held out.
PER_STATE_MODELS = ("per_state", "arima", "arima_in_sample")
MODELS = (*NETWORKS, "x_no_bias", "per_state", *BASELINES)
OUTPUT_BIASED = ("x", "context", "concat", "per_state")


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    data_flags = ("data",)

    recipe: str = "tuned"
    data: Path | None = None
    network: tuple[str, ...] = ()
    hidden: tuple[int, ...] = ()
    holdout_states: int | None = None

    @property
    def variant(self) -> str:
        return "holdout" if self.holdout_states else ""


@dataclass(frozen=True)
class Recipe:
    """How every network of one kind is trained.

    Attributes:
        stride: Days between training windows.
        scaled: Divide each window by its scale, and predict the next change from the past ones.
        output_rank: Of a dynamic model's last layer, or None for an ordinary `Dense` there.
        few_biases: No hidden layer has a bias, and only `OUTPUT_BIASED` models have one at all.
        concat_rate: The learning rate of `concat`, if it has its own.
        elu_lstm: The LSTM's activation is elu, not tanh.
        nu: The size of the Cayley step, if it is not the learning rate.
    """

    schedule: Schedule
    loss: str
    stride: int
    scaled: bool
    rank: int
    output_rank: int | None
    update: str
    retraction: Literal["lazy", "cayley"]
    few_biases: bool = False
    concat_rate: float | None = None
    elu_lstm: bool = False
    nu: float | None = None


_PAPER = Recipe(
    Schedule(75, 64, 5e-4),
    loss="mse",
    stride=7,
    scaled=False,
    rank=24,
    output_rank=None,
    update="weighted",
    retraction="cayley",
    few_biases=True,
    concat_rate=5e-3,
    elu_lstm=True,
    nu=1.5e-4,
)
RECIPES = {
    "paper": {"ffn": _PAPER, "lstm": _PAPER},
    "tuned": {
        kind: Recipe(
            Schedule(epochs, 128, 0.01, "cosine"), "mae", 1, True, 16, 16, "weighted", "lazy"
        )
        for kind, epochs in {"ffn": 30, "lstm": 10}.items()
    },
}

PAPER_SCORES = {
    ("ffn", 1): published(26.2, 59.6, 19.9, 19.5, 19.2) | {"per_state": 25.1},
    ("ffn", 3): published(24.5, 62.4, 20.2, 19.1, 19.7) | {"per_state": 26.9},
    ("ffn", 5): published(24.3, 53.4, 21.9, 20.1, 22.9) | {"per_state": 28.1},
    ("lstm", 1): published(20.5, 52.0, 19.3, 18.7, 17.7),
    ("lstm", 3): published(19.3, 53.4, 18.6, 18.6, 17.6),
    ("lstm", 5): published(18.3, 44.2, 18.7, 19.0, 17.2),
}
PAPER_BASELINES = {"arima": 80.7, "arima_in_sample": 18.8}
