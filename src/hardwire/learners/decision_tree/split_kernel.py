"""Kernels that choose one split, by growing a greedy tree below each candidate.

A split is either a mask of the bins of one test, or a linear threshold on the bin indices of
several numeric tests. Two mechanisms limit overfitting. The cost of a leaf is estimated
pessimistically, as in C4.5. By the minimum description length (MDL) principle, the information
gain of a subtree must also exceed its description length, in nats.

The functions share these parameters:

- `acquired` is the mask of the acquired tests, and `active_groups` the mask of their cost groups.
- `local_labels` numbers the classes that occur in `rows` by decreasing frequency, for each row.
  `class_counts` has the frequencies.
- `workspace` is a zeroed histogram, indexed by `bin * class count + local label`, and a buffer.
"""

from typing import Any

import numpy as np

from hardwire._jit import kernel, subroutine
from hardwire.learners.decision_tree.binning import MISSING_BIN
from hardwire.learners.decision_tree.split_data import SplitSearchData

# A split is identified by the index of its test, or by one of these values.
NO_SPLIT = -1
LINEAR_SPLIT = -2

_BIN_COUNT = MISSING_BIN + 1
_EPSILON = 1e-9
_MAX_CATEGORY_ORDERINGS = 3
_COST_OFFSET = 0.03
"""Splits are ranked by gain / (test cost + this fraction of the misclassification cost)."""
_MIN_LOOKAHEAD_TESTS = 12
_LOOKAHEAD_CELLS = 12_000
"""A greedy tree may use more than `_MIN_LOOKAHEAD_TESTS` while tests × rows is within this."""
_MAX_WEAK_SPLITS = 2
"""A greedy tree stops after this many consecutive splits with negative evidence."""

_MAX_TERMS = 10
_MAX_WEIGHT = 48
_MIN_TERM_GAIN = 3.0
"""Information gain, in nats, that each term of a linear split must contribute."""
_MIN_TERM_IMPORTANCE = 0.15
"""A term is dropped if its standardized weight is at most this fraction of the largest one."""
_TERMS_PER_ERROR = 3
"""This many terms of a linear split are penalized like one misclassification."""
_MIN_DISCRIMINANT_CLASS_SIZE = 4
_SHRINKAGE_ROWS = 5
"""The diagonal of the scatter matrix is scaled by 1 + this / row count."""
_RIDGE_PER_ROW = 0.02


@subroutine
def _get_nonliteral_zero() -> int:
    """Return 0 as an int64. Numba compiles a function twice if it is first passed a literal 0."""
    return np.int64(0)  # type: ignore[return-value]


@subroutine
def _compute_acquisition_cost(
    data: SplitSearchData, action: int, acquired: Any, active_groups: Any
) -> float:
    """Return the cost of the tests that `action` requires and `acquired` lacks."""
    cost = 0.0
    start = data.required_starts[action]
    for i in range(start, data.required_starts[action + 1]):
        test = data.required_tests[i]
        if not acquired[test]:
            group = data.test_groups[test]
            is_discounted = active_groups[group]
            for j in range(start, i):
                is_discounted |= data.test_groups[data.required_tests[j]] == group
            cost += data.test_costs[test, int(is_discounted)]
    return cost


@subroutine
def _mark_acquired(data: SplitSearchData, action: int, acquired: Any, active_groups: Any) -> None:
    for i in range(data.required_starts[action], data.required_starts[action + 1]):
        test = data.required_tests[i]
        acquired[test] = True
        active_groups[data.test_groups[test]] = True


@subroutine
def _count_classes(data: SplitSearchData, rows: Any, local_labels: Any) -> tuple[Any, Any]:
    """Fill `local_labels`. Return the classes in `rows`, most frequent first, and their counts."""
    frequencies = np.zeros(len(data.losses), np.int64)
    for row in rows:
        frequencies[data.labels[row]] += 1
    classes = np.empty_like(frequencies)
    class_count = 0
    for label in range(len(frequencies)):
        if frequencies[label]:
            i = class_count
            class_count += 1
            while i and frequencies[classes[i - 1]] < frequencies[label]:
                classes[i] = classes[i - 1]
                i -= 1
            classes[i] = label
    class_counts = np.empty(class_count, np.int64)
    class_ranks = frequencies  # The buffer is reused to avoid an allocation.
    for i in range(class_count):
        class_counts[i] = frequencies[classes[i]]
        class_ranks[classes[i]] = i
    for i in range(len(rows)):
        local_labels[i] = class_ranks[data.labels[rows[i]]]
    return classes[:class_count], class_counts


@subroutine
def _choose_answer(
    data: SplitSearchData, classes: Any, class_counts: Any, acquired: Any, active_groups: Any
) -> Any:
    """Return the best answer for a leaf, its regularized cost, and its avoidable cost.

    The avoidable cost is the unregularized cost, which bounds what further tests can save.
    """
    best_answer = 0
    best_cost = np.inf
    avoidable_cost = 0.0
    row_count = 0
    for count in class_counts:
        row_count += count
    for answer in range(data.losses.shape[1]):
        loss = 0.0
        squared_loss = 0.0
        for i in range(len(classes)):
            case_loss = data.losses[classes[i], answer]
            loss += class_counts[i] * case_loss
            squared_loss += class_counts[i] * case_loss * case_loss
        standard_error = np.sqrt(max(squared_loss - loss * loss / row_count, 0.0))
        action = len(acquired) + answer
        loss += row_count * _compute_acquisition_cost(data, action, acquired, active_groups)
        margin = data.unseen_error_losses[answer] + standard_error / 2
        cost = loss + data.pessimistic_error_count * margin
        if cost < best_cost:
            best_answer = answer
            best_cost = cost
            avoidable_cost = loss
    return best_answer, best_cost + data.leaf_penalty * len(data.labels), avoidable_cost


@subroutine
def _find_best_prefix(
    nlogn: Any, histogram: Any, bin_order: Any, bin_count: int, class_counts: Any, left_counts: Any
) -> Any:
    """Return the information gain, length and row count of the best prefix of `bin_order`."""
    class_count = len(class_counts)
    row_count = 0
    parent_term = 0.0
    for c in range(class_count):
        left_counts[c] = 0
        row_count += class_counts[c]
        parent_term -= nlogn[class_counts[c]]
    best_gain = -1.0
    best_length = 0
    best_left_size = 0
    left_size = 0
    for i in range(bin_count - 1):
        gain = parent_term + nlogn[row_count]
        offset = bin_order[i] * class_count
        for c in range(class_count):
            left_counts[c] += histogram[offset + c]
            left_size += histogram[offset + c]
            gain += nlogn[left_counts[c]] + nlogn[class_counts[c] - left_counts[c]]
        gain -= nlogn[left_size] + nlogn[row_count - left_size]
        if gain > best_gain + _EPSILON:
            best_gain = gain
            best_length = i + 1
            best_left_size = left_size
    return best_gain, best_length, best_left_size


@subroutine
def _find_best_mask(
    nlogn: Any, histogram: Any, occupied_bins: int, is_ordered: bool, class_counts: Any, buffer: Any
) -> Any:
    """Return the best mask of bins, its information gain and its description length in nats.

    `occupied_bins` is the mask of the bins that occur in `histogram`, which is reset to zero. An
    empty bin joins the nearest occupied bin if `is_ordered`, and otherwise the larger branch.
    """
    class_count = len(class_counts)
    bin_order = buffer[:_BIN_COUNT]
    left_counts = buffer[_BIN_COUNT:]
    bin_count = _get_nonliteral_zero()
    for bin_index in range(_BIN_COUNT):
        bin_order[bin_count] = bin_index
        bin_count += (occupied_bins >> bin_index) & 1
    row_count = 0
    for count in class_counts:
        row_count += count

    # Ordered bins are tried with the missing bin last, then first. Categories are sorted by the
    # fraction of each of the most frequent classes in turn.
    has_missing = occupied_bins < 0  # The missing bin is the sign bit.
    if bin_count < 2:
        ordering_count = 0
    elif is_ordered:
        ordering_count = 2 if has_missing else 1
    else:
        ordering_count = min(class_count - 1, _MAX_CATEGORY_ORDERINGS)
    best_gain = -1.0
    mask = 0
    for ordering in range(ordering_count):
        if is_ordered and ordering:
            for i in range(bin_count - 1, 0, -1):
                bin_order[i] = bin_order[i - 1]
            bin_order[0] = MISSING_BIN
        elif not is_ordered:
            _sort_by_class_fraction(histogram, bin_order, bin_count, class_count, ordering)
        gain, length, left_size = _find_best_prefix(
            nlogn, histogram, bin_order, bin_count, class_counts, left_counts
        )
        if gain > best_gain + _EPSILON:
            best_gain = gain
            mask = 0
            for i in range(length):
                mask |= 1 << bin_order[i]
            assigned_bins = occupied_bins
            if is_ordered:
                assigned_bins |= ~(1 << MISSING_BIN)
                low = bin_order[length - 1]
                high = bin_order[length]
                if low != MISSING_BIN:
                    last_bin = MISSING_BIN - 1 if high == MISSING_BIN else (low + high - 1) // 2
                    mask |= (2 << last_bin) - 1
            if 2 * left_size > row_count:
                mask |= ~assigned_bins
    for i in range(bin_count):
        for c in range(class_count):
            histogram[bin_order[i] * class_count + c] = 0
    cut_count = max(bin_count - 1, 1)
    description_length = np.log(cut_count) if is_ordered else 0.5 * (cut_count - 1)
    return mask, best_gain, description_length


@subroutine
def _sort_by_class_fraction(
    histogram: Any, bin_order: Any, bin_count: int, class_count: int, label: int
) -> None:
    """Sort `bin_order[:bin_count]` in place by the fraction of rows that have `label`."""
    fractions = np.empty(bin_count)
    for i in range(bin_count):
        bin_index = bin_order[i]
        bin_size = 0
        for c in range(class_count):
            bin_size += histogram[bin_index * class_count + c]
        fraction = histogram[bin_index * class_count + label] / bin_size
        j = i
        while j and fractions[j - 1] > fraction:
            fractions[j] = fractions[j - 1]
            bin_order[j] = bin_order[j - 1]
            j -= 1
        fractions[j] = fraction
        bin_order[j] = bin_index


@subroutine
def _evaluate_tests(
    data: SplitSearchData,
    rows: Any,
    local_labels: Any,
    class_counts: Any,
    costs: Any,
    max_cost: float,
    workspace: Any,
) -> Any:
    """Return each test's best mask, and that mask's gain net of its description length.

    The gain is -inf for a test that cannot split `rows`, or that costs `max_cost` or more.
    """
    histogram, buffer = workspace
    class_count = len(class_counts)
    masks = np.zeros(len(costs), np.int64)
    gains = np.full(len(costs), -np.inf)
    for test in range(len(costs)):
        if costs[test] < max_cost:
            bins = data.bins[test]
            occupied_bins = _get_nonliteral_zero()
            for i in range(len(rows)):
                bin_index = bins[rows[i]] & MISSING_BIN
                histogram[bin_index * class_count + local_labels[i]] += 1
                occupied_bins |= 1 << bin_index
            mask, gain, description_length = _find_best_mask(
                data.nlogn, histogram, occupied_bins, data.is_ordered[test], class_counts, buffer
            )
            if gain >= 0:
                masks[test] = mask
                gains[test] = gain - data.mdl_weight * description_length
    return masks, gains


@subroutine
def _fit_linear_split(
    data: SplitSearchData,
    rows: Any,
    local_labels: Any,
    class_counts: Any,
    usable_mask: Any,
    gains: Any,
    workspace: Any,
) -> Any:
    """Return the integer weights, the bias and the net gain of Fisher's linear discriminant.

    It uses the numeric tests in `usable_mask` that have the highest `gains`, and separates the most
    frequent class from the second one or from all others. The gain is -inf if there is no split.
    """
    row_count = len(rows)
    class_count = len(class_counts)
    weights = np.zeros(len(usable_mask), np.int64)
    tests = np.empty(_MAX_TERMS + 1, np.int64)
    dimension = 0
    for test in range(len(usable_mask)):
        if usable_mask[test] and data.is_ordered[test] and gains[test] > -np.inf:
            i = dimension
            while i and gains[tests[i - 1]] < gains[test]:
                tests[i] = tests[i - 1]
                i -= 1
            tests[i] = test
            dimension = min(dimension + 1, _MAX_TERMS)
    if dimension < 2 or class_counts[1] < _MIN_DISCRIMINANT_CLASS_SIZE:
        return weights, 0, -np.inf

    # The system is the within-class scatter matrix, augmented with both differences of means.
    features = np.empty((dimension, row_count), np.int32)
    means = np.zeros((dimension, class_count))
    system = np.empty((dimension, dimension + 2))
    for j in range(dimension):
        bins = data.bins[tests[j]]
        for i in range(row_count):
            features[j, i] = -1 if bins[rows[i]] == MISSING_BIN else bins[rows[i]]
            means[j, local_labels[i]] += features[j, i]
        other_classes_mean = means[j, 1:].sum() / (row_count - class_counts[0])
        for c in range(class_count):
            means[j, c] /= class_counts[c]
        system[j, dimension] = means[j, 0] - means[j, 1]
        system[j, dimension + 1] = means[j, 0] - other_classes_mean
        for k in range(j + 1):
            dot_product = 0
            for i in range(row_count):
                dot_product += features[j, i] * features[k, i]
            scatter = float(dot_product)
            for c in range(class_count):
                scatter -= class_counts[c] * means[j, c] * means[k, c]
            system[j, k] = system[k, j] = scatter
    scales = np.empty(dimension)
    for j in range(dimension):
        system[j, j] = system[j, j] * (1 + _SHRINKAGE_ROWS / row_count) + _RIDGE_PER_ROW * row_count
        scales[j] = np.sqrt(system[j, j])

    # Gauss-Jordan elimination reduces the scatter matrix to a diagonal.
    for j in range(dimension):
        for k in range(dimension):
            factor = system[k, j] / system[j, j] * (j != k)
            for column in range(j, dimension + 2):
                system[k, column] -= factor * system[j, column]

    histogram, buffer = workspace
    best_gain = -np.inf
    bias = 0
    direction = np.empty(dimension)
    projections = np.empty(row_count, np.int32)
    for contrast in range(min(class_count - 1, 2)):
        max_importance = 0.0
        for j in range(dimension):
            direction[j] = system[j, dimension + contrast] / system[j, j]
            max_importance = max(max_importance, abs(direction[j]) * scales[j])
        max_magnitude = _EPSILON
        for j in range(dimension):
            direction[j] *= abs(direction[j]) * scales[j] > _MIN_TERM_IMPORTANCE * max_importance
            max_magnitude = max(max_magnitude, abs(direction[j]))
        projections.fill(0)
        term_count = 0
        for j in range(dimension):
            weight = int(np.rint(direction[j] * _MAX_WEIGHT / max_magnitude))
            direction[j] = weight
            term_count += weight != 0
            for i in range(row_count):
                projections[i] += weight * features[j, i]

        # The projections are binned uniformly, and the threshold is found as for a numeric test.
        low = int(projections.min())
        bin_width = (int(projections.max()) - low) // MISSING_BIN + 1
        occupied_bins = _get_nonliteral_zero()
        for i in range(row_count):
            bin_index = int((projections[i] - low + 0.5) * (1 / bin_width))
            histogram[bin_index * class_count + local_labels[i]] += 1
            occupied_bins |= 1 << bin_index
        mask, gain, description_length = _find_best_mask(
            data.nlogn, histogram, occupied_bins, data.is_ordered[tests[0]], class_counts, buffer
        )
        net_gain = gain - data.mdl_weight * description_length - _MIN_TERM_GAIN * term_count
        if term_count > 1 and gain >= 0 and net_gain > best_gain:
            best_gain = net_gain
            bias = -low
            for bin_index in range(MISSING_BIN):
                bias -= bin_width * ((mask >> bin_index) & 1)
            for j in range(dimension):
                weights[tests[j]] = direction[j]
    return weights, bias, best_gain


@kernel
def partition_rows(
    data: SplitSearchData, rows: Any, split: int, mask_or_bias: int, weights: Any
) -> int:
    """Move the `rows` that satisfy a split to the front, stably, and return their count.

    `split` is either a test index, with a mask of bins, or LINEAR_SPLIT, with a bias and `weights`.
    """
    sums = np.full(len(rows), mask_or_bias)
    if split == LINEAR_SPLIT:
        for test in range(len(weights)):
            if weights[test] != 0:
                for i in range(len(rows)):
                    bin_index = data.bins[test, rows[i]]
                    feature = -1 if bin_index == MISSING_BIN else np.int64(bin_index)
                    sums[i] += weights[test] * feature
    false_rows = sums  # The buffer is reused: each sum is read before it is overwritten.
    true_count = 0
    false_count = 0
    for i in range(len(rows)):
        row = rows[i]
        if split == LINEAR_SPLIT:
            is_true = sums[i] >= 0
        else:
            is_true = (mask_or_bias >> data.bins[split, row]) & 1 == 1
        # Writing to both outputs avoids an unpredictable branch.
        rows[true_count] = row
        false_rows[false_count] = row
        true_count += is_true
        false_count += 1 - is_true
    for i in range(false_count):
        rows[true_count + i] = false_rows[i]
    return true_count


@subroutine
def _compute_priority(data: SplitSearchData, gain: float, cost: float) -> float:
    """Return the gain per unit cost. A `gain` of at most 0 also ranks lower as `cost` rises."""
    effective_cost = cost + _COST_OFFSET * data.misclassification_cost_scale
    return float(gain / effective_cost if gain > 0 else (gain - _EPSILON) * effective_cost)


@subroutine
def _compute_evidence(data: SplitSearchData, gain: float, class_count: int) -> float:
    """Return a split's net `gain` minus the gain that the best of all tests has by chance."""
    chance_gain = np.log(len(data.test_costs)) + (class_count - 1) / 2
    return float(gain - data.mdl_weight * chance_gain) if data.mdl_weight else 1.0


@subroutine
def _evaluate_greedy_tree(
    data: SplitSearchData,
    rows: Any,
    root_acquired: Any,
    root_active_groups: Any,
    allowed_mask: Any,
    local_labels: Any,
    workspace: Any,
) -> Any:
    """Grow and prune a greedy tree on `rows`, and return its cost and its total evidence.

    The tree splits only on the tests in `allowed_mask`. `rows` is reordered.
    """
    test_count = len(root_acquired)
    acquired = root_acquired.copy()
    active_groups = root_active_groups.copy()
    costs = np.empty(test_count)
    # A node is (start row, stop row, parent node, consecutive weak splits above it).
    nodes = [(0, len(rows), -1, 0)]
    # Each expanded node has a split, and totals of [cost as a leaf, cost as a subtree, evidence].
    # The slices create empty lists whose item type Numba can infer.
    node_splits = [test_count][:0]
    node_totals = [np.zeros(3)][:0]
    while len(node_splits) < len(nodes):
        node = len(node_splits)
        start, stop, ancestor, weak_split_count = nodes[node]
        for test in range(test_count):
            acquired[test] = root_acquired[test]
            active_groups[test] = root_active_groups[test]
        while ancestor >= 0:
            if node_splits[ancestor] >= 0:
                _mark_acquired(data, node_splits[ancestor], acquired, active_groups)
            ancestor = nodes[ancestor][2]
        node_rows = rows[start:stop]
        classes, class_counts = _count_classes(data, node_rows, local_labels)
        _, leaf_cost, avoidable_cost = _choose_answer(
            data, classes, class_counts, acquired, active_groups
        )
        split = NO_SPLIT
        totals = np.array([leaf_cost, np.inf, 0.0])
        if (
            len(classes) > 1
            and weak_split_count < _MAX_WEAK_SPLITS
            and avoidable_cost > data.leaf_penalty * len(data.labels)
        ):
            for test in range(test_count):
                if allowed_mask[test]:
                    costs[test] = _compute_acquisition_cost(data, test, acquired, active_groups)
                else:
                    costs[test] = np.inf
            max_cost = avoidable_cost / len(node_rows)
            masks, gains = _evaluate_tests(
                data, node_rows, local_labels, class_counts, costs, max_cost, workspace
            )
            weights, mask_or_bias, gain = _fit_linear_split(
                data, node_rows, local_labels, class_counts, acquired, gains, workspace
            )
            split = LINEAR_SPLIT if gain > -np.inf else NO_SPLIT
            split_cost = 0.0
            for test in range(test_count):
                priority = _compute_priority(data, gains[test], costs[test])
                if priority > _compute_priority(data, gain, split_cost):
                    split = test
                    mask_or_bias = masks[test]
                    gain = gains[test]
                    split_cost = costs[test]
            if split != NO_SPLIT:
                middle = start + partition_rows(data, node_rows, split, mask_or_bias, weights)
                totals[1] = split_cost * len(node_rows)
                totals[2] = _compute_evidence(data, gain, len(class_counts))
                weak_split_count = weak_split_count + 1 if totals[2] < 0 else 0
                nodes.append((start, middle, node, weak_split_count))
                nodes.append((middle, stop, node, weak_split_count))
        node_splits.append(split)
        node_totals.append(totals)

    # Bottom-up pruning replaces a subtree that saves no cost or has no evidence with a leaf.
    cost = evidence = 0.0
    for node in range(len(nodes) - 1, -1, -1):
        leaf_cost = node_totals[node][0]
        cost = node_totals[node][1]
        evidence = node_totals[node][2]
        if cost >= leaf_cost - _EPSILON or evidence <= 0:
            cost = leaf_cost
            evidence = 0.0
        if node:
            parent = nodes[node][2]
            node_totals[parent][1] += cost
            node_totals[parent][2] += evidence
    return cost, evidence


@subroutine
def _find_best_test(scores: Any, priorities: Any) -> int:
    """Return the argmax of `scores` over the tests whose priority is not -inf."""
    best_test = 0
    for test in range(len(scores)):
        if priorities[test] > -np.inf and (
            scores[test] > scores[best_test] or priorities[best_test] == -np.inf
        ):
            best_test = test
    return best_test


@kernel
def choose_split(data: SplitSearchData, rows: Any, acquired: Any, search_width: int) -> Any:
    """Choose between a leaf for `rows` and the splits on the `search_width` best-ranked tests.

    Return the best answer, its avoidable cost, the split, its mask or bias, and its weights. The
    split is a test index, LINEAR_SPLIT, or NO_SPLIT if no candidate is better than the leaf.
    """
    test_count = len(acquired)
    local_labels = np.empty(len(rows), np.int32)
    active_groups = np.zeros(test_count, np.bool_)
    for test in range(test_count):
        active_groups[data.test_groups[test]] |= acquired[test]
    classes, class_counts = _count_classes(data, rows, local_labels)
    answer, best_cost, avoidable_cost = _choose_answer(
        data, classes, class_counts, acquired, active_groups
    )
    best_split = NO_SPLIT
    best_mask_or_bias = 0
    best_weights: Any = np.zeros(test_count, np.int64)
    if len(classes) < 2 or avoidable_cost <= data.leaf_penalty * len(data.labels):
        return answer, avoidable_cost, best_split, best_mask_or_bias, best_weights

    histogram = np.zeros(_BIN_COUNT * len(classes), np.int64)
    workspace = histogram, np.empty(_BIN_COUNT + len(classes), np.int64)
    costs = np.empty(test_count)
    for test in range(test_count):
        costs[test] = _compute_acquisition_cost(data, test, acquired, active_groups)
    masks, gains = _evaluate_tests(
        data, rows, local_labels, class_counts, costs, avoidable_cost / len(rows), workspace
    )
    linear_split = _fit_linear_split(
        data, rows, local_labels, class_counts, acquired, gains, workspace
    )
    # A candidate is (test to acquire or -1, split, weights, mask or bias, net gain).
    candidates = [(-1, LINEAR_SPLIT, *linear_split)]
    priorities = np.empty(test_count)
    for test in range(test_count):
        priorities[test] = _compute_priority(data, gains[test], costs[test])
    allowed_mask = acquired.copy()
    allowed_count = max(search_width, _MIN_LOOKAHEAD_TESTS, _LOOKAHEAD_CELLS // len(rows))
    for rank in range(min(allowed_count, test_count)):
        # Every third test is ranked by gain alone, since one expensive test may separate classes
        # that several cheap tests cannot.
        test = _find_best_test(gains if rank % 3 == 2 else priorities, priorities)
        if priorities[test] == -np.inf:
            break
        priorities[test] = -np.inf
        allowed_mask[test] = True
        if rank >= search_width:
            continue
        candidates.append((test, test, best_weights, masks[test], gains[test]))
        if not acquired[test] and data.is_ordered[test] and 2 * rank < search_width:
            usable_mask = acquired.copy()
            usable_mask[test] = True
            weights, bias, gain = _fit_linear_split(
                data, rows, local_labels, class_counts, usable_mask, gains, workspace
            )
            if weights[test] and gain > gains[test]:
                candidates.append((test, LINEAR_SPLIT, weights, bias, gain))

    for new_test, split, weights, mask_or_bias, gain in candidates:
        if gain > -np.inf:
            child_rows = rows.copy()
            child_acquired = acquired.copy()
            child_groups = active_groups.copy()
            cost = 0.0
            if new_test >= 0:
                cost = costs[new_test] * len(rows)
                _mark_acquired(data, new_test, child_acquired, child_groups)
            middle = partition_rows(data, child_rows, split, mask_or_bias, weights)
            evidence = _compute_evidence(data, gain, len(class_counts))
            if split == LINEAR_SPLIT:
                term_count = np.count_nonzero(weights)
                cost += data.misclassification_cost_scale * term_count / _TERMS_PER_ERROR
            for branch in (child_rows[:middle], child_rows[middle:]):
                if cost < best_cost:
                    branch_cost, branch_evidence = _evaluate_greedy_tree(
                        data,
                        branch,
                        child_acquired,
                        child_groups,
                        allowed_mask,
                        local_labels,
                        workspace,
                    )
                    cost += branch_cost
                    evidence += branch_evidence
                else:
                    cost = np.inf
            if cost < best_cost - _EPSILON and evidence > 0:
                best_cost = cost
                best_split = split
                best_mask_or_bias = mask_or_bias
                best_weights = weights
    return answer, avoidable_cost, best_split, best_mask_or_bias, best_weights
