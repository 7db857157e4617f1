"""Candidate models for a continuous output: control laws, and a switch between two static laws."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from hardwire._typing import Ints
from hardwire.learners.imitation.composition import SINGLE_STATE, CandidateModel, Submachine
from hardwire.learners.imitation.control_law import (
    BACK_CALCULATION,
    DIFFERENCE,
    FILTERED_DERIVATIVE,
    FIRST_TERM,
    INTEGRAL,
    INTEGRATOR_BIAS,
    LEAK_RATE,
    LINEAR,
    LOWER_HINGE,
    NO_INTEGRATOR,
    OFFSET,
    RUN_START,
    STALLED,
    TRACKING_GAIN,
    UNSCORED,
    UPPER_HINGE,
    BasisTerm,
    ControlLaw,
    RegressionData,
    get_shape_index,
    get_weight_index,
)
from hardwire.learners.imitation.dataset import ImitationDataset
from hardwire.learners.imitation.features import Feature
from hardwire.learners.imitation.mode_switch import ModeCondition, find_mode_condition
from hardwire.learners.imitation.stepwise import StepwiseSelector
from hardwire.learners.imitation.synthesis import LawSynthesizer, NormalizedFeature
from hardwire.machine import Link, Scaled, State
from hardwire.machine.quantization import round_to_significant_bits

_WINDOW_COUNT = 6
_WINDOW_LENGTH = 1500
"""In a long log, terms are selected on `_WINDOW_COUNT` windows of this many rows."""
_WARM_UP_STEPS = 100
"""Rows at the start of a window that are not scored, while filters and integrators settle."""
_MAX_CONTIGUOUS_ROWS = 30_000
"""Maximum number of rows on which the parameters of a law with an integrator are tuned."""
_OBSERVER_GAIN = 0.1
_INITIAL_TRACKING_GAIN = 0.3
_MAX_PI_FEATURES = 10
_MODE_SWITCH_LOSS_RATIO = 4
"""A mode switch is fitted if its laws, without hinges, are within this factor of the best loss."""
_STATIC_KINDS = LINEAR, UPPER_HINGE, LOWER_HINGE
_DYNAMIC_KINDS = LINEAR, DIFFERENCE, FILTERED_DERIVATIVE


class ContinuousOutputFitter:
    """Generates candidate models for the dataset's output at `output_index`."""

    def __init__(
        self,
        dataset: ImitationDataset,
        output_index: int,
        features: Sequence[Feature],
        weight_bits: int,
        check_budget: Callable[[], None],
    ) -> None:
        self._dataset = dataset
        self._output_index = output_index
        self._weight_bits = weight_bits
        self._check_budget = check_budget
        decoder = dataset.outputs[output_index].decoder
        assert isinstance(decoder, Scaled)
        codes = dataset.targets[output_index] / decoder.scale - decoder.zero
        self._output_limits = round(np.nanmin(codes)), round(np.nanmax(codes))
        self._output_unit = _round_to_power_of_two(self._output_limits[1] - self._output_limits[0])
        self._targets = np.where(dataset.valid_mask, codes / self._output_unit, np.nan)
        self._steps_since_run_start = dataset.count_steps_since(dataset.run_start_mask)
        self._features = list(map(_normalize_feature, features))
        parameters = np.zeros(FIRST_TERM)
        parameters[OFFSET] = np.nanmean(self._targets)
        parameters[TRACKING_GAIN] = _INITIAL_TRACKING_GAIN
        self._constant_law = ControlLaw(NO_INTEGRATOR, (), parameters)

    def fit_constant(self) -> Submachine:
        return self._create_synthesizer().build_submachine(self._constant_law, np.zeros(1))

    def generate_candidates(self, max_states: float) -> Iterator[CandidateModel]:
        """Yield candidates, simplest first. All have one state, so `max_states` is unused."""
        if not self._features:
            return
        row_count = self._dataset.training_row_count
        windowed_data = self._build_data(self._select_windows(row_count))
        contiguous_data = self._build_contiguous_data(row_count)
        selector = self._create_selector(windowed_data)
        pi_selector = self._create_selector(replace(windowed_data, observer_gain=_OBSERVER_GAIN))
        constant_laws = [self._constant_law]
        pi_kinds = (*_DYNAMIC_KINDS, INTEGRAL)
        families = (
            (selector, constant_laws, (LINEAR,)),
            (selector, constant_laws, _STATIC_KINDS),
            *((pi_selector, pi_laws, pi_kinds) for pi_laws in self._create_pi_laws() if pi_laws),
            (selector, constant_laws, _DYNAMIC_KINDS),
            (selector, constant_laws, (*_STATIC_KINDS, DIFFERENCE, FILTERED_DERIVATIVE)),
        )
        fitted_structures = set()
        min_loss = math.inf
        for family_selector, initial_laws, kinds in families:
            selected_law = family_selector.select_law(initial_laws, kinds)
            for law in family_selector.iterate_pruned_laws(selected_law):
                structure = (law.anti_windup, law.optional_parameters, *sorted(law.terms))
                if structure in fitted_structures:
                    continue
                fitted_structures.add(structure)
                data = contiguous_data if law.has_integrator else windowed_data
                fitted_law, loss = law.fit_parameters(data)
                min_loss = min(min_loss, loss)
                refit = functools.partial(self._refit_law, fitted_law)
                yield CandidateModel(self._quantize_law(fitted_law, data), refit)

        mode_condition = find_mode_condition(
            [normalized.feature for normalized in self._features],
            windowed_data,
            self._select_windows(row_count),
            max_loss=_MODE_SWITCH_LOSS_RATIO * min_loss,
        )
        if mode_condition:
            mode_laws = [
                self._create_selector(data).select_law(constant_laws, _STATIC_KINDS)
                for data in self._split_by_mode(mode_condition, row_count)
            ]
            fit_modes = functools.partial(self._fit_modes, mode_condition, mode_laws)
            refit = functools.partial(fit_modes, self._dataset.row_count)
            yield CandidateModel(fit_modes(row_count), refit)

    def _split_by_mode(self, condition: ModeCondition, row_count: int) -> list[RegressionData]:
        """Return the data with targets only where `condition` is true, then where it is false."""
        rows = self._select_windows(row_count)
        data = self._build_data(rows)
        mode_mask = condition.evaluate_rows(rows)
        return [
            replace(data, targets=np.where(mask, data.targets, np.nan))
            for mask in (mode_mask, ~mode_mask)
        ]

    def _fit_modes(
        self, condition: ModeCondition, mode_laws: Sequence[ControlLaw], row_count: int
    ) -> Submachine:
        """Return a submachine that applies `mode_laws[0]` if `condition`, else `mode_laws[1]`."""
        # The synthesizer accumulates signals, so the default mode has the signals of both.
        synthesizer = self._create_synthesizer()
        conditional_mode, default_mode = (
            self._quantize_law(law.fit_parameters(data)[0], data, synthesizer)
            for law, data in zip(mode_laws, self._split_by_mode(condition, row_count), strict=True)
        )
        assignments = conditional_mode.transitions[0].do
        transition = Link(when=condition.build_conditions(), do=assignments, to=SINGLE_STATE)
        law_parameter_count = conditional_mode.parameter_count + default_mode.parameter_count
        return replace(
            default_mode,
            states=(State(SINGLE_STATE, (transition, *default_mode.transitions)),),
            parameter_count=law_parameter_count + len(condition.splits),
        )

    def _create_selector(self, data: RegressionData) -> StepwiseSelector:
        is_indicator = [normalized.feature.is_indicator for normalized in self._features]
        return StepwiseSelector(data, is_indicator, loss_floor=0.25 / self._output_unit**2)

    def _create_pi_laws(self) -> tuple[list[ControlLaw], list[ControlLaw]]:
        """Return two groups of initial laws: a PI on each difference, and one PI on the inputs.

        The second covers a tracking error that mixes units, or whose set point was not logged.
        """
        differences = [i for i, item in enumerate(self._features) if len(item.feature.terms) > 1]
        inputs = [i for i in range(len(self._features)) if i not in differences]

        def create_pi_law(feature_indices: Sequence[int], *optional_parameters: int) -> ControlLaw:
            law = replace(
                self._constant_law,
                anti_windup=BACK_CALCULATION,
                optional_parameters=frozenset(optional_parameters),
            )
            for i in feature_indices:
                law = law.add_term(BasisTerm(LINEAR, i)).add_term(BasisTerm(INTEGRAL, i))
            return law

        return (
            [create_pi_law([i]) for i in differences],
            [create_pi_law(inputs[:_MAX_PI_FEATURES], INTEGRATOR_BIAS)],
        )

    def _refit_law(self, law: ControlLaw) -> Submachine:
        row_count = self._dataset.row_count
        if law.has_integrator:
            data = self._build_contiguous_data(row_count)
        else:
            data = self._build_data(self._select_windows(row_count))
        return self._quantize_law(law.fit_parameters(data)[0], data)

    def _quantize_law(
        self, law: ControlLaw, data: RegressionData, synthesizer: LawSynthesizer | None = None
    ) -> Submachine:
        """Round the gains of `law` one at a time, refitting the other parameters after each."""
        gain_indices = [i for i in law.free_indices if i in (LEAK_RATE, TRACKING_GAIN)]
        for i, term in enumerate(law.terms):
            gain_indices.append(get_weight_index(i))
            if term.kind == FILTERED_DERIVATIVE:
                gain_indices.append(get_shape_index(i))
        for rounded_count, index in enumerate(gain_indices, 1):
            gain = round_to_significant_bits(law.parameters[index], self._weight_bits)
            law, _ = law.replace_parameter(index, gain).fit_parameters(
                data, max_iterations=2, fixed_indices=gain_indices[:rounded_count]
            )
        if data.observer_gain:
            # The observer hides the integrator's initial value, so that is fitted without it.
            data = replace(data, observer_gain=0.0, flags=data.flags & (RUN_START | STALLED))
            law = law.replace_parameter(OFFSET, self._constant_law.parameters[OFFSET])
            fixed_indices = [i for i in law.free_indices if i != OFFSET]
            law, _ = law.fit_parameters(data, fixed_indices=fixed_indices)
        _, peaks = law.simulate_response(data)
        return (synthesizer or self._create_synthesizer()).build_submachine(law, peaks)

    def _create_synthesizer(self) -> LawSynthesizer:
        return LawSynthesizer(
            self._dataset,
            self._output_index,
            self._features,
            self._output_unit,
            self._output_limits,
        )

    def _build_contiguous_data(self, row_count: int) -> RegressionData:
        """Return the leading rows, of the first `row_count`, on which an integrator is tuned.

        The observer is enabled only for several runs, whose initial integrals are not logged.
        """
        data = self._build_data(np.arange(min(row_count, _MAX_CONTIGUOUS_ROWS)))
        has_several_runs = np.count_nonzero(data.flags & RUN_START) > 1
        return replace(data, observer_gain=_OBSERVER_GAIN if has_several_runs else 0.0)

    def _select_windows(self, row_count: int) -> Ints:
        """Return the row indices of evenly spaced windows within the first `row_count` rows."""
        if row_count <= _WINDOW_COUNT * _WINDOW_LENGTH:
            return np.arange(row_count)
        starts = np.linspace(0, row_count - _WINDOW_LENGTH, _WINDOW_COUNT).astype(np.int64)
        return np.add.outer(starts, np.arange(_WINDOW_LENGTH)).ravel()

    def _build_data(self, rows: Ints) -> RegressionData:
        dataset = self._dataset
        flags = RUN_START * dataset.run_start_mask[rows] + STALLED * dataset.stall_mask[rows]
        flags = flags.astype(np.uint8)
        for window_start in np.flatnonzero(np.diff(rows) != 1) + 1:
            flags[window_start] |= RUN_START
            flags[window_start : window_start + _WARM_UP_STEPS] |= UNSCORED
        if len(dataset.run_starts) > 1:
            mean_run_length = dataset.row_count / len(dataset.run_starts)
            warm_up_steps = min(_WARM_UP_STEPS, mean_run_length / 5)
            flags[self._steps_since_run_start[rows] < warm_up_steps] |= UNSCORED

        # An integrator accumulates the quantization error of its inputs. The residuals are added
        # back, so that the parameters are not fitted to that error.
        input_residuals = dataset.compute_quantization_residuals(rows)
        values = np.empty((len(self._features), len(rows)))
        for feature_values, (feature, center, unit) in zip(values, self._features, strict=True):
            residuals = sum(
                term.weight * input_residuals.get(term.of, np.zeros(1)) for term in feature.terms
            )
            mean_residual = np.mean(residuals) if len(feature.terms) == 1 else 0.0
            feature_values[:] = (feature.codes[rows] + residuals - mean_residual - center) / unit
        low, high = (limit / self._output_unit for limit in self._output_limits)
        return RegressionData(
            values, self._targets[rows], flags, low, high, 0.0, self._check_budget
        )


def _normalize_feature(feature: Feature) -> NormalizedFeature:
    """Center `feature` on its mean or, for a difference, on zero, where an integrator must rest."""
    center = -feature.zero if len(feature.terms) > 1 else round(float(feature.codes.mean()))
    return NormalizedFeature(feature, center, _round_to_power_of_two(float(feature.codes.std())))


def _round_to_power_of_two(value: float) -> float:
    return 2.0 ** round(math.log2(max(value, 1)))
