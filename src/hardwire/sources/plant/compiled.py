"""Compilation of a Plant and the rollout loop into one Numba kernel."""

import functools
import logging
import threading
import warnings
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import literal_unroll, types
from numba.extending import overload

from hardwire._jit import call_address, subroutine
from hardwire.errors import InputError
from hardwire.rollout.capabilities import Determinism, SimulatorCapabilities, StepCost
from hardwire.rollout.compiled_loop import FRAME_TYPE, RolloutFrame, record_step, select_action
from hardwire.rollout.python_loop import MAX_EPISODE_STEPS
from hardwire.rollout.simulator import (
    RolloutRequest,
    RolloutResult,
    Simulator,
)
from hardwire.sources.plant.closure_capture import ClosureCapture
from hardwire.sources.plant.compiled_random import seed_compiled_generators
from hardwire.sources.plant.differential_check import DifferentialChecker, estimate_lines_per_step
from hardwire.sources.plant.equivalence import describe_compiled_exception, warn_of_fallback
from hardwire.sources.plant.interpreted import InterpretedPlant
from hardwire.sources.plant.locations import describe_compile_error

_log = logging.getLogger("hardwire")
_KERNEL_CAPABILITIES = SimulatorCapabilities(
    # Compiled code has no hidden state, and is compared with Python execution.
    determinism=Determinism.GUARANTEED,
    is_replicable=True,
    is_thread_parallel=True,
    is_real_time=False,
    step_cost=StepCost.LOW,
)
_MAX_CACHED_KERNELS = 16
_kernel_cache: dict[Hashable, tuple[Any, list[Any]]] = {}
_python_lock = threading.Lock()
"""Serializes the episodes that run in Python, which share the process's random generators."""


def compile_plant(interpreted: InterpretedPlant) -> Simulator:
    """Return the compiled form of `interpreted`.

    If Numba cannot compile it, or the compiled code computes different values, log a warning and
    return `interpreted` itself.
    """
    has_array_state = _contains_arrays(interpreted.run_smoke_test())
    try:
        simulator = CompiledPlant(interpreted, has_array_state)
    except Exception as error:  # Numba also raises exceptions that are not a NumbaError.
        reason: str | None = describe_compile_error(error)
    else:
        reason = simulator.check_random_episodes()
        if reason is None:
            return simulator
    warn_of_fallback(interpreted.name, str(reason))
    return interpreted


class _KernelFailure(NamedTuple):
    """The index of the first episode that the kernel did not finish, and the cause."""

    episode_index: int
    cause: str


class CompiledPlant(Simulator):
    """A plant whose episodes run in a Numba kernel.

    An episode that fails in the kernel is repeated in Python, which either completes it or raises
    an error with the line number.
    """

    def __init__(self, interpreted: InterpretedPlant, has_array_state: bool) -> None:
        capture = ClosureCapture(*interpreted.functions)
        self._kernel, compiled_functions = _compile_kernel(interpreted, capture, has_array_state)
        self._original = interpreted
        self._has_array_state = has_array_state
        self.interpreted = interpreted.replace_functions(*capture.get_reference_functions())
        lines_per_step = estimate_lines_per_step(
            self.interpreted, capture.code_objects, has_array_state
        )
        self._checker = DifferentialChecker(self.interpreted, compiled_functions, lines_per_step)
        self._has_warned = False
        self._uses_kernel = True
        self.capabilities = _KERNEL_CAPABILITIES
        self.name = interpreted.name
        self.horizon = interpreted.horizon
        self.period = interpreted.period
        self.inputs = interpreted.inputs
        self.outputs = interpreted.outputs
        self.has_difficulty = interpreted.has_difficulty
        self.advice = interpreted.advice

    def __reduce__(self) -> tuple[Any, ...]:
        if self._uses_kernel:
            return CompiledPlant, (self._original, self._has_array_state)
        return self.interpreted.__reduce__()

    def check_random_episodes(self) -> str | None:
        """Describe the first difference from Python under a random policy, or return None.

        A failure of the kernel counts as a difference.
        """
        return self._checker.check_random_episodes(self._run_without_fallback)

    @property
    def needs_verification(self) -> bool:
        return self._uses_kernel

    def verify_episodes(self, request: RolloutRequest) -> bool:
        if not self._uses_kernel:
            return True
        difference = self._checker.check_episodes(self.run_episodes, request)
        if difference:
            warn_of_fallback(self.name, f"{difference}. Its compiled episodes are discarded.")
            self._uses_kernel = False
            self.capabilities = self.interpreted.capabilities
        return not difference

    def run_episodes(self, request: RolloutRequest) -> RolloutResult:
        if request.agent or not self._uses_kernel:
            return self.interpreted.run_episodes(request)
        partial_results: list[RolloutResult] = []
        while True:
            initial_bytecode = request.bytecode.copy() if request.is_sequential else None
            result, failure = self._run_kernel(request)
            if failure is None:
                return RolloutResult.concatenate([*partial_results, result])
            index = failure.episode_index
            if initial_bytecode is not None:  # Undo the weight updates of the unfinished episode.
                request.bytecode[:] = initial_bytecode
                self._run_kernel(request[:index])
            partial_results.append(result[:index])
            partial_results.append(self._run_in_python(request[index : index + 1], failure.cause))
            request = request[index + 1 :]

    def _run_in_python(self, request: RolloutRequest, cause: str) -> RolloutResult:
        with _python_lock:
            result = self.interpreted.run_episodes(request)
            if not self._has_warned:
                _log.warning("%s runs some episodes as plain Python: %s", self.name, cause)
                self._has_warned = True
        return result

    def _run_without_fallback(self, request: RolloutRequest) -> RolloutResult:
        result, failure = self._run_kernel(request)
        if failure:
            raise InputError(failure.cause)
        return result

    def _run_kernel(self, request: RolloutRequest) -> tuple[RolloutResult, _KernelFailure | None]:
        result = self.allocate_result(request)
        horizon = self.horizon or MAX_EPISODE_STEPS
        max_steps = min(horizon, request.max_steps or horizon)
        frame = RolloutFrame(request, result, len(self.outputs), max_steps)
        try:
            self._kernel(frame.records, request.seeds, frame.observation, frame.action)
            cause = (
                "only the compiled code produces NaN, an infinite reward or an episode that does "
                "not terminate"
            )
        except Exception as error:  # The plant may raise anything. The fallback logs `cause`.
            cause = describe_compiled_exception(error)
        failed_mask = (result.step_counts == 0) | (
            (result.step_counts == MAX_EPISODE_STEPS) & (self.horizon is None)
        )
        if failed_mask.any():
            return result, _KernelFailure(int(failed_mask.argmax()), cause)
        return result, None


_KERNEL_SIGNATURE = types.void(
    FRAME_TYPE[::1], types.int64[::1], types.float64[::1], types.float64[::1]
)


def _compile_kernel(
    interpreted: InterpretedPlant, capture: ClosureCapture, has_array_state: bool
) -> tuple[Any, list[Any]]:
    """Return the rollout kernel and the compiled plant functions that it calls, using the cache."""
    options = (
        interpreted.has_difficulty,
        tuple(interpreted.discrete_mask),
        has_array_state,
        capture.uses_stdlib_random,
    )
    key = capture.fingerprint, options
    if key not in _kernel_cache:
        with warnings.catch_warnings(action="ignore"):
            run_rollout = _make_rollout_loop(capture.functions, *options)
            kernel = numba.njit(_KERNEL_SIGNATURE, nogil=True, no_cfunc_wrapper=True)(run_rollout)
        if len(_kernel_cache) == _MAX_CACHED_KERNELS:
            del _kernel_cache[next(iter(_kernel_cache))]
        _kernel_cache[key] = kernel, capture.functions
    return _kernel_cache[key]


def _make_rollout_loop(
    plant_functions: Sequence[Any],
    has_difficulty: bool,
    discrete_mask: tuple[bool, ...],
    has_array_state: bool,
    uses_stdlib_random: bool,
) -> Any:
    """Return a loop around the callbacks of `RolloutFrame`, which Numba specializes to a plant.

    The state keeps the plant's types, so `(20, 0)` is promoted to floats as it is in Python. The
    loop returns at the first episode that fails, and leaves that episode's step count at 0.
    """
    reset, observe, step = plant_functions
    pack_action = make_action_packer(discrete_mask, has_array_state)
    seed_generators = seed_compiled_generators if uses_stdlib_random else np.random.seed
    reset_state = (
        reset if has_difficulty else numba.njit(inline="always")(lambda difficulty: reset())
    )

    @subroutine
    def try_observe(state: Any, observation: Any) -> bool:
        try:
            return store_observation(observe(state), observation)
        except Exception:  # Numba cannot catch a narrower type.
            return False

    def run_rollout(frames: Any, seeds: Any, observation: Any, action: Any) -> None:
        frame = frames[0]
        for seed in seeds:
            seed_generators(seed)
            state = reset_state(frame.difficulty)
            call_address(frame.begin_episode, (frame,))
            # A test at the top would add a reference count update of an array state to each step.
            while True:
                if not store_observation(observe(state), observation):
                    return
                if not select_action(frame):
                    return
                state, reward, terminated = step(state, pack_action(action))
                if not np.isfinite(reward):
                    return
                if record_step(frame, float(reward), bool(terminated)):
                    break
            call_address(frame.end_episode, (frame,))
            if frame.record_steps and try_observe(state, observation):
                call_address(frame.record_final_observation, (frame,))

    return run_rollout


def make_action_packer(discrete_mask: tuple[bool, ...], has_array_state: bool) -> Any:
    """Return the compiled equivalent of `interpreted.pack_action`.

    A continuous action is copied only if `has_array_state`, since only then can the state keep a
    reference to it.
    """
    compile_inline = functools.partial(numba.njit, inline="always")
    if all(discrete_mask):
        return compile_inline(lambda action: action.astype(np.int64))
    if not any(discrete_mask):
        if has_array_state:
            return compile_inline(lambda action: action.copy())
        return compile_inline(lambda action: action)

    def append_output(pack_prefix: Any, i: int) -> Any:
        dtype = np.int64 if discrete_mask[i] else np.float64
        return compile_inline(lambda action: pack_prefix(action) + (dtype(action[i]),))  # noqa: RUF005

    pack_empty = compile_inline(lambda action: ())
    return functools.reduce(append_output, range(len(discrete_mask)), pack_empty)


def _contains_arrays(state: Any) -> bool:
    if isinstance(state, tuple):
        return any(map(_contains_arrays, state))
    return not np.isscalar(state)


def store_observation(observation: Any, destination: Any) -> bool:
    """Copy `observation` into `destination`. Return False if their lengths differ."""
    if np.size(observation) != len(destination):
        return False
    destination[:] = observation
    return True


@overload(store_observation, strict=False)  # type: ignore[untyped-decorator]
def _select_store_implementation(observation: Any, destination: Any) -> Any:
    def store_scalar(observation: Any, destination: Any) -> bool:
        destination[0] = observation
        return len(destination) == 1

    def store_homogeneous(observation: Any, destination: Any) -> bool:
        if len(observation) != len(destination):
            return False
        for i in range(len(observation)):
            destination[i] = observation[i]
        return True

    def store_heterogeneous(observation: Any, destination: Any) -> bool:
        if len(observation) != len(destination):
            return False
        i = 0
        for value in literal_unroll(observation):
            destination[i] = value
            i += 1  # noqa: SIM113
        return True

    if isinstance(observation, types.Number | types.Boolean):
        return store_scalar
    if isinstance(observation, types.Tuple | types.NamedTuple):
        return store_heterogeneous
    return store_homogeneous
