"""The options, the models and the ways in which they are held equal."""

from dataclasses import dataclass
from pathlib import Path

from .. import settings
from ..settings import Recipe

# The recipe of `DynamicMLP` was chosen on the first four alone.
CHOSEN_ON = ("convection", "vlasov", "kdv", "kuramoto")
HELD_APART = ("burgers", "vortices", "shock", "schroedinger")
PROBLEMS = (*CHOSEN_ON, *HELD_APART)

OURS = "dynamic"
RIVALS = ("concat_raw", "concat", "shift", "film", "hypernetwork")
NETWORKS = (OURS, *RIVALS)
CLASSICAL = ("interpolation", "pod")
MODELS = (*NETWORKS, *CLASSICAL)

WIDTH_VIEWS = {"width 8": 8, "width 16": 16, "width 32": 32}
EQUAL_WEIGHTS, EQUAL_TIME, UNEQUAL = "equal weights", "equal time", "unequal"
VIEWS = (*WIDTH_VIEWS, EQUAL_WEIGHTS, EQUAL_TIME)
PICTURED_VIEW = "width 16"

# The dynamic network whose weights every model gets at equal weights.
LEAN_WIDTH, LEAN_RANK = 32, 8


@dataclass(frozen=True, kw_only=True)
class Options(settings.Options):
    data_flags = ("file",)

    file: Path | None = None
    problems: tuple[str, ...] = ()
    views: tuple[str, ...] = ()
    steps: int | None = None
    seconds: float | None = None

    @property
    def variant(self) -> str:
        return self.file.stem if self.file else ""

    @property
    def training(self) -> Recipe:
        usual = Recipe(steps=1500, seconds=0.5) if self.quick else Recipe()
        return Recipe(self.steps or usual.steps, self.seconds or usual.seconds)
