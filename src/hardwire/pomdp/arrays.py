"""A POMDP as flat arrays that kernels accept."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hardwire._typing import Floats, Ints
from hardwire.pomdp.model import Pomdp, split_by_action


class PomdpArrays(NamedTuple):
    """The transition and emission matrices in compressed sparse row (CSR) form.

    Row `action * state_count + state` of the transition matrix has the next states. Row
    `emission_blocks[action] * state_count + next_state` of the emission matrix has pairs. A pair is
    a state with an observation that is possible in it: pair `i` is `pair_states[i]` with
    `pair_observations[i]`. Actions with equal emission probabilities share a block of rows.
    """

    transition_starts: Ints
    next_states: Ints
    transition_probabilities: Floats
    emission_blocks: Ints
    emission_starts: Ints
    emission_pairs: Ints
    emission_probabilities: Floats
    pair_states: Ints
    pair_observations: Ints
    rewards: Floats
    """Shape (actions, states)."""
    initial_belief: Floats
    discount: float
    observation_count: int


def flatten_pomdp(model: Pomdp, discount: float, horizon: int | None = None) -> PomdpArrays:
    """Return the arrays of `model`.

    With a `horizon`, the hidden state is augmented with the time step, and the states of the last
    step have no transitions.
    """
    step_count = horizon or 1
    time_shift = sparse.eye_array(step_count, k=1 if horizon else 0)
    transition_blocks = split_by_action(model.transitions, len(model.start))
    transitions = sparse.vstack(
        [sparse.kron(time_shift, block, "csr") for block in transition_blocks], "csr"
    )
    state_count = transitions.shape[1]

    unique_blocks: dict[bytes, tuple[int, Any]] = {}
    emission_blocks = []
    for block in split_by_action(model.emissions, len(model.start)):
        key = b"".join(array.tobytes() for array in (block.indptr, block.indices, block.data))
        block_index, _ = unique_blocks.setdefault(key, (len(unique_blocks), block))
        emission_blocks.append(block_index)
    time_repeat = sparse.coo_array(np.ones((step_count, 1)))
    emissions = sparse.vstack(
        [sparse.kron(time_repeat, block, "csr") for _, block in unique_blocks.values()], "csr"
    )

    observation_count = len(model.observations)
    entry_states = np.repeat(np.arange(emissions.shape[0]) % state_count, np.diff(emissions.indptr))
    pair_keys, emission_pairs = np.unique(
        entry_states * observation_count + emissions.indices, return_inverse=True
    )
    return PomdpArrays(
        transition_starts=transitions.indptr.astype(np.int64),
        next_states=transitions.indices.astype(np.int64),
        transition_probabilities=transitions.data,
        emission_blocks=np.array(emission_blocks),
        emission_starts=emissions.indptr.astype(np.int64),
        emission_pairs=emission_pairs,
        emission_probabilities=emissions.data,
        pair_states=pair_keys // observation_count,
        pair_observations=pair_keys % observation_count,
        rewards=np.tile(model.rewards, step_count),
        initial_belief=np.pad(model.start, (0, state_count - len(model.start))),
        discount=float(discount),
        observation_count=observation_count,
    )
