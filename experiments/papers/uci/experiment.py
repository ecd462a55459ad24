"""Nested 4-fold cross-validation of one model over the grid of its settings."""

import functools
import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import MinMaxScaler

from contextual_neurons import ContextualMLPClassifier

from ...common.harness.runner import Run, run_grid
from . import report, settings
from .data import SOURCES, Dataset
from .settings import BASELINES, EPOCHS, FOLDS, MODELS, TOLERANCE, Options, Protocol

HIDDEN_UNITS = 10
ACCURACY, READ, FINAL = range(3)


class Candidate(NamedTuple):
    """Arguments of the classifier. The defaults make the ordinary network."""

    attention: str = "sigma_if"
    num_groups: int = 1
    window: int = 1
    threshold: float = 0.0
    stop: str = "absolute"

    def __str__(self) -> str:
        return f"K={self.num_groups} window={self.window} threshold={self.threshold:g}"


class Scores(NamedTuple):
    """Accuracy, read and final for each outer fold: on that fold, and on the other three."""

    test: np.ndarray
    validation: np.ndarray


def run(options: Options, data: Mapping[str, Dataset]) -> None:
    """Run the grid that the flags describe, and report it."""
    usual = settings.QUICK_GRID if options.quick else settings.PAPER_GRID
    protocol = Protocol(
        thresholds=tuple(sorted(options.thresholds or usual.thresholds)),
        groups=tuple(sorted(options.groups or usual.groups)),
        windows=tuple(sorted(options.windows or usual.windows)),
        epochs=options.epochs or EPOCHS,
        contextual_output=options.contextual_output,
    )
    runs = [
        Run({"dataset": name, "stop": stop}, model, seed)
        for seed in options.seeds
        for name in data
        for model in options.models or MODELS
        for stop in ([None] if model in BASELINES else options.stops)
    ]

    def measure(run: Run) -> dict[str, float | str]:
        dataset = data[run.settings["dataset"]]
        return cross_validate(dataset, run.model, run.settings["stop"], run.seed, protocol)

    # Only altered data is a condition, so that later commands can add the other published sets.
    altered = {
        f"{name} data": dataset.digest
        for name, dataset in data.items()
        if dataset.digest != SOURCES[name].digest
    }
    results = run_grid(options, runs, measure, asdict(protocol) | altered)
    report.write(results, protocol, options.out)


def candidates(model: str, stop: str | None, protocol: Protocol, inputs: int) -> list[Candidate]:
    """Return the model's grid, with each distinct network once."""
    found = []
    grid = itertools.product(protocol.groups, protocol.windows, protocol.thresholds)
    for asked, window, threshold in grid:
        groups = min(asked, inputs)
        if model in ("mlp", "pruned", "sigma_if"):
            window = 1
        if model == "mlp" or window >= groups:
            found.append(Candidate())
        elif model == "pruned":
            # Any sum passes a threshold of 0, so the neuron stops after its first group.
            found.append(Candidate(num_groups=groups))
        else:
            attention = "cfa" if model == "ocfa" and window == 1 else model
            found.append(Candidate(attention, groups, window, threshold, stop or "absolute"))
    return list(dict.fromkeys(found))


def choose(validation: np.ndarray) -> int:
    """Return the candidate that reads least among those about as accurate as the best."""
    accuracy = validation[:, ACCURACY]
    eligible = accuracy >= accuracy.max() - TOLERANCE
    return int(np.where(eligible, validation[:, READ], np.inf).argmin())


def cross_validate(
    data: Dataset, model: str, stop: str | None, seed: int, protocol: Protocol
) -> dict[str, float | str]:
    """Return the metrics of one repeat: nested ones, and the paper's best network."""
    started = time.perf_counter()
    grid = candidates(model, stop, protocol, data.x.shape[1])
    scores = [score(data, candidate, seed, protocol) for candidate in grid]
    test, validation = (np.stack(part, axis=1) for part in zip(*scores, strict=True))
    chosen = [choose(fold) for fold in validation]
    nested, inner = (part[range(FOLDS), chosen].mean(axis=0) for part in (test, validation))
    best = max(test.reshape(-1, 3), key=lambda network: (network[ACCURACY], -network[READ]))
    return {
        **dict(zip(("accuracy", "read", "final"), nested, strict=True)),
        **dict(zip(("best_accuracy", "best_read", "best_final"), best, strict=True)),
        "validation_accuracy": inner[ACCURACY],
        "validation_read": inner[READ],
        "candidates": len(grid),
        "chosen": "; ".join(str(grid[index]) for index in chosen),
        "parameters": HIDDEN_UNITS * (data.x.shape[1] + len(np.unique(data.y))),
        "seconds": round(time.perf_counter() - started, 2),
    }


@functools.cache  # models share candidates: the ordinary network, and CFA and OCFA at window 1
def score(data: Dataset, candidate: Candidate, seed: int, protocol: Protocol) -> Scores:
    """Score a candidate on each outer fold, and by 3-fold validation on the rest.

    The inner folds are the other outer folds. A network trained without folds a and b therefore
    serves twice: its score on b validates for test fold a, and its score on a for b.
    """
    test, validation = np.zeros((FOLDS, 3)), np.zeros((FOLDS, 3))
    for number, (held_out, x, fold) in enumerate(_splits(data, seed)):
        training = ~np.isin(fold, held_out)
        classifier = ContextualMLPClassifier(
            HIDDEN_UNITS,
            **candidate._asdict(),
            use_bias=False,
            contextual_output=protocol.contextual_output,
            max_iter=protocol.epochs,
            regroup_every=protocol.regroup_every,
            random_state=(seed * 16 + number) % 2**32,
        ).fit(x[training], data.y[training])
        results = [_measure(classifier, x[fold == part], data.y[fold == part]) for part in held_out]
        if len(held_out) == 1:
            test[held_out[0]] = results[0]
        else:
            validation[list(held_out[::-1])] += np.array(results) / (FOLDS - 1)
    return Scores(test, validation)


def scale(x: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Map the training rows' range to [-1, 1], and a missing value to 0."""
    return np.nan_to_num(MinMaxScaler((-1, 1)).fit(x[training]).transform(x)).astype(np.float32)


@functools.lru_cache(maxsize=1)
def _splits(data: Dataset, seed: int) -> Sequence[tuple[tuple[int, ...], np.ndarray, np.ndarray]]:
    """Return the folds held out, the scaled rows and each row's fold, for every network."""
    fold = np.empty(len(data.y), int)
    splitter = StratifiedKFold(FOLDS, shuffle=True, random_state=seed)
    for number, (_, rows) in enumerate(splitter.split(data.x, data.y)):
        fold[rows] = number
    return [
        (held_out, scale(data.x, ~np.isin(fold, held_out)), fold)
        for count in (1, 2)
        for held_out in itertools.combinations(range(FOLDS), count)
    ]


def _measure(classifier: ContextualMLPClassifier, x: np.ndarray, y: np.ndarray) -> list[float]:
    shares = classifier.activity(x).to_numpy()
    connections = [kernel.size for kernel in classifier.coefs_[: len(shares)]]
    return [100 * np.mean(classifier.predict(x) == y), *np.average(shares, 0, connections)]
