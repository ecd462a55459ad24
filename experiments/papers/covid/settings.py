"""The options, the two recipes and the paper's figures."""

from dataclasses import dataclass, replace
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
    """How every network of one kind is trained. The defaults are the paper's recipe."""

    schedule: Schedule = Schedule(75, 64, 5e-4)
    loss: str = "mse"
    stride: int = 7  # days between training windows
    scaled: bool = False  # divide each window by its scale, and predict changes from changes
    rank: int = 24
    output_rank: int | None = None  # None gives a dynamic model an ordinary last layer
    update: str = "weighted"
    retraction: Literal["lazy", "cayley"] = "cayley"
    few_biases: bool = True  # no bias but in the last layer of the `OUTPUT_BIASED` models
    concat_rate: float | None = 5e-3  # the learning rate of `concat`, if it has its own
    elu_lstm: bool = True  # the LSTM's activation is elu, not tanh
    nu: float | None = 1.5e-4  # the size of the Cayley step, if it is not the learning rate


_TUNED = Recipe(
    Schedule(30, 128, 0.01, "cosine"),
    loss="mae",
    stride=1,
    scaled=True,
    rank=16,
    output_rank=16,
    retraction="lazy",
    few_biases=False,
    concat_rate=None,
    elu_lstm=False,
    nu=None,
)
RECIPES = {
    "paper": {"ffn": Recipe(), "lstm": Recipe()},
    "tuned": {"ffn": _TUNED, "lstm": replace(_TUNED, schedule=_TUNED.schedule.lasting(10))},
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
