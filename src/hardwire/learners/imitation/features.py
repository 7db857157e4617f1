"""Features that a controller may have used: each input, and differences of comparable inputs."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hardwire.learners.imitation.dataset import ImitationDataset
from hardwire.machine import Linear, Symbols, Term

_MAX_DIFFERENCES = 15
_MAX_DIFFERENCE_DISTANCE = 8
"""Two inputs are comparable if their normalized distance is below this."""
_MAX_SCALE_RATIO = 64
_DISTANCE_SAMPLE_SIZE = 5000
_MAX_INDICATORS_PER_INPUT = 32
"""Only this many of a discrete input's most frequent values get an indicator."""


@dataclass(frozen=True, eq=False)
class Feature:
    """A sum of `terms`, whose value in each row is in `codes`.

    A code represents the physical value `(code + zero) * scale`.
    """

    name: str
    terms: tuple[Term, ...]
    codes: NDArray[np.int32]
    scale: float = 1.0
    zero: int = 0

    @property
    def is_indicator(self) -> bool:
        """Whether the feature is 1 for one value of a discrete input, and 0 otherwise."""
        return self.terms[0].among is not None


def build_features(dataset: ImitationDataset) -> list[Feature]:
    """Return the continuous inputs, the indicators and the differences, omitting constant ones."""
    continuous = []
    indicators = []
    for input_spec, codes in zip(dataset.inputs, dataset.input_codes, strict=True):
        coder = input_spec.coder
        if isinstance(coder, Linear):
            terms = (Term(1, input_spec.name),)
            continuous.append(Feature(input_spec.name, terms, codes, coder.scale, coder.zero))
            continue
        counts = np.bincount(codes[codes >= 0], minlength=coder.count)
        frequent_codes = np.argsort(-counts, kind="stable")[:_MAX_INDICATORS_PER_INPUT]
        for code in sorted(frequent_codes.tolist(), reverse=True):
            name = f"{input_spec.name}_{coder.names[code] if isinstance(coder, Symbols) else code}"
            terms = (Term(1, input_spec.name, among=(code,)),)
            indicators.append(Feature(name, terms, (codes == code).astype(np.int32)))
    distances = {pair: _compute_distance(*pair) for pair in itertools.combinations(continuous, 2)}
    pairs = [pair for pair, distance in distances.items() if distance < _MAX_DIFFERENCE_DISTANCE]
    pairs.sort(key=distances.__getitem__)
    differences = [_build_difference(*pair) for pair in pairs[:_MAX_DIFFERENCES]]
    return [
        feature for feature in (*continuous, *indicators, *differences) if np.ptp(feature.codes)
    ]


def _compute_distance(first: Feature, second: Feature) -> float:
    """Return the RMS difference of two features, relative to their standard deviations."""
    if not 1 / _MAX_SCALE_RATIO <= first.scale / second.scale <= _MAX_SCALE_RATIO:
        return np.inf
    stride = len(first.codes) // _DISTANCE_SAMPLE_SIZE + 1
    first_values = (first.codes[::stride] + first.zero) * first.scale
    second_values = (second.codes[::stride] + second.zero) * second.scale
    rms_difference = np.sqrt(np.mean((first_values - second_values) ** 2))
    return float(rms_difference / (first_values.std() + second_values.std() + first.scale))


def _build_difference(first: Feature, second: Feature) -> Feature:
    """Return `first` minus `second`, at the finer of their scales."""
    scale = min(first.scale, second.scale)
    first_weight = round(first.scale / scale)
    second_weight = round(second.scale / scale)
    return Feature(
        name=f"{first.name}_over_{second.name}",
        terms=(Term(first_weight, first.name), Term(-second_weight, second.name)),
        codes=first_weight * first.codes - second_weight * second.codes,
        scale=scale,
        zero=first_weight * first.zero - second_weight * second.zero,
    )
