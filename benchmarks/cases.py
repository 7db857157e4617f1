"""Cost-sensitive classification of tables, compared with tuned CART and STreeD's optimal trees.

The objective is the mean test cost plus error cost over five held-out folds. Each seed is one
shuffle of the rows. CART's depth and pruning are tuned for that objective by three-fold
cross-validation on the training rows. STreeD gets at most nine thresholds per column and 20 s, and
its score is the better held-out score of depths 3 and 4. Times are CPU seconds for one fold;
hardwire's include reading the table and cross-validating. The tables are read from
../shared/data/tables.
"""

import functools
import itertools
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.tree import DecisionTreeClassifier
lazy import pystreed

import hardwire
from benchmarks import harness
from hardwire.config.options import parse_options
from hardwire.machine.tariff import compute_total_cost
from hardwire.tasks.cases.reading import open_cases

TABLE_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data" / "tables"
TUNING_ERROR_COSTS = {
    "breast-cancer-wisconsin": 9, "dermatology": 34, "heart": 600.57, "letter": 16, "mushroom": 22,
    "soybean-large": 35, "steel-plates": 27, "zoo": 16,
}  # fmt: skip
"""The cost of a misclassification, for each table that hardwire's learner was tuned on."""
ERROR_COSTS = TUNING_ERROR_COSTS | {"car": 20, "hepatitis": 100, "thyroid": 1000}

FOLD_COUNT = 5
CART_FOLD_COUNT = 3
CART_DEPTHS = (1, 2, 3, 4, 6, 8, 12, None)
CART_PRUNING_ALPHAS = (0, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2)
STREED_DEPTHS = (3, 4)
STREED_MAX_THRESHOLDS = 9
STREED_TIMEOUT_SECONDS = 20


def build_keywords(path, error_cost):
    """Return the keywords of `hardwire.learn` for the table at `path`."""
    keywords = {"label": "class", "error_cost": error_cost}
    costs_path = path.with_suffix(".costs.csv")
    if costs_path.exists():
        keywords["costs"] = costs_path
    return keywords


def fit_hardwire(path, cases, train_rows, test_rows):
    frame = pl.read_csv(path, infer_schema=False)
    keywords = build_keywords(path, cases.tariff.error)
    machine = hardwire.learn(frame[train_rows], workers=1, **keywords).machine
    return [lambda: hardwire.evaluate(machine, frame[test_rows]).total]


def build_features(cases, train_rows, max_thresholds):
    """Return the feature matrix for a decision tree, and the test index of each feature.

    A categorical test is one-hot encoded. A continuous test is binarized at up to
    `max_thresholds` thresholds, or left continuous if `max_thresholds` is 0.
    """
    features = []
    test_indices = []
    for test_index, (port, values) in enumerate(zip(cases.tests, cases.values, strict=True)):
        train_values = values[train_rows]
        distinct_values = np.unique(train_values[~np.isnan(train_values)])
        if port.discrete_values:
            columns = [values == symbol for symbol in distinct_values]
        elif max_thresholds:
            if len(distinct_values) <= max_thresholds + 1:
                thresholds = distinct_values[:-1]
            else:
                quantiles = np.linspace(0, 1, max_thresholds + 2)[1:-1]
                thresholds = np.nanquantile(train_values, quantiles)
            columns = [values > threshold for threshold in np.unique(thresholds)]
        else:
            columns = [values]
        features += columns
        test_indices += [test_index] * len(columns)
    return np.array(features, np.float32).T, test_indices


def compute_objective(cases, rows, test_sequences, predictions):
    """Return the mean test cost plus error cost of `rows`. A repeated test is charged once."""
    costs = {
        sequence: compute_total_cost(cases.tariff.prices[i] for i in dict.fromkeys(sequence))
        for sequence in set(test_sequences)
    }
    mean_test_cost = np.mean([costs[sequence] for sequence in test_sequences])
    error_rate = np.mean(predictions != cases.labels[rows])
    return float(mean_test_cost + cases.tariff.error * error_rate)


def fit_cart(_path, cases, train_rows, test_rows):
    features, test_indices = build_features(cases, train_rows, max_thresholds=0)

    def fit_tree(rows, depth, alpha):
        model = DecisionTreeClassifier(max_depth=depth, ccp_alpha=alpha, random_state=0)
        return model.fit(features[rows], cases.labels[rows])

    def score_tree(model, rows):
        tree = model.tree_
        tests_by_node = {0: ()}
        for node in np.flatnonzero(tree.children_left >= 0):
            child_tests = (*tests_by_node[node], test_indices[tree.feature[node]])
            tests_by_node[tree.children_left[node]] = child_tests
            tests_by_node[tree.children_right[node]] = child_tests
        test_sequences = [tests_by_node[leaf] for leaf in model.apply(features[rows])]
        return compute_objective(cases, rows, test_sequences, model.predict(features[rows]))

    def score_hyperparameters(hyperparameters):
        folds = np.arange(len(train_rows)) % CART_FOLD_COUNT
        return sum(
            score_tree(fit_tree(train_rows[folds != i], *hyperparameters), train_rows[folds == i])
            for i in range(CART_FOLD_COUNT)
        )

    grid = itertools.product(CART_DEPTHS, CART_PRUNING_ALPHAS)
    model = fit_tree(train_rows, *min(grid, key=score_hyperparameters))
    return [lambda: score_tree(model, test_rows)]


def fit_streed(_path, cases, train_rows, test_rows):
    features, test_indices = build_features(cases, train_rows, STREED_MAX_THRESHOLDS)
    features = features.astype(np.int32)
    feature_costs = [
        pystreed.FeatureCostSpecifier(
            test_cost.cost,
            test_cost.in_group if test_cost.group else test_cost.cost,
            test_cost.group or f"ungrouped{i}",
            test_indices.index(i),
            test_indices.index(i) + test_indices.count(i) - 1,
        )
        for i, test_cost in enumerate(cases.tariff.prices)
        if i in test_indices
    ]
    classes, labels = np.unique(cases.labels[train_rows], return_inverse=True)
    loss_matrix = cases.tariff.error * (1 - np.eye(len(classes)))
    costs = pystreed.CostSpecifier(loss_matrix.tolist(), feature_costs)

    def score_tree(model):
        test_sequences = []
        predictions = []
        for row in features[test_rows]:
            node = model.get_tree()
            sequence = ()
            while not node.is_leaf_node():
                sequence += (test_indices[node.feature],)
                node = node.right_child if row[node.feature] else node.left_child
            test_sequences.append(sequence)
            predictions.append(classes[node.label])
        return compute_objective(cases, test_rows, test_sequences, np.array(predictions))

    models = [
        pystreed.STreeDCostSensitiveClassifier(depth, time_limit=STREED_TIMEOUT_SECONDS)
        for depth in STREED_DEPTHS
    ]
    for model in models:
        model.fit(features[train_rows], labels, costs)
    return [functools.partial(score_tree, model) for model in models]


LEARNERS = {"ours": fit_hardwire, "cart": fit_cart, "streed": fit_streed}
LEARNER_NAMES_BY_SIDE = {"ours": ["ours"], "peer": ["cart", "streed"]}


def run_cross_validation(fit_learner, path, error_cost, seed):
    """Return the mean held-out objective of the best variant, and the median seconds of a fit.

    `fit_learner` returns one scoring function for each variant that it fitted, so that scoring
    is not timed.
    """
    cases, _ = open_cases(path, parse_options(**build_keywords(path, error_cost)))
    permutation = np.random.default_rng(seed).permutation(len(cases))
    scores = []
    fit_seconds = []
    for fold in range(FOLD_COUNT):
        test_mask = np.arange(len(cases)) % FOLD_COUNT == fold
        start_time = time.process_time()
        scorers = fit_learner(path, cases, permutation[~test_mask], permutation[test_mask])
        fit_seconds.append(time.process_time() - start_time)
        scores.append([score_variant() for score_variant in scorers])
    return {
        "objective": float(np.mean(scores, axis=0).min()),
        "seconds": float(np.median(fit_seconds)),
    }


def run_missing_seeds(run_log, table_name, learner_name):
    path = TABLE_DIRECTORY / f"{table_name}.csv"
    for seed in run_log.list_missing_seeds(table_name, learner_name):
        metrics = run_cross_validation(LEARNERS[learner_name], path, ERROR_COSTS[table_name], seed)
        run_log.append_run(table_name, learner_name, seed, metrics)


def print_comparison(run_log, table_names):
    """Print one row for each table, over the seeds that every learner has completed."""
    rows = []
    tuning_ratios = []
    for table_name in table_names:
        runs_by_learner = [run_log.read_runs(table_name, name) for name in LEARNERS]
        seeds = sorted(set.intersection(*map(set, runs_by_learner)))
        if not seeds:
            continue
        objectives, seconds = (
            np.array([[runs[seed][key] for seed in seeds] for runs in runs_by_learner])
            for key in ("objective", "seconds")
        )
        means = objectives.mean(axis=1)
        best_peer_index = 1 + means[1:].argmin()
        ratio = means[0] / means[best_peer_index]
        if table_name in TUNING_ERROR_COSTS:
            tuning_ratios.append(ratio)
        percentages = 100 * (objectives[0] / objectives[best_peer_index] - 1)
        excess = f"{ratio - 1:+.0%} ({percentages.min():+.0f} to {percentages.max():+.0f})"
        rows.append([table_name, len(seeds), *means, excess, *seconds.mean(axis=1)])
    headings = ["Table", "Shuffles", "Ours", "CART", "STreeD", "Above the better peer"]
    harness.print_table([*headings, "Our seconds", "CART's", "STreeD's"], rows)
    if tuning_ratios:
        mean_ratio = np.exp(np.log(tuning_ratios).mean())
        print(f"Geometric mean over {len(tuning_ratios)} tables: {mean_ratio - 1:+.1%}")


def main():
    parser = harness.create_parser(__doc__, ERROR_COSTS, seed_count=3)
    harness.add_run_log_options(parser, "cases")
    args = parser.parse_args()
    run_log = harness.RunLog(args.record, args.seeds)
    for learner_name in LEARNER_NAMES_BY_SIDE.get(args.forget, ()):
        run_log.delete_runs(args.tasks, learner_name)
    for table_name in args.tasks:
        for side in harness.get_selected_sides(args):
            for learner_name in LEARNER_NAMES_BY_SIDE[side]:
                run_missing_seeds(run_log, table_name, learner_name)
    print_comparison(run_log, args.tasks)


if __name__ == "__main__":
    main()
