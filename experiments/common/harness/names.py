"""The names of the networks that `models` builds, and of the columns in the paper's tables."""

from collections.abc import Sequence

RIVALS = ("x", "concat", "gate", "film")
DYNAMIC = ("additive", "multiplicative")
# The networks with dynamic layers: the paper's two, and the additive one in the residual form.
FACTORED = (*DYNAMIC, "residual")
NETWORKS = ("x", "context", *RIVALS[1:], *DYNAMIC)
PAPER_COLUMNS = ("x", "concat", "gate", *DYNAMIC)


def published(*figures: float, columns: Sequence[str] = PAPER_COLUMNS) -> dict[str, float]:
    """Name a row of one of the paper's tables."""
    return dict(zip(columns, figures, strict=True))
