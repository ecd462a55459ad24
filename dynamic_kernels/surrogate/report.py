"""What validation found, for a person to read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PLOTTED = 12


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A surrogate's errors on runs that it had not seen. Each is an RMSE in the quantity's units.

    Attributes:
        errors: A row per quantity: its standard deviation, the error on the training mesh and on
            new points, the worst run and its error, and the model with the largest weight.
        models: A row per quantity and model: its error on its own, and its weight in the blend.
        runs: Each run's error, with a column per quantity.
        coordinates: The points of `error_map`, as (points, axes).
        error_map: Each point's error, as (points, quantities).
        next_runs: The settings whose runs should help most, the best first. There are fewer than
            were asked for if no more can be run, as when every whole number has been tried.
        notes: What the fit left out, and which quantities it took as logarithms or kept in bounds.
    """

    errors: pd.DataFrame
    models: pd.DataFrame
    runs: pd.DataFrame
    coordinates: np.ndarray
    error_map: np.ndarray
    next_runs: pd.DataFrame
    notes: list[str]

    def __repr__(self) -> str:
        lines = [
            f"Validated on {len(self.runs)} runs. An error is an RMSE, in the quantity's units."
        ]
        for (name, row), errors in zip(self.errors.iterrows(), self.error_map.T, strict=True):
            place = ", ".join(f"{x:.4g}" for x in self.coordinates[np.nanargmax(errors)])
            on_mesh = len(self.coordinates) > 1
            new = f"{row['on new points']:.3g}".replace("nan", "not measured")
            lines += [
                f"{name} (standard deviation {row['deviation']:.3g})",
                f"  error{' on the training mesh' * on_mesh}: {row['on the mesh']:.3g}",
                *[f"  error on new points: {new}"] * on_mesh,
                f"  worst run: {row['worst run']}, with {row['its error']:.3g}",
                *[f"  worst point: ({place}), with {np.nanmax(errors):.3g}"] * on_mesh,
                f"  winner: {row['winner']}, with {row['its weight']:.0%} of the blend",
            ]
        lines += self.notes
        if len(self.next_runs):
            lines += ["Runs to make next:", self.next_runs.to_string(index=False)]
        return "\n".join(lines)

    def plot(self) -> Figure:
        """Map the errors of the first twelve quantities, along the two longest axes."""
        from matplotlib.figure import Figure

        names, extent = self.errors.index[:MOST_PLOTTED], np.ptp(self.coordinates, axis=0)
        axes = sorted(np.argsort(-extent)[: np.clip(np.count_nonzero(extent), 1, 2)])
        figure = Figure((7, 3 * len(names)), layout="constrained")
        panels = figure.subplots(len(names), squeeze=False)[:, 0]
        for ax, name, errors in zip(panels, names, self.error_map.T, strict=False):
            # The worst points are drawn last, on top.
            order = np.argsort(np.nan_to_num(errors))
            places = self.coordinates[order][:, axes].T
            if len(axes) == 1:
                ax.plot(places[0], errors[order], ".")
            else:
                figure.colorbar(ax.scatter(*places, 12, errors[order], cmap="magma_r"), ax=ax)
                ax.set_ylabel(f"axis {axes[1]}")
            ax.set_xlabel(f"axis {axes[0]}")
            ax.set_title(f"Error of {name}", parse_math=False)
        return figure
