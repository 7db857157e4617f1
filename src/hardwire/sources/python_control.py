"""Conversion of a python-control system to a Plant. Only a linear system can be compiled."""

import math
import numbers
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import control
lazy from scipy.integrate import ODEintWarning, odeint

from hardwire._typing import Floats
from hardwire.config.options import Options
from hardwire.errors import InputError
from hardwire.language.arithmetic import evaluate_expression
from hardwire.sources.plant.definition import Plant
from hardwire.sources.state_space import convert_to_state_space
from hardwire.sources.variable_mapping import VariableMapping

_DEFAULT_HORIZON = 200
_MAX_EXPLORATION_GROWTH = 8.0
"""Random episodes of an unstable system stop when its fastest mode has grown by this factor."""
_MIN_EXPLORATION_STEPS = 4
_MAX_STABLE_RADIUS = 1 + 1e-6
"""The largest spectral radius that counts as stable, with a margin for rounding."""
_DIVERGENCE_THRESHOLD = 1e12
"""An episode terminates when the magnitude of a state variable reaches this value."""
_MAX_SOLVER_STEPS = 20_000
"""The maximum number of integrator steps in one period."""
_SOLVER_RELATIVE_TOLERANCE = 1e-6


def convert_to_plant(
    system: Any, name: str, options: Options, horizon: int | None
) -> tuple[Plant, int | None, bool]:
    """Return the plant for `system`, its maximum exploration steps, and whether it is compilable.

    The plant keeps its variables in one array: the n states, m inputs and p outputs of `system`,
    then any set points and parameters, then the step count. Its state is the tuple of that array,
    a working copy of the cost program, and a scratch array.
    """
    horizon = horizon or _DEFAULT_HORIZON
    is_linear = isinstance(system, control.LTI)
    if is_linear:
        try:
            system = convert_to_state_space(system)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise InputError(f"{name} has no state-space form: {error}") from None
    state_names = list(system.state_labels or ())
    input_names = list(system.input_labels or ())
    output_names = list(system.output_labels or ())
    if not state_names:
        raise InputError(f"{name} has no states, or does not declare their number.")
    period = _resolve_period(system, name, options)
    names = [*state_names, *input_names, *output_names]
    parameters = {key: value for key, value in _get_parameters(system).items() if key not in names}
    settable_names = [*state_names, *parameters]
    mapping = VariableMapping.from_options(
        name,
        options,
        model_inputs=input_names,
        model_outputs=output_names,
        other_names=settable_names,
        settable_names=settable_names,
        state_names=state_names,
    )
    used_names = dict.fromkeys([*mapping.ranges, *mapping.cost_names, *mapping.inputs])
    defaults = {key: parameters[key] for key in used_names if key in parameters}
    for key, value in defaults.items():
        if not isinstance(value, numbers.Real):
            raise InputError(
                f'{name}: the parameter "{key}" is of type {type(value).__name__}, but only a real '
                "number can be sampled or read. Make each element a separate parameter."
            )
    # A set point is also passed as a parameter, so the system can read it as params.get("r", 0).
    sampled_parameters = [key for key in mapping.ranges if key not in names]
    names += [key for key in used_names if key not in names]
    n = len(state_names)
    m = len(input_names)
    p = len(output_names)

    def find_indices(keys: list[str]) -> Any:
        """Return the indices of `keys`. An input or output shadows a state of the same name."""
        return np.array([names.index(key, n if key in names[n:] else 0) for key in keys], np.int64)

    action_indices = find_indices(mapping.actions)
    observation_indices = find_indices(mapping.inputs)
    cost_indices = find_indices(mapping.cost_names)
    cost_program = mapping.cost_program
    # Without a set point or a range for a state, the task is regulation from a nonzero state.
    non_cost_parameters = parameters.keys() - mapping.cost_names
    has_task_range = bool(mapping.ranges.keys() - mapping.actions - non_cost_parameters)
    initial_scale = 0.0 if has_task_range else 1.0
    bounds = [mapping.get_range(key, -initial_scale, initial_scale) for key in state_names]
    for key in names[n:]:
        default = float(defaults.get(key, 0))
        is_action = key in mapping.actions
        bounds.append((0, 0) if is_action else mapping.get_range(key, default, default))
    low, high = np.array([*bounds, (0, 0)], float).T.copy()
    if is_linear:
        dynamics = _make_linear_dynamics(system, period)
    else:
        parameter_indices = {key: names.index(key) for key in sampled_parameters}
        dynamics = _make_nonlinear_dynamics(system, period, parameter_indices)
    compute_next_state, update_outputs, max_exploration_steps = dynamics

    def reset() -> Any:
        variables = low.copy()
        for i in range(len(variables)):
            variables[i] += (high[i] - low[i]) * np.random.random()
        update_outputs(variables, n, m, p)
        return variables, cost_program.copy(), np.empty(len(variables))

    def observe(state: Any) -> Floats:
        variables, _, scratch = state
        for i in range(len(observation_indices)):
            scratch[i] = variables[observation_indices[i]]
        return scratch[: len(observation_indices)]  # type: ignore[no-any-return]

    def step(state: Any, action: Any) -> tuple[Any, float, bool]:
        variables, program, scratch = state
        for i in range(len(action_indices)):
            variables[action_indices[i]] = action[i]
        update_outputs(variables, n, m, p)
        for i in range(len(cost_indices)):
            scratch[i] = variables[cost_indices[i]]
        cost = evaluate_expression(program, scratch)
        compute_next_state(variables, n, m, scratch)
        variables[-1] += 1
        has_diverged = False
        for i in range(n):
            variables[i] = scratch[i]
            has_diverged = has_diverged or not abs(scratch[i]) < _DIVERGENCE_THRESHOLD
        update_outputs(variables, n, m, p)
        # After divergence, the cost of this step is also charged for each remaining step.
        return state, -cost * (1 + has_diverged * (horizon - variables[-1])), has_diverged

    plant = Plant(
        reset,
        observe,
        step,
        inputs=mapping.inputs,
        outputs={action: mapping.get_range(action) for action in mapping.actions},
        horizon=horizon,
        period=period,
    )
    return plant, max_exploration_steps, is_linear


def _get_parameters(system: Any) -> dict[str, Any]:
    """Return the `params` of a nonlinear `system` and its subsystems. A linear one uses none."""
    if isinstance(system, control.LTI):
        return {}
    parameters: dict[str, Any] = {}
    for subsystem in getattr(system, "syslist", ()):
        parameters |= _get_parameters(subsystem)
    return parameters | dict(system.params)


def _resolve_period(system: Any, name: str, options: Options) -> float | None:
    """Return the sample time of `system`, or else the `period` option, or else None."""
    period = options.period
    sample_time = None if system.dt is True else system.dt
    # With dt=None, python-control always integrates a nonlinear system. It steps a linear one as
    # discrete in forced_response, but treats it as continuous in input_output_response and sample.
    if system.dt is None and (isinstance(system, control.LTI) or not period):
        raise InputError(
            f"{name} has dt=None, so its timebase is unspecified. Create it with dt=0 and set "
            "`period` if it is continuous, or with dt=SECONDS or dt=True if it is discrete."
        )
    if not system.isdtime(strict=True) and not period:
        raise InputError(
            f"{name} is continuous. Set `period` to the controller's sample time in seconds."
        )
    if sample_time and period and not math.isclose(sample_time, period):
        raise InputError(
            f"{name} has a sample time of {sample_time:g} s, not {period:g} s. Omit `period`."
        )
    return float(sample_time or period or 0) or None


def _make_linear_dynamics(system: Any, period: float | None) -> tuple[Any, Any, int | None]:
    """Return the state update, the output update, and the maximum exploration steps.

    A continuous `system` is discretized with a zero-order hold. A stable one has no step limit.
    """
    discrete = system if system.isdtime(strict=True) else system.sample(period, "zoh")
    update_matrix = np.hstack([discrete.A, discrete.B])
    output_matrix = np.hstack([discrete.C, discrete.D])

    def compute_next_state(variables: Floats, n: int, m: int, next_state: Floats) -> None:
        for i in range(n):
            next_state[i] = 0.0
            for j in range(n + m):
                next_state[i] += update_matrix[i, j] * variables[j]

    def update_outputs(variables: Floats, n: int, m: int, p: int) -> None:
        for i in range(p):
            variables[n + m + i] = 0.0
            for j in range(n + m):
                variables[n + m + i] += output_matrix[i, j] * variables[j]

    spectral_radius = np.abs(np.linalg.eigvals(discrete.A)).max()
    max_exploration_steps = None
    if spectral_radius > _MAX_STABLE_RADIUS:
        growth_steps = int(math.log(_MAX_EXPLORATION_GROWTH, spectral_radius))
        max_exploration_steps = max(growth_steps, _MIN_EXPLORATION_STEPS)
    return compute_next_state, update_outputs, max_exploration_steps


def _make_nonlinear_dynamics(
    system: Any, period: float | None, parameter_indices: Mapping[str, int]
) -> tuple[Any, Any, None]:
    """Return the state update, the output update, and None for the maximum exploration steps.

    `parameter_indices` locates the episode's `params` in the plant's array of variables.
    """
    step_size = period or 1.0

    def get_params(variables: Floats) -> dict[str, float]:
        return {key: float(variables[index]) for key, index in parameter_indices.items()}

    def compute_derivative(time: float, x: Floats, u: Floats, params: dict[str, float]) -> Any:
        # Integrating a state that has diverged would exhaust the solver's step limit.
        is_bounded = max(map(abs, x.tolist())) < _DIVERGENCE_THRESHOLD
        return system.dynamics(time, x, u, params) if is_bounded else 0 * x

    def integrate_period(time: float, x: Floats, u: Floats, params: dict[str, float]) -> Any:
        """Return the state one period after `time`, or infinity if it diverges."""
        # When LSODA fails, it only warns and returns the state at some earlier time.
        with warnings.catch_warnings(action="ignore", category=ODEintWarning):
            (_, final_state), diagnostics = odeint(
                compute_derivative,
                x,
                (time, time + step_size),
                (u, params),
                tfirst=True,
                rtol=_SOLVER_RELATIVE_TOLERANCE,
                mxstep=_MAX_SOLVER_STEPS,
                full_output=True,
            )
        if diagnostics["message"] == "Integration successful.":
            return final_state
        if not np.abs(final_state).max() < _DIVERGENCE_THRESHOLD / 2:
            return math.inf
        raise InputError(
            f"The system cannot be integrated for {step_size:g} s from x = {x}, u = {u}. Set a "
            "shorter `period`, or smooth any discontinuity in its equations, for example by "
            "replacing sign with tanh."
        )

    def compute_next_state(variables: Floats, n: int, m: int, next_state: Floats) -> None:
        x = variables[:n].copy()
        u = variables[n : n + m].copy()
        update_state = system.dynamics if system.isdtime(strict=True) else integrate_period
        next_state[:n] = update_state(variables[-1] * step_size, x, u, get_params(variables))

    def update_outputs(variables: Floats, n: int, m: int, p: int) -> None:
        x = variables[:n].copy()
        u = variables[n : n + m].copy()
        y = system.output(variables[-1] * step_size, x, u, get_params(variables))
        variables[n + m : n + m + p] = y

    return compute_next_state, update_outputs, None
