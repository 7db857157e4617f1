"""Candidate models for discrete outputs: ordered rules, optionally with states and timers."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from hardwire._typing import Floats, Ints
from hardwire.learners.imitation.composition import SINGLE_STATE, CandidateModel, Submachine
from hardwire.learners.imitation.dataset import ImitationDataset, find_last_events
from hardwire.learners.imitation.features import Feature
from hardwire.learners.imitation.oblique_features import fit_oblique_features
from hardwire.learners.imitation.rule_induction import Rule, RuleTree, Split
from hardwire.learners.imitation.thresholds import build_condition
from hardwire.machine import (
    Assign,
    Element,
    Integers,
    Link,
    Output,
    Scaled,
    Signal,
    State,
    Symbols,
    Term,
)
from hardwire.machine.base import CODE_LIMIT
from hardwire.names import make_unique_name

_MAX_TREE_CELLS = 500_000
"""Approximate bound on rows × features of the sample from which trees are grown."""
_MAX_OBLIQUE_ROWS = 10_000
_MAX_STATES = 16
_MAX_OBLIQUE_LABELS = 4
_MAX_COVARIATES = 8
_SPLIT_PENALTIES = tuple(0.5 * 3**i for i in range(12))
"""Pruning levels: the number of errors that each split must save."""
_TIMER_MAX = CODE_LIMIT - 1
_NO_LABEL = -1
"""Label of a row with a missing output, and key of the only state of a stateless model."""

_MIN_JOINT_CHANGE_FRACTION = 0.4
_MIN_JOINT_CHANGE_LIFT = 1.5
_MIN_EXCLUSION_PROBABILITY = 0.03

type _RulesByState = dict[int, tuple[Rule, ...]]


@dataclass(frozen=True)
class _RuleStructure:
    features: tuple[Feature, ...]
    is_stateful: bool
    """Whether each label has a state with its own rules."""
    prefer_pure_splits: bool


class DiscreteOutputFitter:
    """Generates candidate models for the dataset's outputs at `output_indices`.

    The outputs are learned jointly: a label is one combination of their codes.
    """

    def __init__(
        self,
        dataset: ImitationDataset,
        output_indices: Sequence[int],
        features: Sequence[Feature],
        weight_bits: int,
        check_budget: Callable[[], None],
    ) -> None:
        self._dataset = dataset
        self._output_indices = tuple(output_indices)
        self._features = tuple(features)
        self._weight_bits = weight_bits
        self._check_budget = check_budget
        self._outputs = [dataset.outputs[i] for i in output_indices]
        codes = np.array(
            [_encode_output(dataset.outputs[i], dataset.targets[i]) for i in output_indices]
        )
        labeled_mask = ~np.isnan(codes).any(axis=0)
        self._labels = np.full(dataset.row_count, _NO_LABEL, np.int32)
        for output_codes in codes[:, labeled_mask]:
            ranks = np.unique(output_codes, return_inverse=True)[1]
            keys = (self._labels[labeled_mask] + 1) * np.int64(ranks.max() + 1) + ranks
            _, first_rows, self._labels[labeled_mask] = np.unique(
                keys, return_index=True, return_inverse=True
            )
        self._codes_by_label = codes[:, labeled_mask][:, first_rows].T.astype(int).tolist()
        self._previous_labels = np.where(
            dataset.run_start_mask, _NO_LABEL, np.roll(self._labels, 1)
        )
        self._usable_mask = dataset.valid_mask & (self._labels >= 0)
        self._timer_signals: dict[str, Signal] = {}
        self._used_names = set(dataset.column_names)
        self._dwell_timer_name = make_unique_name(
            f"steps_since_{self._outputs[0].name}_changed", self._used_names
        )
        # A minimal tree compiles the split kernel before the time budget starts.
        RuleTree(np.array([[0, 1]], np.int32), np.array([0, 1], np.int32), False, lambda: None)

    def fit_constant(self) -> Submachine:
        majority_label = int(np.bincount(self._labels[self._labels >= 0]).argmax())
        structure = _RuleStructure((), is_stateful=False, prefer_pure_splits=False)
        rules: _RulesByState = {_NO_LABEL: (Rule((), majority_label),)}
        return self._build_submachine(structure, rules, is_dwell_expired=False)

    def generate_candidates(self, max_states: float) -> Iterator[CandidateModel]:
        """Yield candidates with at most `max_states` states, simplest feature set first."""
        inputs = tuple(feature for feature in self._features if len(feature.terms) == 1)
        temporal = (
            *self._features,
            *self._build_change_features(inputs),
            *self._build_event_timers(inputs),
        )
        oblique = (
            *inputs,
            *self._fit_one_vs_rest_features(inputs, is_stateful=False),
            *self._fit_one_vs_rest_features(inputs, is_stateful=True),
        )
        pairwise = (*inputs, *self._fit_one_vs_one_features(inputs))
        allows_states = 1 < len(self._codes_by_label) <= min(max_states, _MAX_STATES)

        # Each item is (features, is_stateful).
        feature_sets = [(inputs, False), (self._features, False)]
        if allows_states:
            feature_sets += (inputs, True), (self._features, True)
        feature_sets += (temporal, False), (oblique, False), (pairwise, False)
        if allows_states:
            feature_sets += (oblique, True), ((*temporal, self._build_dwell_timer()), True)
        for features, is_stateful in dict.fromkeys(feature_sets):
            if not features:
                continue
            for prefer_pure_splits in (False, True):
                structure = _RuleStructure(features, is_stateful, prefer_pure_splits)
                yield from self._generate_pruned_candidates(structure)

    def _generate_pruned_candidates(self, structure: _RuleStructure) -> Iterator[CandidateModel]:
        """Yield a candidate for each distinct pruning level of the trees for `structure`."""
        trees = self._grow_trees(structure, self._dataset.training_row_count)
        previous_rules = []
        for split_penalty in _SPLIT_PENALTIES:
            rules = {state: tree.extract_rules(split_penalty) for state, tree in trees.items()}
            if rules in previous_rules:
                continue
            previous_rules.append(rules)
            splits = _list_splits(rules)
            uses_dwell_timer = any(
                structure.features[split.feature_index].name == self._dwell_timer_name
                for split in splits
            )
            for is_dwell_expired in (True, False) if uses_dwell_timer else (True,):
                submachine = self._build_submachine(structure, rules, is_dwell_expired)
                refit = functools.partial(
                    self._refit_rules, structure, split_penalty, is_dwell_expired
                )
                yield CandidateModel(submachine, refit)
            if not splits:
                return

    def _refit_rules(
        self, structure: _RuleStructure, split_penalty: float, is_dwell_expired: bool
    ) -> Submachine:
        trees = self._grow_trees(structure, self._dataset.row_count)
        rules = {state: tree.extract_rules(split_penalty) for state, tree in trees.items()}
        return self._build_submachine(structure, rules, is_dwell_expired)

    def _grow_trees(self, structure: _RuleStructure, row_count: int) -> dict[int, RuleTree]:
        """Return a tree for each state, grown on a sample of the first `row_count` rows."""
        usable_mask = self._usable_mask.copy()
        if structure.is_stateful:
            usable_mask &= self._previous_labels >= 0
        if structure.features[-1].name == self._dwell_timer_name:
            usable_mask &= structure.features[-1].codes > 0
        max_rows = _MAX_TREE_CELLS // len(structure.features)
        rows = self._sample_rows(np.flatnonzero(usable_mask[:row_count]), max_rows)
        if structure.is_stateful:
            states = self._previous_labels[rows]
        else:
            states = np.full(len(rows), _NO_LABEL)
        trees = {}
        for state in np.unique(states).tolist():
            state_rows = rows[states == state]
            codes = np.array([feature.codes[state_rows] for feature in structure.features])
            trees[state] = RuleTree(
                codes, self._labels[state_rows], structure.prefer_pure_splits, self._check_budget
            )
        return trees

    def _sample_rows(self, rows: Ints, max_rows: int) -> Ints:
        """Return at most about `max_rows` of `rows`.

        The sample has evenly spaced rows, and rows next to a label change, which locate thresholds.
        """
        if len(rows) <= max_rows:
            return rows
        change_mask = self._labels != self._previous_labels
        change_rows = rows[(change_mask | np.roll(change_mask, -1))[rows]]
        samples = (subset[:: 2 * len(subset) // max_rows + 1] for subset in (rows, change_rows))
        return np.union1d(*samples)

    def _fit_one_vs_rest_features(
        self, inputs: Sequence[Feature], is_stateful: bool
    ) -> Iterator[Feature]:
        """Return an oblique feature for each frequent label.

        If `is_stateful`, the previous label is a covariate.
        """
        training_rows = np.flatnonzero(self._usable_mask[: self._dataset.training_row_count])
        rows = self._sample_rows(training_rows, _MAX_OBLIQUE_ROWS)
        counts = np.bincount(self._labels[rows])
        label_count = min(len(counts) - 1, _MAX_OBLIQUE_LABELS)
        frequent_labels = np.argsort(-counts, kind="stable")[:label_count, None]
        if is_stateful:
            covariates = (self._previous_labels[rows] == frequent_labels).astype(np.float64)
        else:
            covariates = np.empty((0, len(rows)))
        targets = list((self._labels[rows] == frequent_labels).astype(np.float64))
        continuous = [feature for feature in inputs if not feature.is_indicator]
        return fit_oblique_features(continuous, rows, targets, covariates, self._weight_bits)

    def _fit_one_vs_one_features(self, inputs: Sequence[Feature]) -> Iterator[Feature]:
        """Yield an oblique feature for each pair of frequent labels, with indicator covariates."""
        usable_mask = self._usable_mask[: self._dataset.training_row_count]
        labels = self._labels[: self._dataset.training_row_count]
        label_counts = collections.Counter(labels[usable_mask].tolist())
        frequent_labels = [label for label, _ in label_counts.most_common(_MAX_OBLIQUE_LABELS)]
        continuous = [feature for feature in inputs if not feature.is_indicator]
        indicators = [feature for feature in inputs if feature.is_indicator][:_MAX_COVARIATES]
        if not indicators and len(frequent_labels) <= 2:
            return
        for positive, negative in itertools.combinations(frequent_labels, 2):
            pair_rows = np.flatnonzero(usable_mask & np.isin(labels, (positive, negative)))
            rows = self._sample_rows(pair_rows, _MAX_OBLIQUE_ROWS)
            targets = [(labels[rows] == positive).astype(np.float64)]
            covariates = np.array([feature.codes[rows] for feature in indicators], np.float64)
            for feature in fit_oblique_features(
                continuous, rows, targets, covariates.reshape(-1, len(rows)), self._weight_bits
            ):
                yield dataclasses.replace(feature, name=f"one_vs_one_{positive}_{negative}")

    def _build_change_features(self, inputs: Sequence[Feature]) -> Iterator[Feature]:
        """Yield the first difference of each continuous feature in `inputs`."""
        for feature in inputs:
            if not feature.is_indicator:
                changes = feature.codes - np.roll(feature.codes, 1)
                codes = np.where(self._dataset.run_start_mask, 0, changes).astype(np.int32)
                terms = (*feature.terms, Term(-1, feature.name, last=True))
                yield Feature(f"{feature.name}_change", terms, codes, feature.scale)

    def _build_event_timers(self, inputs: Sequence[Feature]) -> Iterator[Feature]:
        """Yield, for each indicator in `inputs`, the number of steps since it was last 1."""
        for feature in inputs:
            if feature.is_indicator:
                name = make_unique_name(f"steps_since_{feature.name}", self._used_names)
                terms = Term(1, name, last=True), replace(feature.terms[0], weight=-(2**15))
                counter = Element(terms, 1, 0, 0, _TIMER_MAX)
                self._timer_signals[name] = Signal(name, counter, _TIMER_MAX)
                yield _make_timer_feature(name, self._dataset.count_steps_since(feature.codes > 0))

    def _build_dwell_timer(self) -> Feature:
        """Return the steps since the label changed, or 0 where the log does not determine them."""
        dataset = self._dataset
        name = self._dwell_timer_name
        held_labels = self._labels[np.maximum(find_last_events(self._labels >= 0), 0)]
        change_mask = (held_labels != np.roll(held_labels, 1)) & ~dataset.run_start_mask
        step_counts = np.roll(dataset.count_steps_since(change_mask), 1) + 1
        counter = Element((Term(1, name, last=True),), 1, 0, 0, _TIMER_MAX)
        self._timer_signals[name] = Signal(name, counter, 0)
        unknown_mask = dataset.run_start_mask | (step_counts > dataset.row_count)
        return _make_timer_feature(name, np.where(unknown_mask, 0, step_counts))

    def _build_submachine(
        self, structure: _RuleStructure, rules: _RulesByState, is_dwell_expired: bool
    ) -> Submachine:
        """Convert `rules` to a submachine.

        If `is_dwell_expired`, the dwell timer starts at its maximum instead of at 0.
        """
        splits = _list_splits(rules)
        used_features = {structure.features[split.feature_index].name for split in splits}
        signals = tuple(
            replace(signal, reset=_TIMER_MAX) if is_dwell_expired else signal
            for name, signal in self._timer_signals.items()
            if name in used_features
        )
        state_names = (
            self._make_state_names() if structure.is_stateful else {_NO_LABEL: SINGLE_STATE}
        )

        def build_transition(state: int, rule: Rule) -> Link:
            output_codes = zip(self._outputs, self._codes_by_label[rule.label], strict=True)
            assignments = [Assign(output_spec.name, code) for output_spec, code in output_codes]
            if self._dwell_timer_name in used_features and rule.label != state:
                assignments.append(Assign(self._dwell_timer_name, 0))
            conditions = tuple(
                build_condition(structure.features[split.feature_index], split)
                for split in rule.splits
            )
            next_state = state_names.get(rule.label, SINGLE_STATE)
            return Link(when=conditions, do=tuple(assignments), to=next_state)

        states = []
        for state, name in state_names.items():
            # A state without training rows repeats its label.
            state_rules = rules.get(state, [Rule((), max(state, 0))])
            states.append(State(name, tuple(build_transition(state, rule) for rule in state_rules)))
        weight_count = sum(
            max(len(feature.terms) - 2, 0)
            for feature in structure.features
            if feature.name in used_features
        )
        parameter_count = len(splits) + weight_count + len(signals) + len(states) - 1
        return Submachine(self._output_indices, tuple(states), signals, parameter_count)

    def _make_state_names(self) -> dict[int, str]:
        """Return a state name for each label. The most frequent initial label of a run is first."""
        labeled_rows = np.flatnonzero(self._labels >= 0)
        indices = np.searchsorted(labeled_rows, self._dataset.run_starts)
        initial_rows = labeled_rows[np.minimum(indices, len(labeled_rows) - 1)]
        initial_label = int(np.bincount(self._labels[initial_rows]).argmax())
        labels = sorted(range(len(self._codes_by_label)), key=lambda label: label != initial_label)
        used_names: set[str] = set()
        state_names = {}
        for label in labels:
            name = "_".join(map(_format_output_value, self._outputs, self._codes_by_label[label]))
            state_names[label] = make_unique_name(name, used_names)
        return state_names


def group_discrete_outputs(dataset: ImitationDataset) -> list[list[int]]:
    """Return the indices of the discrete outputs, in connected components of coupled outputs."""
    groups: list[list[int]] = []
    for i in np.flatnonzero(dataset.is_discrete).tolist():
        coupled_groups = [
            group
            for group in groups
            if any(_is_coupled(dataset.targets[i], dataset.targets[j]) for j in group)
        ]
        groups = [group for group in groups if group not in coupled_groups]
        groups.append([*itertools.chain.from_iterable(coupled_groups), i])
    return groups


def _is_coupled(first_output: Floats, second_output: Floats) -> bool:
    """Return whether two outputs mostly change together, or have frequent exclusive values."""
    valid_mask = ~np.isnan(first_output + second_output)
    if not valid_mask.any():
        return False
    first_levels = np.unique(first_output[valid_mask], return_inverse=True)[1]
    second_levels = np.unique(second_output[valid_mask], return_inverse=True)[1]
    row_count = len(first_levels)

    first_changes = np.diff(first_levels) != 0
    second_changes = np.diff(second_levels) != 0
    independent_count = first_changes.sum() * second_changes.sum() / row_count
    has_joint_changes = np.sum(first_changes & second_changes) > max(
        _MIN_JOINT_CHANGE_FRACTION * min(first_changes.sum(), second_changes.sum()),
        _MIN_JOINT_CHANGE_LIFT * independent_count,
    )

    observed_pairs = np.zeros((first_levels.max() + 1, second_levels.max() + 1), bool)
    observed_pairs[first_levels, second_levels] = True
    probabilities = np.outer(np.bincount(first_levels), np.bincount(second_levels)) / row_count**2
    has_exclusion = np.any(probabilities[~observed_pairs] > _MIN_EXCLUSION_PROBABILITY)
    return bool(has_joint_changes or has_exclusion)


def _list_splits(rules: _RulesByState) -> list[Split]:
    return [
        split for state_rules in rules.values() for rule in state_rules for split in rule.splits
    ]


def _make_timer_feature(name: str, step_counts: Ints) -> Feature:
    return Feature(name, (Term(1, name),), np.minimum(step_counts, _TIMER_MAX).astype(np.int32))


def _encode_output(output_spec: Output, values: Floats) -> Floats:
    decoder = output_spec.decoder
    if isinstance(decoder, Scaled):
        return np.round(values / decoder.scale) - decoder.zero
    return values - (decoder.start if isinstance(decoder, Integers) else 0)


def _format_output_value(output_spec: Output, code: int) -> str:
    decoder = output_spec.decoder
    if isinstance(decoder, Symbols):
        return decoder.names[code]
    if isinstance(decoder, Integers):
        return f"{output_spec.name}_{code + decoder.start}"
    return f"{output_spec.name}_{(code + decoder.zero) * decoder.scale:.3g}"
