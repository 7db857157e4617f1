"""Test vectors for generated code, with expected values computed by the Python runtime.

A vector is a row of 16-bit words: the control flags (`RESET`, `RESTART`, `REWARD`, `PUNISH`), the
inputs, the outputs, the fault flag, the label index or -1, the state index and, with online
learning, the weights. In float vectors, each input and output is a float32 stored as two words,
the low word first. In a machine with a wide input, each input takes twice as many words: it is an
int32, or in float vectors a float64.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hardwire.export.online_learning import OnlineLearningConfig
from hardwire.export.stimulus import Episode, strip_coders
from hardwire.machine import Cuts, Linear, Machine
from hardwire.machine.base import CODE_LIMIT, WIDE_CODE_LIMIT

type Rows = NDArray[np.int16]

RESET = 1
RESTART = 2
REWARD = 4
PUNISH = 8

_PERTURBATION_PROBABILITY = 0.1
"""The probability that a reading is moved from a bin edge to an adjacent float."""
_PERIOD_OFFSETS = (0, 1, -1, 15, 2**20)
_FIRST_RESTART_STEP = 40
_RESTART_INTERVAL_STEPS = 50


def count_input_words(machine: Machine) -> int:
    """Return the number of words of each input code in the vectors of `machine`."""
    return 2 if machine.has_wide_inputs else 1


def build_code_vectors(
    machine: Machine, episodes: Sequence[Episode], learning: OnlineLearningConfig | None
) -> Rows:
    """Return the vectors of `episodes` for the integer step function."""
    codes = np.concatenate(episodes)
    readings = np.where(codes == machine.missing_code, np.nan, codes)
    control_flags, outputs, status_words = _run_reference(
        strip_coders(machine), episodes, readings, learning
    )
    code_words = _split_words(codes, f"<i{2 * count_input_words(machine)}")
    return np.hstack([control_flags, code_words, outputs, status_words]).astype(np.int16)


def build_float_vectors(machine: Machine, episodes: Sequence[Episode]) -> Rows:
    """Return vectors for the float step function, at or next to each code's lower bin edge."""
    codes = np.concatenate(episodes)
    rng = np.random.default_rng(0)
    wide_mask = np.array([input_spec.is_wide for input_spec in machine.inputs])
    with np.errstate(over="ignore"):
        bin_edges = [
            _compute_lower_edges(input_spec.coder, codes[:, i].astype(int))
            for i, input_spec in enumerate(machine.inputs)
        ]
        edges = np.column_stack(bin_edges).astype(np.float64)
        directions = rng.choice([-np.inf, np.inf], edges.shape)
        perturbed_mask = rng.random(edges.shape) < _PERTURBATION_PROBABILITY

        def perturb_edges(dtype: type[np.floating]) -> NDArray[Any]:
            rounded = edges.astype(dtype)
            return np.where(
                perturbed_mask, np.nextafter(rounded, directions.astype(dtype)), rounded
            )

        readings = np.where(wide_mask, perturb_edges(np.float64), perturb_edges(np.float32))
    saturated_mask = np.abs(codes) == np.where(wide_mask, WIDE_CODE_LIMIT, CODE_LIMIT)
    readings = np.where(saturated_mask, np.copysign(np.inf, codes), readings)
    readings = np.where(codes == machine.missing_code, np.nan, readings)
    control_flags, outputs, status_words = _run_reference(machine, episodes, readings, None)
    reading_words = _split_words(readings, f"<f{4 * count_input_words(machine)}")
    output_words = _split_words(outputs, "<f4")
    return np.hstack([control_flags, reading_words, output_words, status_words]).astype(np.int16)


def _split_words(values: NDArray[Any], dtype: str) -> Rows:
    """Return the rows of `values`, converted to the little-endian `dtype`, as 16-bit words."""
    return np.ascontiguousarray(values, dtype).view("<i2")


def _compute_lower_edges(coder: Any, codes: NDArray[Any]) -> Any:
    """Return the lower edge of the quantization bin of each of `codes`."""
    if isinstance(coder, Linear):
        if coder.modulus:  # Readings from several periods must give the same codes.
            codes = codes + coder.modulus * np.resize(_PERIOD_OFFSETS, len(codes))
        return (codes + coder.zero) * coder.scale
    if isinstance(coder, Cuts):
        low, high = coder.valid_range or (-np.inf, np.inf)
        return np.array([low, *coder.points, high])[codes.clip(0, coder.count)]
    return codes + coder.start


def _run_reference(
    machine: Machine,
    episodes: Sequence[Episode],
    readings: NDArray[Any],
    learning: OnlineLearningConfig | None,
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Run `machine` on `readings`, with a reset at the start of each of `episodes`.

    Return the control flags, the outputs and the words that follow the outputs in each vector.
    """
    control_flags = np.zeros((len(readings), 1), int)
    if learning:
        rng = np.random.default_rng(0)
        control_flags += rng.choice([0, REWARD, PUNISH], control_flags.shape, p=[0.5, 0.25, 0.25])
        control_flags[_FIRST_RESTART_STEP::_RESTART_INTERVAL_STEPS] |= RESTART
    episode_starts = np.cumsum([0, *map(len, episodes[:-1])])
    control_flags[episode_starts] = control_flags[episode_starts] & ~RESTART | RESET
    state_indices = {state.name: i for i, state in enumerate(machine.states)}
    label_indices = {label: i for i, label in enumerate(machine.labels)}
    outputs = np.empty((len(readings), len(machine.outputs)))
    status_words = []
    run: Any = None
    for flags, row, output in zip(control_flags[:, 0].tolist(), readings, outputs, strict=True):
        if flags & RESET:
            run = machine.adapt(*learning) if learning else machine.start()
        if flags & RESTART:
            run.restart()
        run.step_flat(row, output)
        if flags & REWARD:
            run.reward()
        elif flags & PUNISH:
            run.punish()
        weights = run.weights if learning else ()
        label_index = label_indices.get(run.label, -1)
        status_words.append((run.missing, label_index, state_indices[run.state], *weights))
    return control_flags, outputs, np.array(status_words)
