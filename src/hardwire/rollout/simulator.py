"""The simulator interface: a `Simulator` turns a `RolloutRequest` into a `RolloutResult`."""

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats, Ints, Words
from hardwire.errors import InputError
from hardwire.machine import Input, Machine, Signal, State
from hardwire.machine.layout import Layout
from hardwire.machine.runtime.bytecode import remove_range_limits
from hardwire.machine.runtime.interpreter import get_step_address
from hardwire.ports.input_quantization import make_inputs
from hardwire.ports.matching import match_ports
from hardwire.ports.port import Port, make_output
from hardwire.rollout.capabilities import SimulatorCapabilities
lazy from hardwire.advice.advisor import AdviceSet
lazy from hardwire.rollout.disturbance import Disturbance

ABANDON = -1
"""The status with which an `Agent` ends an episode without taking an action."""


class EpisodeEnd(NamedTuple):
    """The outcome of an episode's last step. `RolloutResult` defines the two flags."""

    reward: float
    terminated: bool
    truncated: bool
    get_final_observation: Callable[[], Floats]
    """Returns the episode's row of `RolloutResult.final_observations`, even if the episode is not
    recorded. It may call the user's `observe`, and is valid only during `Agent.end_episode`."""


class Agent(Protocol):
    """A Python object that selects each action, and may keep state between episodes."""

    def begin_episode(self, row: Floats) -> Callable[[], int]:
        """Start an episode, and return the function to call at each step.

        `row` is a shared buffer with the inputs, the outputs and the previous step's reward. The
        function writes the outputs and returns 0. It returns UNREADABLE if the inputs are invalid,
        or ABANDON to end the episode.
        """

    def end_episode(self, end: EpisodeEnd) -> None:
        """Receive the outcome of the last step. This method is not called after ABANDON."""


@dataclass(frozen=True)
class RolloutRequest:
    """A batch of episodes to run.

    Episode i uses `seeds[i]`, and runs the program `bytecode[program_indices[i]]` on a copy of
    `memory`.
    """

    bytecode: Words
    memory: Words
    program_indices: Ints
    seeds: Ints
    early_stop_returns: Floats | None = None
    """Episode i stops when its cumulative reward falls below `early_stop_returns[i]`."""
    max_steps: int | None = None
    """Each episode is truncated after this many steps."""
    record_steps: int = 0
    """The number of leading steps of each episode to store in `RolloutResult.traces`."""
    get_step_address: Callable[[], int] = get_step_address
    """Returns the address of the C function that runs a program: by default, the interpreter."""
    get_episode_end_address: Callable[[], int] | None = None
    """Returns the address of a C function to call after each episode, for a policy that learns by
    updating `bytecode`. Both functions can read the latest reward, which follows the outputs."""
    difficulty: float = 1.0
    agent: Agent | None = None
    """If set, the agent selects the actions, and `bytecode` is ignored."""
    shield: tuple[Callable[[], int], Words] | None = None
    """The address getter and the bytecode of a second policy, which may override each action."""
    disturbance: Disturbance | None = None
    tracks_extremes: bool = False
    """Whether to fill in `RolloutResult.extremes`."""

    @property
    def is_sequential(self) -> bool:
        """Whether the episodes must run in order, and in this process."""
        return bool(self.agent or self.get_episode_end_address)

    @classmethod
    def from_agent(
        cls, agent: Agent, seeds: Ints, max_steps: int, **options: Any
    ) -> RolloutRequest:
        empty_bytecode = np.zeros((1, 1), np.int32)
        return cls(
            bytecode=empty_bytecode,
            memory=empty_bytecode[0],
            program_indices=np.zeros_like(seeds),
            seeds=seeds,
            max_steps=max_steps,
            agent=agent,
            **options,
        )

    @classmethod
    def from_machine(cls, machine: Machine, seeds: Ints, **options: Any) -> RolloutRequest:
        program = machine.runtime.program
        program_indices = np.zeros(len(seeds), np.int64)
        return cls(program.bytecode[None], program.memory, program_indices, seeds, **options)

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, indices: slice | Ints) -> RolloutRequest:
        thresholds = self.early_stop_returns
        return dataclasses.replace(
            self,
            program_indices=self.program_indices[indices],
            seeds=self.seeds[indices],
            early_stop_returns=None if thresholds is None else thresholds[indices],
        )


class Transitions(NamedTuple):
    """Recorded steps, in order of episode and step. The first axis of each array is the step.

    `terminated` or `truncated` is true only for the last step of an episode. If that step was not
    recorded, both are false for all the steps of the episode.
    """

    observations: Floats
    actions: Floats
    rewards: Floats
    next_observations: Floats
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]


@dataclass(frozen=True)
class RolloutResult:
    """The outcomes of a batch of episodes. The first axis of each array is the episode."""

    returns: Floats
    step_counts: Ints
    max_step_rewards: Floats
    """The largest single-step reward of each episode."""
    traces: Floats
    """For each episode and recorded step: the inputs, the resulting outputs, and the reward."""
    fault_counts: Ints
    """The number of steps in which at least one input was faulty."""
    extremes: Floats
    """For each episode and input: the minimum and maximum reading, if the request tracks them."""
    terminated: NDArray[np.bool_]
    """Whether the episode reached a terminal state, even if it did so in its last allowed step."""
    final_observations: Floats
    """The inputs after the last step. There are no columns if the request records no step.

    A simulator need not define them in the state where it ends an episode. They are NaN if it fails
    to compute them, and are not validated.
    """
    first_unrecorded_observations: Floats
    """The inputs of the step that follows the trace, or NaN if the trace has the whole episode.
    There are no columns if the request records no step."""

    @property
    def truncated(self) -> NDArray[np.bool_]:
        """Whether the episode ended in a non-terminal state.

        The causes are the horizon, `max_steps`, the simulator's own truncation, an early stop and
        ABANDON. Exactly one of `terminated` and `truncated` is true.
        """
        return ~self.terminated

    @classmethod
    def allocate_arrays(
        cls,
        episode_count: int,
        input_count: int,
        output_count: int,
        record_steps: int,
        tracks_extremes: bool = False,
    ) -> RolloutResult:
        tracked_input_count = input_count if tracks_extremes else 0
        observations_shape = episode_count, input_count if record_steps else 0
        return cls(
            returns=np.zeros(episode_count),
            step_counts=np.zeros(episode_count, np.int64),
            max_step_rewards=np.zeros(episode_count),
            traces=np.empty((episode_count, record_steps, input_count + output_count + 1)),
            fault_counts=np.zeros(episode_count, np.int64),
            extremes=np.full((episode_count, tracked_input_count, 2), (math.inf, -math.inf)),
            terminated=np.zeros(episode_count, bool),
            final_observations=np.full(observations_shape, math.nan),
            first_unrecorded_observations=np.full(observations_shape, math.nan),
        )

    @classmethod
    def concatenate(cls, results: list[RolloutResult]) -> RolloutResult:
        if len(results) == 1:
            return results[0]
        arrays = (
            np.concatenate([getattr(result, field.name) for result in results])
            for field in dataclasses.fields(cls)
        )
        return cls(*arrays)

    def __getitem__(self, indices: slice | Ints) -> RolloutResult:
        return RolloutResult(*(array[indices] for array in vars(self).values()))

    def get_extremes(self) -> Floats:
        """Return a (minimum, maximum) row for each input, over all the episodes."""
        minima, maxima = self.extremes.transpose(2, 0, 1)
        return np.column_stack([minima.min(axis=0), maxima.max(axis=0)])

    def get_trajectories(self) -> list[Floats]:
        """Return a view of each episode's trace, without the rows after its last step."""
        return [
            trace[:step_count]
            for trace, step_count in zip(self.traces, self.step_counts, strict=True)
        ]

    def get_transitions(self) -> Transitions:
        """Return one transition for each recorded step.

        The values are those at the policy's interface. Observations include any sensor noise, with
        one sample for each time step: a next observation equals the following step's observation,
        and a final observation has a sample of its own. Actions are those after the shield, and
        before any actuator delay or gain error.
        """
        record_steps = self.traces.shape[1]
        if not record_steps:
            raise ValueError("Transitions require a request with `record_steps` of at least 1.")
        input_count = self.final_observations.shape[1]
        rows = self.traces[np.arange(record_steps) < self.step_counts[:, None]]
        observations = rows[:, :input_count]
        # An episode that was abandoned before its first action has no row.
        episodes = np.flatnonzero(self.step_counts)
        last_rows = np.minimum(self.step_counts[episodes], record_steps).cumsum() - 1
        is_complete = self.step_counts[episodes] <= record_steps

        next_observations = np.roll(observations, -1, axis=0)
        next_observations[last_rows] = np.where(
            is_complete[:, None],
            self.final_observations[episodes],
            self.first_unrecorded_observations[episodes],
        )
        terminated = np.zeros(len(rows), bool)
        terminated[last_rows] = is_complete & self.terminated[episodes]
        truncated = np.zeros(len(rows), bool)
        truncated[last_rows] = is_complete & self.truncated[episodes]
        return Transitions(
            observations=observations,
            actions=rows[:, input_count:-1],
            rewards=rows[:, -1],
            next_observations=next_observations,
            terminated=terminated,
            truncated=truncated,
        )


class Simulator(abc.ABC):
    """A source of episodes."""

    name: str
    capabilities: SimulatorCapabilities
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    horizon: int | None = None
    period: float | None = None
    reward_threshold: float | None = None
    """The mean return at which the source considers its task solved."""
    label: str = "target"
    """In a recognition task, the name of the class that the policy is rewarded for accepting."""
    is_recognition: bool = False
    """Whether every action was found to be a sensing action or an answer, so none is unsafe."""
    observation: Layout | None = None
    action: Layout | None = None
    has_numbered_symbols: bool = False
    """Whether the symbols are numerals, so a number from a controller is a name, not an index."""
    has_difficulty: bool = False
    """Whether `RolloutRequest.difficulty` can make the task easier."""
    max_exploration_steps: int | None = None
    """The step count after which a random policy has diverged too far to give useful data."""
    advice: AdviceSet | None = None
    check_step_count: int = 0
    """The number of steps that `run_check` has taken. They count toward the training budget."""

    @abc.abstractmethod
    def run_episodes(self, request: RolloutRequest) -> RolloutResult:
        """Run the episodes of `request`.

        If the simulator fails or returns an invalid value, raise InputError with the episode's
        seed and the step.
        """

    def run_check(self, request: RolloutRequest) -> RolloutResult:
        """Run episodes that validate the simulator or a teacher before training starts."""
        result = self.run_episodes(self.apply_shield(request))
        self.check_step_count += int(result.step_counts.sum())
        return result

    @property
    def needs_verification(self) -> bool:
        """Whether `verify_episodes` has a second implementation to compare with."""
        return False

    def verify_episodes(self, request: RolloutRequest) -> bool:
        """Return whether compiled and Python execution agree on the first episodes of `request`.

        If they differ, the plant runs in Python from then on, and the caller must discard all
        earlier results.
        """
        return True

    @property
    def has_continuous_outputs(self) -> bool:
        return any(not port.discrete_values for port in self.outputs)

    def close(self) -> None:  # noqa: B027
        """Release the resources that were opened for this simulator."""

    def apply_shield(self, request: RolloutRequest) -> RolloutRequest:
        """Return `request` with a shield that enforces the `always` rules of the advice.

        A request that runs machines is unchanged, because a machine has those rules as guards.
        """
        if self.advice and (request.agent or request.get_step_address is not get_step_address):
            return dataclasses.replace(request, shield=self.advice.shield)
        return request

    def remove_range_limits(self, bytecode: Words) -> Words:
        """Return a copy of `bytecode` that enforces only the valid ranges that the user specified.

        Training runs these copies, so that a range inferred from random rollouts does not restrict
        the states that a policy can reach. The ranges of the final machine are then widened to
        cover its readings.
        """
        bytecode = bytecode.copy()
        remove_range_limits(bytecode, self.list_inferred_inputs())
        return bytecode

    def list_inferred_inputs(self) -> list[int]:
        """Return the indices of the continuous inputs that have no user-specified valid range."""
        return [
            i
            for i, port in enumerate(self.inputs)
            if not (port.discrete_values or port.valid_range)
        ]

    def fit_inputs(
        self, observations: Floats, min_exponents: Mapping[str, int] | None = None
    ) -> tuple[Input, ...]:
        """Return machine inputs whose coders cover `observations` and the advice's thresholds.

        An input that is named in `min_exponents` has at least that `k`, and is wide if int16 cannot
        hold it. Raise InputError if a wide coder cannot either.
        """
        thresholds = self.advice.thresholds if self.advice else None
        return make_inputs(self.inputs, observations, thresholds, min_exponents)

    def build_machine(
        self,
        inputs: tuple[Input, ...],
        states: Sequence[State],
        signals: Sequence[Signal] = (),
        weight_bits: int = 8,
    ) -> Machine:
        """Build a machine with this simulator's interface, and any `always` rules as guards."""
        outputs = tuple(map(make_output, self.outputs))
        return Machine(
            period=self.period,
            inputs=inputs,
            outputs=outputs,
            signals=tuple(signals),
            states=tuple(states),
            guards=self.advice.build_guards(inputs, outputs, weight_bits) if self.advice else (),
            observation=self.observation,
            action=self.action,
        )

    def allocate_result(self, request: RolloutRequest) -> RolloutResult:
        return RolloutResult.allocate_arrays(
            len(request),
            len(self.inputs),
            len(self.outputs),
            request.record_steps,
            request.tracks_extremes,
        )

    def require_matching_ports(self, machine: Machine) -> None:
        """Raise InputError unless `machine` has this simulator's inputs and outputs, in order.

        `adapt_machine` reorders them to match.
        """
        port_groups = self.inputs, self.outputs
        for ports, indices in zip(port_groups, match_ports(machine, self), strict=True):
            if indices != sorted(indices):
                names = ", ".join(port.name for port in ports)
                raise InputError(
                    f"{self.name} has ({names}) in a different order than the machine."
                )


def get_early_stop_returns(request: RolloutRequest) -> Floats:
    """Return the early-stop threshold of each episode, which is -inf if `request` sets none."""
    if request.early_stop_returns is None:
        return np.full(len(request), -math.inf)
    return request.early_stop_returns
