"""A float32 ReLU network with Adam, for kernels that run many small updates in one call.

Activations have one row for each unit and one column for each sample, so every inner loop runs over
a minibatch. The rows of each layer are followed by a row of ones, which makes a bias the last
column of a weight matrix. Products go directly to the BLAS routine sgemm.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import NDArray

from hardwire._jit import call_address, simd_kernel, simd_subroutine
from hardwire._typing import Floats, Ints, Singles

WEIGHTS, AVERAGE, GRADIENT, _FIRST_MOMENT, _SECOND_MOMENT, _BANK_COUNT = range(6)
"""The rows of `Network.parameters`. AVERAGE is an exponential moving average of WEIGHTS."""
_BIAS_STD = 0.1
_FIRST_DECAY = 0.9
_SECOND_DECAY = 0.999
_EPSILON = 1e-8
_MIN_MOMENT = 1e-20
"""Keeps the moments of inactive units out of the subnormal range, where arithmetic is slow."""
_AVERAGING_WARMUP = 9
"""The time constant of an average is at most about the updates so far, divided by this."""
_WORD_BYTES = 4
# Indices into `Network.blas_arguments`. Fortran takes every scalar by address.
_NORMAL, _TRANSPOSE, _ONE, _ZERO, _DIMENSIONS = range(5)


class Network(NamedTuple):
    sizes: Ints
    """The unit count of each layer, from the inputs to the outputs."""
    parameters: Singles
    """Each row has the matrix of every layer, and then any extra parameters."""
    activations: Singles
    """A kernel writes the inputs into the first rows, and finds the outputs in the last rows."""
    deltas: Singles
    """The gradient of the loss in each of `activations`."""
    update_count: Ints
    blas_arguments: NDArray[np.int32]
    sgemm_address: int

    def list_matrices(self, bank: int = WEIGHTS) -> list[Singles]:
        """Return a view of each layer's weights, with one row for each unit and the bias last."""
        shapes = [(rows, columns + 1) for columns, rows in itertools.pairwise(self.sizes)]
        parts = np.split(self.parameters[bank], np.cumsum([np.prod(shape) for shape in shapes]))
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]

    def compute_outputs(self, inputs: Singles, bank: int = WEIGHTS) -> Singles:
        """Return a row of outputs for each row of `inputs`."""
        outputs = np.empty((len(inputs), self.sizes[-1]), np.float32)
        _compute_outputs(self, bank, np.ascontiguousarray(inputs), outputs)
        return outputs

    def fit_outputs(
        self, inputs: Singles, lower: Singles, upper: Singles, batches: Ints, rates: Floats
    ) -> None:
        """Minimize the squared distance of the outputs from the intervals `lower` to `upper`.

        Each row of `batches` has the row indices of one update, whose learning rate is in `rates`.
        """
        self.parameters[GRADIENT] = 0.0  # That of an extra parameter is not computed.
        inputs, lower, upper = map(np.ascontiguousarray, (inputs, lower, upper))
        _fit_outputs(self, inputs, lower, upper, batches, rates)


def create_network(
    sizes: Sequence[int],
    batch_size: int,
    rng: np.random.Generator,
    output_gain: float,
    extra_count: int = 0,
) -> Network:
    """Return a network with LeCun's initialization. `output_gain` scales the last layer."""
    weight_count = sum((columns + 1) * rows for columns, rows in itertools.pairwise(sizes))
    activations = np.ones((sum(sizes) + len(sizes) - 1, batch_size), np.float32)
    blas_arguments = np.zeros(_DIMENSIONS + 6, np.int32)
    blas_arguments.view(np.uint8)[[_WORD_BYTES * _NORMAL, _WORD_BYTES * _TRANSPOSE]] = list(b"NT")
    blas_arguments.view(np.float32)[_ONE] = 1.0
    network = Network(
        sizes=np.array(sizes, np.int64),
        parameters=np.zeros((_BANK_COUNT, weight_count + extra_count), np.float32),
        activations=activations,
        deltas=np.zeros_like(activations),
        update_count=np.zeros(1, np.int64),
        blas_arguments=blas_arguments,
        sgemm_address=_get_sgemm_address(),
    )
    *hidden_matrices, output_matrix = matrices = network.list_matrices()
    for matrix in matrices:
        weights = matrix[:, :-1]
        weights[:] = rng.normal(size=weights.shape) / np.sqrt(weights.shape[1])
    for matrix in hidden_matrices:
        matrix[:, -1] = _BIAS_STD * rng.normal(size=len(matrix))
    output_matrix *= output_gain
    network.parameters[AVERAGE] = network.parameters[WEIGHTS]
    return network


@functools.cache
def _get_sgemm_address() -> int:
    return int(get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))


@simd_subroutine
def _multiply_matrices(
    network: Network,
    shape: tuple[int, int, int],
    left: tuple[int, int, int],
    right: tuple[int, int, int],
    product: int,
) -> None:
    """Write a row-major product at the address `product`.

    `shape` has its rows, its columns and the inner dimension. Each factor is an address, a row
    length, and _NORMAL or _TRANSPOSE. Column-major BLAS sees the transposes, in reverse order.
    """
    arguments = network.blas_arguments
    for i, value in enumerate((shape[1], shape[0], shape[2], right[1], left[1])):
        arguments[_DIMENSIONS + i] = value
    base = np.int64(arguments.ctypes.data)
    size = _WORD_BYTES
    columns = base + size * _DIMENSIONS
    call_address(
        network.sgemm_address,
        (
            base + size * right[2], base + size * left[2],
            columns, columns + size, columns + 2 * size,
            base + size * _ONE, right[0], columns + 3 * size, left[0], columns + 4 * size,
            base + size * _ZERO, product, columns,
        ),
    )  # fmt: skip


@simd_subroutine
def _get_address(array: Singles, row: int, column: int) -> int:
    return int(np.int64(array.ctypes.data) + _WORD_BYTES * (row * array.shape[1] + column))


@simd_subroutine
def load_inputs(network: Network, rows: Singles, indices: Ints, start: int, count: int) -> None:
    """Set the first `count` inputs of each sample from `rows[index, start:]`."""
    for j in range(len(indices)):
        row = rows[indices[j], start:]
        for i in range(count):
            network.activations[i, j] = row[i]


@simd_subroutine
def propagate_forward(network: Network, bank: int) -> None:
    """Compute the activations from the inputs, with the weights in `bank`."""
    sizes = network.sizes
    activations = network.activations
    batch_size = activations.shape[1]
    offset = 0
    row = 0
    for layer in range(1, len(sizes)):
        unit_count = sizes[layer]
        column_count = sizes[layer - 1] + 1
        weights = _get_address(network.parameters, bank, offset)
        _multiply_matrices(
            network,
            (unit_count, batch_size, column_count),
            (weights, column_count, _NORMAL),
            (_get_address(activations, row, 0), batch_size, _NORMAL),
            _get_address(activations, row + column_count, 0),
        )
        offset += unit_count * column_count
        row += column_count
        if layer < len(sizes) - 1:
            values = activations[row : row + unit_count].reshape(-1)
            for i in range(len(values)):
                values[i] = max(values[i], np.float32(0))


@simd_subroutine
def propagate_backward(network: Network, is_for_inputs: bool) -> None:
    """From the outputs' deltas, compute the inputs' deltas or else the weights' GRADIENT."""
    sizes = network.sizes
    activations = network.activations
    batch_size = activations.shape[1]
    offset = 0
    for layer in range(1, len(sizes)):
        offset += sizes[layer] * (sizes[layer - 1] + 1)
    row = len(activations) - sizes[-1]
    for layer in range(len(sizes) - 1, 0, -1):
        unit_count = sizes[layer]
        column_count = sizes[layer - 1] + 1
        deltas = _get_address(network.deltas, row, 0), batch_size, _NORMAL
        offset -= unit_count * column_count
        row -= column_count
        if not is_for_inputs:
            _multiply_matrices(
                network,
                (unit_count, column_count, batch_size),
                deltas,
                (_get_address(activations, row, 0), batch_size, _TRANSPOSE),
                _get_address(network.parameters, GRADIENT, offset),
            )
        if is_for_inputs or layer > 1:
            weights = _get_address(network.parameters, WEIGHTS, offset)
            _multiply_matrices(
                network,
                (column_count - 1, batch_size, unit_count),
                (weights, column_count, _TRANSPOSE),
                deltas,
                _get_address(network.deltas, row, 0),
            )
        if layer > 1:
            values = activations[row : row + column_count - 1].reshape(-1)
            gradients = network.deltas[row : row + column_count - 1].reshape(-1)
            for i in range(len(values)):
                gradients[i] = gradients[i] if values[i] > 0 else np.float32(0)


@simd_subroutine
def apply_gradient(network: Network, learning_rate: float, averaging_rate: float) -> None:
    """Take a step of Adam (Kingma and Ba, 2015), and move AVERAGE toward the new weights."""
    network.update_count[0] += 1
    count = float(network.update_count[0])
    correction = np.sqrt(1 - _SECOND_DECAY**count) / (1 - _FIRST_DECAY**count)
    step_size = np.float32(learning_rate * correction)
    rate = np.float32(max(averaging_rate, _AVERAGING_WARMUP / (_AVERAGING_WARMUP + count)))
    parameters: Any = network.parameters
    weights, average, gradient = parameters[WEIGHTS], parameters[AVERAGE], parameters[GRADIENT]
    first, second = parameters[_FIRST_MOMENT], parameters[_SECOND_MOMENT]
    for i in range(len(weights)):
        first[i] += np.float32(1 - _FIRST_DECAY) * (gradient[i] - first[i])
        first[i] += np.float32(_MIN_MOMENT)
        second[i] += np.float32(1 - _SECOND_DECAY) * (gradient[i] * gradient[i] - second[i])
        second[i] += np.float32(_MIN_MOMENT)
    for i in range(len(weights)):
        weights[i] -= step_size * first[i] / (np.sqrt(second[i]) + np.float32(_EPSILON))
        average[i] += rate * (weights[i] - average[i])


@simd_kernel
def _compute_outputs(network: Network, bank: int, inputs: Singles, outputs: Singles) -> None:
    activations = network.activations
    batch_size = activations.shape[1]
    first_output = len(activations) - outputs.shape[1]
    for start in range(0, len(inputs), batch_size):
        sample_count = min(batch_size, len(inputs) - start)
        for j in range(sample_count):
            for i in range(inputs.shape[1]):
                activations[i, j] = inputs[start + j, i]
        propagate_forward(network, bank)
        for j in range(sample_count):
            for i in range(outputs.shape[1]):
                outputs[start + j, i] = activations[first_output + i, j]


@simd_kernel
def _fit_outputs(
    network: Network, inputs: Singles, lower: Singles, upper: Singles, batches: Ints, rates: Floats
) -> None:
    first_output = len(network.activations) - lower.shape[1]
    for update in range(len(batches)):
        indices = batches[update]
        load_inputs(network, inputs, indices, 0, inputs.shape[1])
        propagate_forward(network, WEIGHTS)
        for j in range(len(indices)):
            for i in range(lower.shape[1]):
                output = network.activations[first_output + i, j]
                nearest = min(max(output, lower[indices[j], i]), upper[indices[j], i])
                network.deltas[first_output + i, j] = output - nearest
        propagate_backward(network, is_for_inputs=False)
        apply_gradient(network, rates[update], 1.0)
