"""Train every model, keep each run's scores, and save the best network."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from ..harness import runner
from . import networks, report
from .boosting import Boosting
from .data import Problem
from .settings import BOOSTING, MODEL_FILE, MODELS, NETWORKS, PREPROCESSING_FILE, Options
from .verdict import Outcome, best


def run(options: Options, problem: Problem) -> None:
    """Run what `--out` does not hold yet, then write the report and the best network there."""
    epochs = options.epochs or (networks.QUICK_EPOCHS if options.quick else networks.EPOCHS)
    schedule = networks.schedule_for(problem, epochs)
    split, metric = problem.split, problem.metric
    shuffled = np.random.default_rng(options.seed).permutation(split.test)

    def learner(name: str) -> networks.Network | Boosting:
        if name in BOOSTING:
            return Boosting(problem, with_context=name == "boosting")
        return networks.Network(name, problem, schedule)

    def measure(run: runner.Run) -> dict[str, float]:
        model = runner.reused(learner, run.model)
        details = model.fit(run.seed)

        def scores(rows: np.ndarray, context_rows: np.ndarray) -> np.ndarray:
            return problem.scores(model.predict(rows, context_rows), rows)

        test = scores(split.test, split.test)
        path = _run_file(options.out, run.model, run.seed)
        path.parent.mkdir(exist_ok=True)
        np.savez(path, *model.weights(), test=test, shuffled=scores(split.test, shuffled))
        validation = scores(split.validation, split.validation)
        return {metric: test.mean(), f"validation_{metric}": validation.mean(), **details}

    runs = [
        runner.Run({}, name, seed)
        for name in options.models or MODELS
        # Boosting draws next to nothing at random, so more seeds would only repeat it.
        for seed in options.seeds[: 1 if name in BOOSTING else None]
    ]
    conditions = {
        "metric": metric,
        "data": runner.fingerprint(*problem.inputs, problem.y),
        "split": runner.fingerprint(split.train, split.validation, split.clusters),
        "schedule": asdict(schedule),
    }
    results = runner.run_grid(options, runs, measure, conditions)
    outcomes = [
        _outcome(options.out, name, results[results.model == name], metric)
        for name in MODELS
        if name in set(results.model)
    ]
    saved = _save_best_network(problem, outcomes, results, options.out)
    report.write(options, problem, outcomes, results, saved)


def _run_file(folder: Path, model: str, seed: int) -> Path:
    return folder / "runs" / f"{model}-{seed}.npz"


def _outcome(folder: Path, name: str, rows: pd.DataFrame, metric: str) -> Outcome:
    test, shuffled = [], []
    for seed in rows.seed:
        with np.load(_run_file(folder, name, seed)) as saved:
            test.append(saved["test"])
            shuffled.append(saved["shuffled"])
    validation = rows[f"validation_{metric}"].mean()
    return Outcome(name, validation, np.array(test), np.array(shuffled))


def _save_best_network(
    problem: Problem, outcomes: list[Outcome], results: pd.DataFrame, folder: Path
) -> tuple[str, int] | None:
    """Save the best seed of the best kind of network, both by validation, and name them."""
    winner = best(outcomes, NETWORKS, problem.metric)
    if winner is None:
        return None
    scores = results[results.model == winner.name].set_index("seed")[f"validation_{problem.metric}"]
    seed = int(scores.idxmax() if problem.metric == "accuracy" else scores.idxmin())
    model = networks.build(winner.name, networks.sizes_of(problem))
    with np.load(_run_file(folder, winner.name, seed)) as saved:
        model.set_weights([saved[f"arr_{index}"] for index in range(len(model.weights))])
    model.save(folder / MODEL_FILE)
    problem.preprocessing.save(folder / PREPROCESSING_FILE)
    return winner.name, seed
