"""The cost-sensitive recognizer as a scikit-learn classifier."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hardwire.api.problems.classification import require_single_objective
from hardwire.config.options import parse_options
from hardwire.errors import InputError, require_extra
from hardwire.learners.decision_tree.learner import DecisionTreeLearner
from hardwire.machine import Symbols
from hardwire.names import make_unique_name
from hardwire.ports.port import Port
from hardwire.tables.dialect import DETECTED
from hardwire.tasks.cases.costs import open_costs
from hardwire.tasks.cases.inference import CasePredictions, predict_cases, predict_table
from hardwire.tasks.cases.reading import build_cases, read_tests
from hardwire.tasks.table import read_table

with require_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Selects the columns to read for each row, to minimize test plus misclassification cost.

    The parameters are those of `hardwire.learn` for a table of cases. `costs` may also be one
    number for each column. After `fit`, `machine_` is the Machine. Every column of X is a test.
    """

    def __init__(
        self,
        costs: Any = None,
        error_cost: Any = None,
        max_cost: float | None = None,
        accuracy: float | None = None,
        caution: float = 1.0,
        random_state: int | None = 0,
    ) -> None:
        self.costs = costs
        self.error_cost = error_cost
        self.max_cost = max_cost
        self.accuracy = accuracy
        self.caution = caution
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        options = parse_options(
            costs=self.costs,
            error_cost=self.error_cost,
            max_cost=self.max_cost,
            accuracy=self.accuracy,
            caution=self.caution,
            seed=self.random_state,
        )
        require_single_objective(options)
        if _has_text(X):
            validate_data(self, X, skip_check_array=True)
            tests, values = read_tests(self._rename_columns(X), self._feature_names)
            y = column_or_1d(y, warn=True)
            if len(y) != len(X):
                raise InputError(f"X has {len(X)} rows, and y has {len(y)}.")
        else:
            X, y = validate_data(self, X, y, dtype=np.float32, ensure_all_finite="allow-nan")
            tests = [Port(name) for name in self._feature_names]
            values = X.T.copy()
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        test_costs = self.costs
        if isinstance(test_costs, list | tuple | np.ndarray):
            test_costs = dict(zip(self._feature_names, test_costs, strict=True))
        options = dataclasses.replace(
            options, label=make_unique_name("class", set(self._feature_names))
        )
        classes = tuple(map(str, self.classes_))
        costs = open_costs(test_costs, DETECTED.derive_auxiliary())
        cases = build_cases("X", tests, values, classes, labels.astype(np.int32), costs, options)
        if cases.answers != classes:
            raise InputError("A classifier's answers are classes. Use hardwire.learn to refer.")
        with ThreadPoolExecutor(1) as pool:
            self.machine_ = DecisionTreeLearner(cases, options, pool).fit_default_machine()
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        predictions = self._run_machine(X)
        class_indices = predictions.get_label_indices(self.machine_, tuple(map(str, self.classes_)))
        is_referred = class_indices < 0
        if is_referred.any():
            row = int(is_referred.argmax())
            last_test_index = predictions.requested_tests[
                predictions.test_counts[: row + 1].sum() - 1
            ]
            test = self.machine_.inputs[last_test_index].name
            raise InputError(
                f'X, row {row}: "{test}" is missing or unknown, and every training row had it. '
                "Supply the reading, or fit on rows that include missing ones."
            )
        return np.asarray(self.classes_[class_indices])

    def cost(self, X: Any) -> NDArray[np.float64]:
        """Return the total cost of the tests for each row."""
        return self._run_machine(X).costs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _feature_names(self) -> list[str]:
        default_names = [f"x{i}" for i in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", default_names))

    def _rename_columns(self, X: Any) -> Any:
        """Return X as a DataFrame whose columns have the tests' names, matched by position."""
        if isinstance(X, pl.DataFrame):
            return X.rename(dict(zip(X.columns, self._feature_names, strict=True)))
        if hasattr(X, "set_axis"):
            return X.set_axis(self._feature_names, axis="columns").reset_index(drop=True)
        cells = np.asarray(X, dtype=object).astype(str)
        return pl.DataFrame(cells.T.tolist(), schema=self._feature_names)

    def _run_machine(self, X: Any) -> CasePredictions:
        check_is_fitted(self)
        names = [spec.name for spec in self.machine_.inputs]
        if _has_text(X) or any(isinstance(spec.coder, Symbols) for spec in self.machine_.inputs):
            validate_data(self, X, skip_check_array=True, reset=False)
            return predict_table(self.machine_, read_table(self._rename_columns(X), names))
        X = validate_data(self, X, dtype=np.float32, ensure_all_finite="allow-nan", reset=False)
        return predict_cases(self.machine_, X.T[list(map(self._feature_names.index, names))])


def _has_text(X: Any) -> bool:
    """Return whether X is a DataFrame with a non-numeric column."""
    kinds = (str(dtype).lower() for dtype in getattr(X, "dtypes", ()))
    return not all(kind.startswith(("int", "uint", "float", "bool")) for kind in kinds)
