"""Choosing one bin's features, model family, settings and class weights with Optuna."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import optuna
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from prismd.messages import Array
from prismd.pipeline.dual_band.features import FEATURES, PRESETS
from prismd.pipeline.dual_band.fusion import DOUBT

FAMILIES = ("logistic", "svm", "extra-trees", "random-forest", "decision-tree")
SEED = 3407
OUTER_FOLDS, INNER_FOLDS = 5, 3
MAX_TRIALS, MIN_TRIALS, PATIENCE, MIN_GAIN = 420, 25, 20, 1e-4
MAX_LEAVES = 6_000
"""Of a whole forest, which bounds the model's file."""
_FIRST_GUESS = {"balance": 1.0, "cat_eye_weight": 1.0, "c": 30.0, "gamma": 0.02, "trees": 60}


class FeatureSet(NamedTuple):
    features: Array
    """(samples, presets, 14)."""
    classes: Array
    blocks: Array

    def part(self, rows: Array) -> "FeatureSet":
        return FeatureSet(*(each[rows] for each in self))

    def folds(self, most: int) -> list[tuple[Array, Array]]:
        """Rows to fit and rows to test. No block is on both sides."""
        count = min(most, len(set(self.blocks)), int(np.bincount(self.classes).max()))
        if count < 2:
            return []
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=SEED)
        with warnings.catch_warnings(action="ignore"):  # about classes too rare for every fold
            splits = list(splitter.split(self.features, self.classes, self.blocks))
        return [(fit, test) for fit, test in splits if len(fit) and len(test)]


@dataclass(frozen=True)
class BinModel:
    settings: dict[str, Any]
    trials: int
    estimators: list[Any]
    """One for each preset. Each takes asinh of the features in `columns`."""

    @property
    def columns(self) -> list[int]:
        return [index for index, name in enumerate(FEATURES) if self.settings[name]]

    def probabilities(self, features: Array, classes: int) -> Array:
        """(samples, presets, classes)."""
        result = np.zeros((len(features), len(self.estimators), classes))
        for preset, estimator in enumerate(self.estimators):
            inputs = np.arcsinh(features[:, preset, self.columns])
            result[:, preset, estimator.classes_] = estimator.predict_proba(inputs)
        return result


def search(
    samples: FeatureSet, is_cat_eye: Array, families: Sequence[str], seconds: float
) -> BinModel | None:
    """The settings with the least cross-validated loss under the first preset, fitted to all.

    None if no family can be fitted. The search goes on past `seconds` until one can.
    """
    deadline = time.monotonic() + seconds
    if not (folds := samples.folds(INNER_FOLDS)):
        return None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=SEED))
    for family in families:
        study.enqueue_trial({"family": family, **dict.fromkeys(FEATURES, True), **_FIRST_GUESS})
    best: dict[str, Any] = {}
    least, gained, done = np.inf, 0, 0
    while done < MAX_TRIALS and (done < MIN_TRIALS or done - gained < PATIENCE):
        trial = study.ask()
        settings = _suggest(trial, families)
        study.tell(trial, loss := _cross_validated(settings, samples, folds, is_cat_eye))
        done += 1
        if loss < least - MIN_GAIN:
            best, least, gained = settings, loss, done
        if time.monotonic() > deadline and (best or done >= len(families)):
            break
    return _fit(best, samples, is_cat_eye, len(PRESETS), done) if best else None


def _suggest(trial: optuna.Trial, families: Sequence[str]) -> dict[str, Any]:
    family = trial.suggest_categorical("family", families)
    for name in FEATURES:
        trial.suggest_categorical(name, (True, False))
    trial.suggest_float("balance", 0, 1)
    trial.suggest_float("cat_eye_weight", 1, 3, log=True)
    if family in ("logistic", "svm"):
        trial.suggest_float("c", 0.1, 1_000, log=True)
    else:
        trial.suggest_int("leaf_samples", 1, 8, log=True)
    if family == "svm":
        trial.suggest_float("gamma", 1e-3, 1, log=True)
    if family in ("extra-trees", "random-forest"):
        trial.suggest_int("trees", 30, 300, log=True)
        trial.suggest_float("feature_share", 0.2, 1)
    return trial.params


def _cross_validated(
    settings: dict[str, Any],
    samples: FeatureSet,
    folds: list[tuple[Array, Array]],
    is_cat_eye: Array,
) -> float:
    """The log loss, averaged over classes. Fusion and tracks need probabilities, not just names."""
    right = np.zeros(len(samples.classes))
    for fit, test in folds:
        try:
            fitted = _fit(settings, samples.part(fit), is_cat_eye)
        except ValueError:  # no feature was chosen, or a class is too rare for this family
            return np.inf
        guesses = fitted.probabilities(samples.features[test], len(is_cat_eye))
        right[test] = guesses[np.arange(len(test)), 0, samples.classes[test]]
    weights = 1 / np.bincount(samples.classes)[samples.classes]
    return float(np.average(-np.log(right + DOUBT), weights=weights))


def _fit(
    settings: dict[str, Any],
    samples: FeatureSet,
    is_cat_eye: Array,
    presets: int = 1,
    trials: int = 0,
) -> BinModel:
    weights = np.bincount(samples.classes)[samples.classes] ** -float(settings["balance"])
    weights *= np.where(is_cat_eye[samples.classes], settings["cat_eye_weight"], 1)
    fitted = BinModel(settings, trials, [])
    for preset in range(presets):
        pipeline = make_pipeline(StandardScaler(), _estimator(settings))
        inputs = np.arcsinh(samples.features[:, preset, fitted.columns], dtype=np.float64)
        weighting = {f"{pipeline.steps[-1][0]}__sample_weight": weights / weights.mean()}
        with warnings.catch_warnings(action="ignore"):  # a fit that falls short loses the search
            fitted.estimators.append(pipeline.fit(inputs, samples.classes, **weighting))
    return fitted


def _estimator(settings: dict[str, Any]) -> Any:
    family = settings["family"]
    if family == "logistic":
        return LogisticRegression(C=settings["c"], solver="newton-cholesky")
    if family == "svm":
        machine = SVC(C=settings["c"], gamma=settings["gamma"])
        return CalibratedClassifierCV(machine, cv=INNER_FOLDS, ensemble=False)
    tree = {"min_samples_leaf": settings["leaf_samples"], "random_state": SEED}
    if family == "decision-tree":
        return DecisionTreeClassifier(**tree)
    forest = ExtraTreesClassifier if family == "extra-trees" else RandomForestClassifier
    trees = settings["trees"]
    return forest(
        trees, max_features=settings["feature_share"], max_leaf_nodes=MAX_LEAVES // trees, **tree
    )
