"""Point-based value iteration (PBVI), with backups along simulated trials in reverse order.

The first `vector_count` columns of `vectors` are alpha vectors: each is the value, by state, of a
plan whose first action is in `vector_actions`. A belief's value is its maximum inner product with
them. Work is an estimated operation count.
"""

from typing import Any

import numpy as np

from hardwire._jit import add_scaled, kernel, pointer, subroutine
from hardwire._typing import Floats, Ints
from hardwire.pomdp.arrays import PomdpArrays

_MIN_STATE_PROBABILITY = 1e-6
"""A next state with at most this probability is ignored when successor vectors are chosen."""
_RANDOM_TRIAL_PROBABILITY = 0.1
_MDP_TRIAL_PROBABILITY = 0.2
_MAX_EXPLORATION_PROBABILITY = 0.5
_BACKUP_OVERHEAD = 1000


@subroutine
def _predict_belief(model: PomdpArrays, belief: Floats, action: int, prediction: Floats) -> float:
    """Write the next-state distribution to `prediction`, and return the expected reward."""
    state_count = len(belief)
    reward = 0.0
    prediction.fill(0)
    for state in range(state_count):
        if belief[state] > 0:
            reward += belief[state] * model.rewards[action, state]
            row = action * state_count + state
            for i in range(model.transition_starts[row], model.transition_starts[row + 1]):
                prediction[model.next_states[i]] += (
                    belief[state] * model.transition_probabilities[i]
                )
    return reward


@kernel
def evaluate_action(
    model: PomdpArrays,
    belief: Floats,
    action: int,
    vectors: Floats,
    vector_count: int,
    successors: Ints,
) -> Any:
    """Return the one-step lookahead value of `action` at `belief`, and the work done.

    The index of the best vector for each possible observation is written to `successors`.
    """
    state_count = len(belief)
    prediction = np.empty(state_count)
    value = _predict_belief(model, belief, action, prediction)
    score_buffer = np.empty((model.observation_count, vector_count))
    scores = pointer(score_buffer)
    vector_data = pointer(vectors)
    is_possible = np.zeros(model.observation_count, np.bool_)
    work = state_count
    for state in range(state_count):
        if prediction[state] > _MIN_STATE_PROBABILITY:
            row = model.emission_blocks[action] * state_count + state
            state_offset = state * vectors.shape[1]
            for i in range(model.emission_starts[row], model.emission_starts[row + 1]):
                observation = model.pair_observations[model.emission_pairs[i]]
                weight = prediction[state] * model.emission_probabilities[i]
                offset = observation * vector_count
                if not is_possible[observation]:
                    is_possible[observation] = True
                    for k in range(vector_count):
                        scores[offset + k] = 0
                add_scaled(scores, offset, weight, vector_data, state_offset, vector_count)
                work += vector_count
    for observation in range(model.observation_count):
        if is_possible[observation]:
            best_vector = 0
            best_score = -np.inf
            for k in range(vector_count):
                if scores[observation * vector_count + k] > best_score:
                    best_vector = k
                    best_score = scores[observation * vector_count + k]
            successors[observation] = best_vector
            value += model.discount * best_score
            work += 4 * vector_count
    return value, work


@subroutine
def _find_best_vector(belief: Floats, vectors: Floats, vector_count: int) -> Any:
    """Return the index of the best vector at `belief`, and its value there."""
    scores = np.zeros(vector_count)
    for state in range(len(belief)):
        if belief[state] > 0:
            offset = state * vectors.shape[1]
            add_scaled(pointer(scores), 0, belief[state], pointer(vectors), offset, vector_count)
    best_vector = 0
    for k in range(vector_count):
        best_vector = k if scores[k] > scores[best_vector] else best_vector
    return best_vector, scores[best_vector]


@subroutine
def _sample_index(probabilities: Floats, start: Any, stop: int) -> int:
    """Return a random index in `start:stop`, or -1 with the remaining probability mass."""
    remainder = np.random.random() * (1 - 1e-12)
    for i in range(start, stop):
        remainder -= probabilities[i]
        if remainder < 0:
            return i
    return -1


@subroutine
def _simulate_trial(
    model: PomdpArrays,
    vectors: Floats,
    vector_actions: Ints,
    vector_count: int,
    mdp_values: Floats,
    beliefs: Floats,
    exploration_probability: float,
) -> int:
    """Simulate an epsilon-greedy episode, write its beliefs to `beliefs`, and return their count.

    The policy is greedy in `mdp_values` at the true state, or in `vectors` if that array is empty.
    """
    state_count = len(model.initial_belief)
    action_count = len(model.rewards)
    state = _sample_index(model.initial_belief, np.int64(0), state_count)
    action = 0
    for s in range(state_count):
        beliefs[0, s] = model.initial_belief[s]
    for t in range(1, len(beliefs)):
        if np.random.random() < exploration_probability:
            action = int(np.random.random() * action_count)
        elif len(mdp_values):
            for a in range(action_count):
                action = a if mdp_values[state, a] > mdp_values[state, action] else action
        else:
            action = vector_actions[_find_best_vector(beliefs[t - 1], vectors, vector_count)[0]]
        row = action * state_count + state
        transition = _sample_index(
            model.transition_probabilities,
            model.transition_starts[row],
            model.transition_starts[row + 1],
        )
        if transition < 0:
            return t
        state = model.next_states[transition]
        first_row = model.emission_blocks[action] * state_count
        emission = _sample_index(
            model.emission_probabilities,
            model.emission_starts[first_row + state],
            model.emission_starts[first_row + state + 1],
        )
        observation = model.pair_observations[model.emission_pairs[emission]]

        # The belief is updated by Bayes' rule.
        belief = beliefs[t]
        _predict_belief(model, beliefs[t - 1], action, belief)
        total = 0.0
        for s in range(state_count):
            likelihood = 0.0
            if belief[s] > 0:
                row = first_row + s
                for i in range(model.emission_starts[row], model.emission_starts[row + 1]):
                    is_match = model.pair_observations[model.emission_pairs[i]] == observation
                    likelihood += model.emission_probabilities[i] * is_match
            belief[s] *= likelihood
            total += belief[s]
        if not total > 0:
            return t
        for s in range(state_count):
            belief[s] = belief[s] / total if belief[s] > 1e-12 * total else 0.0
    return len(beliefs)


@kernel
def improve_vectors(
    model: PomdpArrays,
    vectors: Floats,
    vector_actions: Ints,
    last_used: Ints,
    vector_count: int,
    mdp_values: Floats,
    depth: int,
    min_improvement: float,
    work_budget: float,
    seed: int,
) -> Any:
    """Back up the beliefs of trials of up to `depth` steps, until the work reaches `work_budget`.

    A new vector is stored if it raises its belief's value by more than `min_improvement`.
    `last_used` has the backup at which each vector was last used, or 0 if the vector is dominated.
    Return the new vector count and the work done.
    """
    np.random.seed(seed)
    state_count = len(model.initial_belief)
    action_count = len(model.rewards)
    beliefs = np.empty((depth, state_count))
    successors = np.empty((action_count, model.observation_count), np.int64)
    next_values = np.empty(state_count)
    new_vector = np.empty(state_count)
    is_dominated = np.empty(len(last_used), np.int64)
    backup_index = last_used.max()
    work = 0
    while work < work_budget:
        trial_kind = np.random.random()
        if trial_kind < _RANDOM_TRIAL_PROBABILITY:
            exploration_probability = 1.0
        else:
            exploration_probability = _MAX_EXPLORATION_PROBABILITY * np.random.random() ** 3
        mdp_row_count = state_count if trial_kind > 1 - _MDP_TRIAL_PROBABILITY else 0
        belief_count = _simulate_trial(
            model,
            vectors,
            vector_actions,
            vector_count,
            mdp_values[:mdp_row_count],
            beliefs,
            exploration_probability,
        )
        for t in range(belief_count - 1, -1, -1):
            backup_index += 1
            current_vector, current_value = _find_best_vector(beliefs[t], vectors, vector_count)
            best_action = -1
            best_value = current_value + min_improvement
            successors.fill(current_vector)
            for action in range(action_count):
                value, action_work = evaluate_action(
                    model, beliefs[t], action, vectors, vector_count, successors[action]
                )
                work += action_work + _BACKUP_OVERHEAD
                if value > best_value:
                    best_action = action
                    best_value = value
            if best_action < 0:
                last_used[current_vector] = backup_index
                continue

            for s in range(state_count):
                row = model.emission_blocks[best_action] * state_count + s
                next_values[s] = 0.0
                for i in range(model.emission_starts[row], model.emission_starts[row + 1]):
                    observation = model.pair_observations[model.emission_pairs[i]]
                    successor = successors[best_action, observation]
                    next_values[s] += model.emission_probabilities[i] * vectors[s, successor]
            is_dominated.fill(1)
            for s in range(state_count):
                row = best_action * state_count + s
                new_vector[s] = model.rewards[best_action, s]
                for i in range(model.transition_starts[row], model.transition_starts[row + 1]):
                    weight = model.discount * model.transition_probabilities[i]
                    new_vector[s] += weight * next_values[model.next_states[i]]
                for k in range(vector_count):
                    is_dominated[k] &= vectors[s, k] <= new_vector[s] + min_improvement
            for k in successors[best_action]:
                last_used[k] = backup_index

            # The new vector replaces a dominated one. Failing that, it takes a free slot or
            # replaces the least recently used vector.
            slot = 0
            for k in range(vector_count):
                last_used[k] *= 1 - is_dominated[k]
                slot = k if last_used[k] < last_used[slot] else slot
            if last_used[slot] and vector_count < len(last_used):
                slot = vector_count
                vector_count += 1
            for s in range(state_count):
                vectors[s, slot] = new_vector[s]
            vector_actions[slot] = best_action
            last_used[slot] = backup_index
            work += state_count * vector_count
    return vector_count, work


@kernel
def accumulate_beliefs(
    model: PomdpArrays,
    vectors: Floats,
    vector_actions: Ints,
    vector_count: int,
    depth: int,
    trial_count: int,
    seed: int,
) -> Floats:
    """Return, for each vector, the discounted sum of the beliefs at which greedy trials use it."""
    np.random.seed(seed)
    state_count = len(model.initial_belief)
    belief_sums = np.zeros((vector_count, state_count))
    beliefs = np.empty((depth, state_count))
    no_mdp_values = beliefs[:0]
    for _ in range(trial_count):
        belief_count = _simulate_trial(
            model, vectors, vector_actions, vector_count, no_mdp_values, beliefs, np.float64(0)
        )
        for t in range(belief_count):
            best_vector, _ = _find_best_vector(beliefs[t], vectors, vector_count)
            weight = model.discount**t
            for s in range(state_count):
                belief_sums[best_vector, s] += weight * beliefs[t, s]
    return belief_sums
