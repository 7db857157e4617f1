"""Induction of a decision list: grow a decision tree, prune it, and flatten it to ordered rules."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hardwire._jit import kernel

Codes = NDArray[np.int32]

_MAX_SPLITS = 96
_NOISE_PENALTY_FRACTION = 0.005
"""Each split must also save this fraction of the errors that the unpruned tree still makes."""
_MIN_PURE_SPLIT_GAIN = 30.0
"""Information gain, in nats, above which a split with a pure side is preferred."""


class Split(NamedTuple):
    """A threshold between `lower_code` and `upper_code`, adjacent values of a feature in the data.

    The split is true above the threshold if `is_upper`, and otherwise below it.
    """

    feature_index: int
    lower_code: int
    upper_code: int
    is_upper: bool


class Rule(NamedTuple):
    """A conjunction of `splits`, and the label that it predicts."""

    splits: tuple[Split, ...]
    label: int


@dataclass
class _Node:
    label: int
    error_count: int
    row_count: int
    split: Split | None = None
    children: tuple[_Node, ...] = ()
    """Empty for a leaf, and otherwise the lower and the upper child."""


class RuleTree:
    """A decision tree, grown best-first on `features` of shape (features, rows).

    With `prefer_pure_splits`, a split separates a large single-label subset if there is one. That
    recovers disjunctions of rules, which splitting by information gain alone fragments.
    """

    def __init__(
        self,
        features: Codes,
        labels: Codes,
        prefer_pure_splits: bool,
        check_budget: Callable[[], None],
    ) -> None:
        self._features = features
        self._labels = labels
        self._prefer_pure_splits = prefer_pure_splits
        counts = np.arange(len(labels) + 1.0)
        self._nlogn = counts * np.log(np.maximum(counts, 1))
        self._frontier: list[tuple[float, int, _Node, Split, Codes]] = []
        self._tie_breaker = itertools.count()
        self._root = self._create_node(np.argsort(features, axis=1, kind="stable").astype(np.int32))
        for _ in range(_MAX_SPLITS):
            if not self._frontier:
                break
            check_budget()
            _, _, node, split, sorted_rows = heapq.heappop(self._frontier)
            upper_mask = (features[split.feature_index] >= split.upper_code)[sorted_rows]
            node.split = split
            node.children = tuple(
                self._create_node(sorted_rows[mask].reshape(len(sorted_rows), -1))
                for mask in (~upper_mask, upper_mask)
            )
        self._frontier.clear()
        self._min_split_penalty = _NOISE_PENALTY_FRACTION * _prune_tree(self._root, 0)[1]
        self._simplified_rules: dict[tuple[Rule, ...], tuple[Rule, ...]] = {}

    def extract_rules(self, split_penalty: float) -> tuple[Rule, ...]:
        """Return the rules of the tree pruned at a cost of `split_penalty` errors per split.

        The last rule is the default, and has no splits.
        """
        root, _ = _prune_tree(self._root, max(split_penalty, self._min_split_penalty))
        rules = tuple(_flatten_tree(root, ()))
        if rules not in self._simplified_rules:
            self._simplified_rules[rules] = self._simplify_rules(list(rules))
        return self._simplified_rules[rules]

    def _create_node(self, sorted_rows: Codes) -> _Node:
        """Create a leaf, and queue its best split. `sorted_rows[i]` is sorted by feature i."""
        counts = np.bincount(self._labels[sorted_rows[0]])
        node = _Node(int(counts.argmax()), int(counts.sum() - counts.max()), sorted_rows.shape[1])
        if not node.error_count:
            return node
        best_split, best_pure_split = _find_best_splits(
            self._features, self._labels, sorted_rows, counts, self._nlogn
        )
        if self._prefer_pure_splits and best_pure_split[0] > _MIN_PURE_SPLIT_GAIN:
            best_split = best_pure_split
        if best_split[0] > 1e-9:
            feature_index, position = map(int, best_split[1:])
            adjacent_rows = sorted_rows[feature_index, position : position + 2]
            lower_code, upper_code = self._features[feature_index, adjacent_rows].tolist()
            split = Split(feature_index, lower_code, upper_code, is_upper=True)
            entry = (-node.error_count, next(self._tie_breaker), node, split, sorted_rows)
            heapq.heappush(self._frontier, entry)
        return node

    def _simplify_rules(self, rules: list[Rule]) -> tuple[Rule, ...]:
        """Remove each rule and split whose removal does not reduce the training accuracy."""
        split_bitsets = {
            split: _pack_bitset(self._evaluate_split(split))
            for rule in rules
            for split in rule.splits
        }
        label_bitsets = {rule.label: _pack_bitset(self._labels == rule.label) for rule in rules}

        def count_correct(candidate_rules: list[Rule]) -> int:
            unmatched_rows = (1 << len(self._labels)) - 1
            correct_count = 0
            for rule in candidate_rules:
                matched_rows = unmatched_rows
                for split in rule.splits:
                    matched_rows &= split_bitsets[split]
                correct_count += (matched_rows & label_bitsets[rule.label]).bit_count()
                unmatched_rows ^= matched_rows
            return correct_count

        best_count = count_correct(rules)
        for i in reversed(range(len(rules) - 1)):
            correct_count = count_correct(rules[:i] + rules[i + 1 :])
            if correct_count >= best_count:
                best_count = correct_count
                del rules[i]
                continue
            for split in rules[i].splits:
                other_splits = tuple(other for other in rules[i].splits if other != split)
                if not other_splits:
                    continue
                shorter_rule = Rule(other_splits, rules[i].label)
                correct_count = count_correct([*rules[:i], shorter_rule, *rules[i + 1 :]])
                if correct_count >= best_count:
                    best_count = correct_count
                    rules[i] = shorter_rule
        return tuple(rules)

    def _evaluate_split(self, split: Split) -> Any:
        return (self._features[split.feature_index] >= split.upper_code) == split.is_upper


def _pack_bitset(mask: Any) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def _prune_tree(node: _Node, split_penalty: float) -> tuple[_Node, float]:
    """Apply cost-complexity pruning. Return the subtree, and its errors plus split penalties."""
    if node.children:
        pruned = [_prune_tree(child, split_penalty) for child in node.children]
        children, costs = zip(*pruned, strict=True)
        cost = sum(costs) + split_penalty
        if cost < node.error_count:
            return replace(node, children=children), cost
    return replace(node, split=None, children=()), node.error_count


def _flatten_tree(node: _Node, splits: tuple[Split, ...]) -> Iterator[Rule]:
    """Yield a rule for each leaf below `node`, with `splits` as a prefix.

    The smaller child comes first, so that the rules of the larger child can omit the split.
    """
    if node.split is None:
        yield Rule(splits, node.label)
        return
    lower_size, upper_size = ((_count_leaves(child), child.row_count) for child in node.children)
    is_upper = upper_size <= lower_size
    split = node.split._replace(is_upper=is_upper)
    yield from _flatten_tree(node.children[is_upper], (*splits, split))
    yield from _flatten_tree(node.children[not is_upper], splits)


def _count_leaves(node: _Node) -> int:
    return sum(map(_count_leaves, node.children)) or 1


@kernel
def _find_best_splits(
    features: Codes, labels: Codes, sorted_rows: Codes, label_counts: Any, nlogn: Any
) -> Any:
    """Return the split of highest information gain, and the best split that has a pure side.

    Each is a row of (gain, feature index, position in `sorted_rows` of the last lower row).
    """
    best_splits = np.zeros((2, 3))
    row_count = sorted_rows.shape[1]
    parent_sum = 0.0
    for count in label_counts:
        parent_sum += nlogn[count]
    for feature_index in range(len(sorted_rows)):
        rows = sorted_rows[feature_index]
        codes = features[feature_index]
        first_label = labels[rows[0]]
        last_label = labels[rows[-1]]
        lower_counts = np.zeros(len(label_counts), np.int64)
        # These are the sums of n log n over the label counts on each side.
        lower_sum = 0.0
        upper_sum = parent_sum
        for i in range(row_count - 1):
            label = labels[rows[i]]
            upper_count = label_counts[label] - lower_counts[label]
            lower_sum += nlogn[lower_counts[label] + 1] - nlogn[lower_counts[label]]
            upper_sum += nlogn[upper_count - 1] - nlogn[upper_count]
            lower_counts[label] += 1
            if codes[rows[i]] == codes[rows[i + 1]]:
                continue
            lower_size = i + 1
            upper_size = row_count - lower_size
            log_likelihood = lower_sum - nlogn[lower_size] + upper_sum - nlogn[upper_size]
            gain = log_likelihood + nlogn[row_count] - parent_sum
            has_pure_side = (
                lower_counts[first_label] == lower_size
                or label_counts[last_label] - lower_counts[last_label] == upper_size
            )
            for k in range(2 if has_pure_side else 1):
                if gain > best_splits[k, 0] + 1e-6:
                    best_splits[k, 0] = gain
                    best_splits[k, 1] = feature_index
                    best_splits[k, 2] = i
    return best_splits
