"""Function-preserving growth: moving a candidate to a larger architecture with equal behavior."""

from dataclasses import replace

import numpy as np

from hardwire.policies.architectures import ArchitectureSpec
from hardwire.policies.builder import Architecture, ParameterKey
from hardwire.policies.pid import MAX_PID_VARIANT
from hardwire.training.selection import Candidate


def list_larger_architectures(
    spec: ArchitectureSpec, hidden_increment: int
) -> list[ArchitectureSpec]:
    """Return each spec that extends `spec` by one component.

    That is the next PID variant, a mode, memory, or `hidden_increment` hidden elements.
    """
    if spec.pid_variant == MAX_PID_VARIANT:
        return []
    if spec.pid_variant:
        return [replace(spec, pid_variant=spec.pid_variant + 1)]
    larger_specs = []
    if spec.state_count == 1:
        larger_specs.append(replace(spec, mode_count=spec.mode_count + 1))
    if not spec.has_memory:
        larger_specs.append(replace(spec, has_memory=True))
    # A thermometer code is for hardware that cannot multiply, which hidden elements require.
    if not spec.thermometer_levels:
        larger_specs.append(replace(spec, hidden_count=spec.hidden_count + hidden_increment))
    return larger_specs


def transfer_parameters(
    candidate: Candidate, source: Architecture, target: Architecture, rng: np.random.Generator
) -> dict[ParameterKey, float]:
    """Return parameter values with which `target` behaves as `candidate` does in `source`.

    `target` must equal or extend `source`. A new mode gets a random condition and a copy of the
    default law. A new hidden element gets random input weights and zero output weights.
    """
    source_values = source.map_keys_to_values(candidate.point * candidate.template.active_mask)
    values = {
        parameter.key: source_values.get(parameter.key, parameter.mean)
        for parameter in target.parameters
    }
    for indices in target.weighted_sums:
        parameters = [target.parameters[i] for i in indices]
        if any(parameter.key in source_values for parameter in parameters):
            continue
        for parameter in parameters:
            default_law_key = ("law", 0), *parameter.key[1:]
            random_value = rng.normal(parameter.mean, parameter.std)
            values[parameter.key] = source_values.get(default_law_key, random_value)
    return values


def scale_prior_to_values(
    architecture: Architecture, values: dict[ParameterKey, float]
) -> Architecture:
    """Return `architecture` with the prior of each sum scaled to the RMS of its nonzero weights."""
    point = np.array([values[parameter.key] for parameter in architecture.parameters])
    stds = architecture.stds
    for indices in map(list, architecture.weighted_sums):
        nonzero_count = np.count_nonzero(point[indices])
        if nonzero_count:
            stds[indices] = np.linalg.norm(point[indices]) / nonzero_count**0.5
    return architecture.replace_stds(stds)
