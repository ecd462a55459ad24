"""A stand-in for a simulation or a test rig."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import keras
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils import checks
from .._utils.files import FilePath
from .._utils.scaling import ROUNDING, Range, varies
from . import files
from .arrays import PerRun, is_listed, names_of, point_sets, with_columns
from .blend import Blend
from .design import Design
from .fitting import MEMBERS, Fitting, Start
from .mesh import Mesh
from .networks import Networks
from .parameters import Parameters, column_names, decoded, encoded, parameter_table
from .quantities import Quantities
from .report import Report
from .runs import checked_runs
from .stock import stock_model
from .uncertainty import NEAR
from .validation import Validation

STEPS = 4000
# Points are outside the mesh at this share of its size beyond its bounds.
OUTSIDE = 0.1
# At this many times its size from zero, float32 resolves a thousandth of a mesh.
FARTHEST = 1e4


class FarFromRunsWarning(UserWarning):
    """A prediction that validation says nothing about."""


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that a surrogate's file holds."""

    parameter_names: list[str]
    quantity_names: list[str]
    run_labels: list[str]
    has_quantity_axis: bool
    # The value of each of the parameters' columns that did not vary, and NaN for the others.
    constants: np.ndarray
    axes: Range
    quantities: Quantities
    blend: Blend
    validation: Validation
    levels: dict[str, list[str]] = field(default_factory=dict)
    axis_names: list[str] = field(default_factory=list)
    has_coordinates: bool = True
    notes: list[str] = field(default_factory=list)


class Surrogate:
    """Learns from a simulation's runs to predict new ones, with an error bar.

    It trains five dynamic networks and several Gaussian processes, each with some runs held out,
    and keeps the blend that predicts those runs best. All numbers may be in any units.

    Args:
        random_state: Makes a fit repeatable on one machine and back end.
        steps: How long the networks train. With 0 there are none, and a fit takes seconds.
        verbose: Whether `fit` shows its progress.

    Examples:
        >>> import numpy as np, dynamic_kernels as dk
        >>> speed, x = np.linspace(1, 2, 12), np.linspace(0, 3, 50)
        >>> waves = np.sin(np.outer(speed, x))
        >>> surrogate = dk.Surrogate(steps=0).fit(speed, waves, x)
        >>> values, deviations = surrogate.predict([1.5], return_std=True)
        >>> bool(np.abs(values[0] - np.sin(1.5 * x)).max() < 0.001)
        True
    """

    _start: ClassVar[Start] = Networks.start

    def __init__(
        self, random_state: int | None = None, *, steps: int = STEPS, verbose: bool = True
    ) -> None:
        seeded = random_state is not None
        self.random_state = checks.whole_number("random_state", random_state, 0) if seeded else None
        self.steps = checks.whole_number("steps", steps, 0)
        self.verbose = checks.flag("verbose", verbose)
        self._state: Fitted | None = None

    def fit(
        self,
        parameters: Parameters,
        snapshots: PerRun,
        coordinates: PerRun | None = None,
        groups: ArrayLike | None = None,
        *,
        quantity_names: Sequence[str] | None = None,
    ) -> Self:
        """Learn from these runs, and forget any earlier ones.

        Args:
            parameters: (runs, D). A data frame names the parameters, and its index the runs. A
                column of words or categories is a label, such as a material.
            snapshots: (runs, points) or (runs, points, quantities), or a list with an array for
                each run. NaN, masked and fill values are missing points. Without coordinates,
                (runs,) or (runs, quantities).
            coordinates: (points, axes), (runs, points, axes), or a list with an array for each run.
            groups: A label for each run. Runs of one group, such as the time steps of one
                simulation, are held out together. Repeats of one setting always are.
            quantity_names: For the report and the file. By default a data frame's columns.
        """
        runs = checked_runs(parameters, snapshots, coordinates, groups)
        count = runs.values.shape[-1]
        default = [f"quantity {index}" for index in range(count)]
        if coordinates is None or is_listed(snapshots):
            default = names_of(snapshots) or default
        names = default if quantity_names is None else list(map(str, np.atleast_1d(quantity_names)))
        if not len(names) == len(set(names)) == count:
            raise ValueError(f"`quantity_names` must be {count} different names. Received: {names}")
        free = varies(runs.parameters)
        if not free.any():
            raise ValueError("`parameters` must differ between runs by more than rounding")
        axes, points, values = Range.of_points(runs.points), runs.points, runs.values
        for own in points:
            own[...] = axes(own)
        random = np.random.default_rng(self.random_state)
        design = Design.of(runs.parameters[:, free], runs.groups, random)
        mesh = Mesh.of(points, design, random)
        quantities = Quantities.scaling(values, mesh.on_nodes(points, values), design)
        bar = keras.utils.Progbar(self.steps + 1, verbose=self.verbose and self.steps > 0)
        bar.update(0)
        fitting = Fitting(design, mesh, points, values, quantities, random)
        blend, validation = fitting.run(type(self)._start, self.steps, bar.update)
        bar.update(self.steps + 1)
        varied = np.array(column_names(list(runs.table), runs.levels))[free]
        constant = [name for name in runs.table if name not in varied]
        self._state = Fitted(
            list(runs.table),
            names,
            list(map(str, runs.table.index)),
            runs.has_quantity_axis,
            np.where(free, np.nan, np.median(runs.parameters, axis=0)),
            axes,
            quantities,
            blend,
            replace(validation, by_run=validation.by_run[np.argsort(runs.rows)]),
            runs.levels,
            names_of(coordinates),
            coordinates is not None,
            runs.notes + _notes(constant, names, quantities),
        )
        return self

    @property
    def _fitted(self) -> Fitted:
        if self._state is None:
            raise ValueError("This surrogate is not fitted: call `fit`, or `Surrogate.load`")
        return self._state

    @property
    def parameter_names(self) -> list[str]:
        """In the order of an array's columns."""
        return list(self._fitted.parameter_names)

    @property
    def quantity_names(self) -> list[str]:
        """In the order of a snapshot's last axis."""
        return list(self._fitted.quantity_names)

    def predict(
        self, parameters: Parameters, coordinates: PerRun | None = None, return_std: bool = False
    ) -> Any:
        """Return a snapshot for each row of parameters, and warn of those far from the runs.

        Args:
            parameters: (runs, D). A data frame or a dict is read by name.
            coordinates: As in `fit`. By default the training mesh. A list gives a list.
            return_std: Also return each value's deviation. About 95% lie within two of the truth.
        """
        fitted, settings = self._fitted, self._settings(parameters)
        if coordinates is None:
            self._require_mesh(of_points=False)
            sets: list[Any] = [None]
        else:
            sets = self._scaled_points(coordinates, len(settings))
        # A point counts as a node within a few roundings of float32.
        rounding = 2**-21 * (1 + np.abs(fitted.axes.low) / fitted.axes.width)
        each_run = sets * (len(settings) // len(sets))
        kept = slice(None) if fitted.has_coordinates else 0, ... if fitted.has_quantity_axis else 0
        results: list[Any] = [[], []]
        for values, variance in fitted.blend(settings, each_run, rounding):
            results[0].append(fitted.quantities.undo(values)[kept])
            if return_std:
                results[1].append(fitted.quantities.deviations(values, variance)[kept])
        if not (is_listed(coordinates) and len(coordinates) == len(sets)):  # type: ignore[arg-type]
            results = [np.array(result) for result in results]
        return tuple(results) if return_std else results[0]

    def coordinates(self, parameters: Parameters) -> np.ndarray:
        """The training mesh as (runs, points, axes), moved to where these parameters put it."""
        self._require_mesh()
        nodes = [self._fitted.blend.mesh.at(setting) for setting in self._settings(parameters)]
        return self._fitted.axes.undo(np.array(nodes))

    def report(self, next_runs: int = 5) -> Report:
        """What validation found, with this many settings to run next. Print it, or plot it."""
        fitted, found, blend = self._fitted, self._fitted.validation, self._fitted.blend
        names, spread = fitted.quantity_names, fitted.quantities.spread
        runs = pd.DataFrame(np.sqrt(found.by_run) * spread, fitted.run_labels, names)
        weights = blend.weights
        index = pd.MultiIndex.from_product(
            [names, MEMBERS[: len(weights)]], names=["quantity", "model"]
        )
        members = {"error": np.sqrt(found.by_member) * spread, "weight": weights}
        errors = {
            "deviation": spread,
            "on the mesh": np.sqrt(found.on_mesh) * spread,
            "on new points": np.sqrt(found.on_new_points) * spread,
            "worst run": runs.idxmax(),
            "its error": runs.max(),
            "winner": np.array(MEMBERS)[weights.argmax(axis=0)],
            "its weight": weights.max(axis=0),
        }
        settings = blend.uncertainty.next_settings(checks.whole_number("next_runs", next_runs, 0))
        rows = np.tile(fitted.constants, (len(settings), 1))
        rows[:, np.isnan(fitted.constants)] = settings
        return Report(
            pd.DataFrame(errors, names),
            pd.DataFrame({name: each.T.ravel() for name, each in members.items()}, index).dropna(),
            runs,
            fitted.axes.undo(blend.mesh.nodes),
            np.sqrt(found.by_node) * spread,
            decoded(rows, fitted.parameter_names, fitted.levels),
            list(fitted.notes),
        )

    def save(self, path: FilePath) -> None:
        """Write one file, which holds the training snapshots too. It opens on any back end."""
        files.write(path, self._fitted)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote. Nothing in the file is run."""
        surrogate = cls()
        surrogate._state = files.read(path, Fitted)
        return surrogate

    def _specialized(self, parameters: Parameters) -> keras.Model:
        """The model of stock layers that `specialize` returns."""
        fitted, settings = self._fitted, self._settings(parameters, stacklevel=4)
        if len(settings) != 1:
            raise ValueError(f"`specialize` needs one setting. Received: {len(settings)} rows")
        self._require_coordinates()
        offset = np.abs(fitted.axes.low) / fitted.axes.width
        if (offset > FARTHEST).any():
            raise ValueError(
                f"Axis {offset.argmax()} of the coordinates is too far from zero for a model in "
                "float32. Subtract a fixed value from it, and fit again"
            )
        return stock_model(fitted.blend, settings[0], fitted.axes, fitted.quantities)

    def _require_coordinates(self) -> None:
        if not self._fitted.has_coordinates:
            raise ValueError("This surrogate was fitted without `coordinates`, so it has no points")

    def _require_mesh(self, of_points: bool = True) -> None:
        if of_points:
            self._require_coordinates()
        if not self._fitted.blend.mesh.shared:
            raise ValueError("The training runs shared no mesh, so `coordinates` must be given")

    def _settings(self, parameters: Parameters, stacklevel: int = 3) -> np.ndarray:
        """The columns that varied in training, after a warning of any row far from the runs."""
        fitted, uncertainty = self._fitted, self._fitted.blend.uncertainty
        table = parameter_table(parameters, fitted.parameter_names)
        rows, free = encoded(table, fitted.levels), np.isnan(fitted.constants)
        nearest, beyond = uncertainty.distances(rows[:, free])
        outside = np.abs(rows - fitted.constants) > ROUNDING * np.abs(fitted.constants)
        outside[:, free] = beyond > NEAR
        if len(far := np.flatnonzero(outside.any(axis=1) | (nearest > uncertainty.reach))):
            row, column = far[0], outside[far[0]].argmax()
            name = column_names(fitted.parameter_names, fitted.levels)[column]
            if not outside[row, column]:
                reason = (
                    f"it lies {nearest[row]:.2g} from the nearest run, with each parameter's "
                    f"range as 1, and validation reaches to {uncertainty.reach:.2g}"
                )
            elif free[column]:
                seen = uncertainty.guide.settings[:, free[:column].sum()]
                reason = (
                    f"{name} is {rows[row, column]:g}, outside {seen.min():g} to {seen.max():g}"
                )
            else:
                reason = f"{name} was {fitted.constants[column]:g} in every run, and is ignored"
            warnings.warn(
                f"{len(far)} of {len(rows)} settings are far from the training runs, so their "
                f"predictions may be wrong. The first is row {table.index[row]}: {reason}.",
                FarFromRunsWarning,
                stacklevel=stacklevel,
            )
        return rows[:, free]

    def _scaled_points(self, coordinates: PerRun, runs: int) -> list[np.ndarray]:
        self._require_coordinates()
        axes = self._fitted.axes
        coordinates = with_columns(self._fitted.axis_names, coordinates, "coordinates")
        on_one_axis = len(axes.low) == 1 and is_listed(coordinates)
        sizes = [len(each) for each in coordinates] if on_one_axis else []
        sets = point_sets(coordinates, runs, sizes if len(sizes) == runs < sum(sizes) else ())
        if sets[0].shape[1] != len(axes.low) or any(np.isnan(each).any() for each in sets):
            raise ValueError(
                f"`coordinates` must be (points, {len(axes.low)}), as in training, with no "
                f"missing value. Received: shape {sets[0].shape}"
            )
        size = axes.high - axes.low
        margin = OUTSIDE * np.where(size > 0, size, size.max()) + ROUNDING * np.abs(axes.low)
        if any(((each < axes.low - margin) | (each > axes.high + margin)).any() for each in sets):
            warnings.warn(
                "Some `coordinates` lie far outside the training runs' points, which reach from "
                f"{axes.low} to {axes.high}. Are they in the same units?",
                FarFromRunsWarning,
                stacklevel=3,
            )
        return [axes(each) for each in sets]


def _notes(constant: list[str], names: list[str], quantities: Quantities) -> list[str]:
    """What a fit has decided by itself."""
    low, high = np.isfinite(quantities.low), np.isfinite(quantities.high)
    found = {
        "Ignored, since they do not vary": constant,
        "Learned as logarithms": np.array(names)[quantities.is_logarithm].tolist(),
        "Kept from falling below 0": np.array(names)[low].tolist(),
        "Kept from rising above 1, or above 100 for a percentage": np.array(names)[high].tolist(),
    }
    return [f"{what}: {checks.listed(which)}." for what, which in found.items() if which]
