"""A standalone adaptive threshold element: a binary classifier of patterns of +1 and -1."""

import numpy as np
from numpy.typing import ArrayLike

from hardwire._jit import kernel, pointer
from hardwire._typing import Ints, Words
from hardwire.errors import InputError
from hardwire.machine.coders import Integers, Linear
from hardwire.machine.layout import Array
from hardwire.machine.model import (
    Adaptive,
    Assign,
    Element,
    Input,
    Link,
    Machine,
    Output,
    Signal,
    State,
    Term,
)
from hardwire.machine.runtime.adaptive import AdaptiveRun, correct_elements
from hardwire.machine.runtime.bytecode import BANKS

DEFAULT_BOUND = 127
DEFAULT_PROBABILITY = 0.5


def make_adaptive_spec(bound: int | None, probability: float | None) -> Adaptive:
    """Return the `Adaptive` for a weight `bound` and an update `probability`, or their defaults.

    A probability of 1 gives the deterministic rule. Any other is rounded to n/256 for 0 < n < 256.
    """
    probability = DEFAULT_PROBABILITY if probability is None else probability
    if not 0 < probability <= 1:
        raise InputError(f"`probability` must be above 0 and at most 1, not {probability!r}.")
    chance = 256 if probability == 1 else min(max(round(256 * probability), 1), 255)
    return Adaptive(DEFAULT_BOUND if bound is None else bound, chance)


class AdaptiveElement(AdaptiveRun):
    """A perceptron with `size` bounded integer weights, trained by feedback after each step.

    `step(pattern)` returns 1 if the weighted sum is positive, and 0 otherwise. There is no bias
    term. To learn one, append a constant +1 to each pattern.
    """

    def __init__(
        self,
        size: int,
        bound: int = DEFAULT_BOUND,
        probability: float = DEFAULT_PROBABILITY,
        seed: int = 0,
    ) -> None:
        names = [f"x{i}" for i in range(size)]
        terms = tuple(Term(0, name) for name in names)
        element = Element(terms, low=0, high=1, adaptive=make_adaptive_spec(bound, probability))
        assignment = Assign("answer", Element((Term(1, "response"),), low=0, high=1))
        machine = Machine(
            inputs=tuple(Input(name, Linear(0, 0, -1, 1)) for name in names),
            outputs=(Output("answer", Integers(2)),),
            signals=(Signal("response", element),),
            states=(State("run", (Link(do=(assignment,), to="run"),)),),
            observation=Array((size,), "int8"),
        )
        super().__init__(machine, seed)

    def fit(
        self, patterns: ArrayLike, wanted: ArrayLike, presentations: int = 100_000
    ) -> int | None:
        """Apply `teach` to `patterns` cyclically, in compiled code, until none is misclassified.

        `wanted` has one target, +1 or -1, per pattern. Return the number of presentations up to the
        last error, or None if training does not converge within `presentations`.
        """
        try:
            rows = np.asarray(patterns)
            targets = np.asarray(wanted)
        except ValueError:
            raise InputError("fit() needs patterns that all have the same length.") from None
        expected_shape = targets.size, len(self._machine.inputs)
        if rows.shape != expected_shape or not rows.size:
            raise InputError(
                "fit() needs at least one pattern, and one per target: the patterns have shape "
                f"{rows.shape}, and the expected shape is {expected_shape}."
            )
        if not (np.isin(rows, (-1, 0, 1)).all() and np.isin(targets, (-1, 1)).all()):
            raise InputError("Each pattern value must be +1, -1 or 0, and each target +1 or -1.")
        rows = np.ascontiguousarray(rows, np.int32)
        targets = targets.astype(np.int64).reshape(-1)
        self.register, presentation_count = _fit_patterns(
            self.bytecode, self._memory.copy(), rows, targets, presentations, self.register
        )
        return presentation_count if presentation_count >= 0 else None


@kernel
def _fit_patterns(
    bytecode: Words,
    memory: Words,
    patterns: Words,
    targets: Ints,
    max_presentations: int,
    register: int,
) -> tuple[int, int]:
    """Return the new `register` and the number of the last misclassified presentation.

    That number is -1 if training does not converge within `max_presentations`.
    """
    last_error = 0
    for presentation in range(max_presentations):
        row = presentation % len(patterns)
        for i in range(patterns.shape[1]):
            memory[BANKS + i] = patterns[row, i]
        register, error_count = correct_elements(
            pointer(bytecode), pointer(memory), targets[row : row + 1], 0, register
        )
        last_error = presentation + 1 if error_count else last_error
        if presentation + 1 - last_error == len(patterns):
            return register, last_error
    return register, -1
