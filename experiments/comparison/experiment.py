"""Train every model, keep each run's scores, and save the best network."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from ..common.errors import InputError
from ..common.files import read_arrays, replacing
from ..common.harness import runner
from ..common.harness.store import RESULTS
from . import networks, report, settings
from .boosting import Boosting
from .data import Problem
from .settings import BOOSTING, MODEL_FILE, MODELS, NETWORKS, PREPROCESSING_FILE, Options
from .verdict import Outcome, best


def run(options: Options, problem: Problem) -> None:
    """Run what `--out` does not hold yet, then write the report and the best network there."""
    epochs = options.epochs or (settings.QUICK_EPOCHS if options.quick else settings.EPOCHS)
    split, metric = problem.split, problem.metric
    shuffled = np.random.default_rng(options.seed).permutation(split.test)

    def learner(name: str) -> networks.Network | Boosting:
        if name in BOOSTING:
            return Boosting(problem, with_context=name == "boosting")
        return networks.Network(name, problem, epochs)

    def measure(run: runner.Run) -> dict[str, float]:
        model = runner.reused(learner, run.model)
        details = model.fit(run.seed)

        def scores(rows: np.ndarray, context_rows: np.ndarray) -> np.ndarray:
            return problem.scores(model.predict(rows, context_rows), rows)

        test = scores(split.test, split.test)
        with replacing(_run_file(options.out, run.model, run.seed)) as path:
            np.savez(path, test=test, shuffled=scores(split.test, shuffled))
        if isinstance(model, networks.Network):
            model.save(_run_file(options.out, run.model, run.seed).with_suffix(".keras"))
        validation = scores(split.validation, split.validation)
        return {metric: test.mean(), f"validation_{metric}": validation.mean(), **details}

    runs = [
        runner.Run({}, name, seed)
        for name in options.models or MODELS
        # Boosting draws next to nothing at random, so more seeds would only repeat it.
        for seed in options.seeds[: 1 if name in BOOSTING else None]
    ]
    fitted = problem.preprocessing
    context = [feature.column for feature in fitted.context]
    conditions = {
        "metric": metric,
        "data": runner.fingerprint(*fitted.inputs(problem.table), problem.y, context),
        "split": runner.fingerprint(split.train, split.validation, split.clusters),
    }
    results = runner.run_grid(options, runs, measure, conditions, data=problem)
    sound = results[np.isfinite(results[[metric, f"validation_{metric}"]]).all(axis=1)]
    if sound.empty:
        raise InputError(f"every run diverged: look for extreme values in {options.table}")
    outcomes = [
        _outcome(options.out, name, sound[sound.model == name], metric)
        for name in dict.fromkeys([*MODELS, *sound.model])
        if name in set(sound.model)
    ]
    diverged = results.drop(sound.index).model.value_counts()
    saved = _save_best_network(problem, outcomes, sound, options.out)
    report.write(options, problem, outcomes, results, diverged, saved)


def _run_file(folder: Path, model: str, seed: int) -> Path:
    return folder / "runs" / f"{model}-{seed}.npz"


def _advice(model: str, seed: int) -> str:
    return f"delete the line for {model} with seed {seed} from {RESULTS} to train it again"


def _outcome(folder: Path, name: str, rows: pd.DataFrame, metric: str) -> Outcome:
    saved = [read_arrays(_run_file(folder, name, seed), _advice(name, seed)) for seed in rows.seed]
    test, shuffled = (np.array([run[part] for run in saved]) for part in ("test", "shuffled"))
    return Outcome(name, rows[f"validation_{metric}"].mean(), test, shuffled)


def _save_best_network(
    problem: Problem, outcomes: list[Outcome], results: pd.DataFrame, folder: Path
) -> tuple[str, int] | None:
    """Save the best seed of the best kind of network, both by validation, and name them."""
    winner = best([each for each in outcomes if each.name in NETWORKS], NETWORKS, problem.metric)
    if winner is None:
        return None
    scores = results[results.model == winner.name].set_index("seed")[f"validation_{problem.metric}"]
    seed = int(scores.idxmax() if problem.metric == "accuracy" else scores.idxmin())
    trained = _run_file(folder, winner.name, seed).with_suffix(".keras")
    if not zipfile.is_zipfile(trained):
        raise InputError(f"{trained} is missing or damaged: {_advice(winner.name, seed)}")
    with replacing(folder / MODEL_FILE) as first, replacing(folder / PREPROCESSING_FILE) as second:
        shutil.copyfile(trained, first)
        problem.preprocessing.for_network(winner.name).save(second)
    return winner.name, seed
