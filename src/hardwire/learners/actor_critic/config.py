"""The tuned constants of the actor-critic learner."""

import dataclasses
from dataclasses import dataclass

from hardwire.rollout.runner import RolloutRunner


@dataclass(frozen=True)
class ActorCriticConfig:
    """The defaults are for the off-policy algorithm, which suits a simulator with slow steps."""

    is_on_policy: bool = False

    # Networks
    hidden_sizes: tuple[tuple[int, ...], ...] = (
        (32, 32), (24, 24), (16, 16), (16,), (8,), (4,), (),
    )  # fmt: skip
    """The first actor that is within the size limit is trained, and distilled into later ones."""
    default_max_bytes: int = 4096
    critic_sizes: tuple[int, ...] = (64, 64)
    batch_size: int = 128
    learning_rate: float = 2e-3
    annealing_steps: float = 300_000
    """The learning rate is divided by the square root of 1 plus the steps over this."""
    averaging_rate: float = 0.01
    """The rate of the moving average of the actor's weights, which is what a checkpoint holds."""

    # Returns
    horizon_ratio: float = 5.0
    """An episode is this multiple of the effective horizon of the discount."""
    discount_bounds: tuple[float, float] = (0.95, 0.99)

    # Exploration
    initial_log_std: float = -0.5
    noise_pole: float = 0.6
    """The autocorrelation of the noise from one step to the next, once an episode has terminated.
    It escapes a policy that only survives. Without terminations, white noise finds better gaits."""
    min_iteration_steps: int = 100
    iteration_fraction: float = 0.01
    """An iteration collects at least this fraction of the steps so far, so workers can share it."""

    # Off-policy updates
    warmup_steps: int = 400
    """The steps before the first update. `select_config` extends them to an episode per output."""
    max_warmup_fraction: float = 0.125
    """The fraction of the step budget that this extension may reach."""
    updates_per_step: float = 0.5
    return_steps: int = 3
    actor_interval: int = 2
    target_rate: float = 0.02
    continuous_entropy: float = 0.0
    """The target for each continuous output, in nats."""
    discrete_entropy: float = 0.4
    """The target for each discrete output, as a fraction of its maximum."""
    initial_temperature: float = 0.1
    temperature_rate: float = 3e-3
    max_replay_rows: int = 1_000_000

    # On-policy updates
    epoch_count: int = 2
    trace_decay: float = 0.85
    clip_ratio: float = 0.2
    entropy_weight: float = 0.01
    """It is annealed by the square of the factor on the learning rate."""

    # Selection
    checkpoint_fraction: float = 0.08
    """The steps between checkpoints, as a fraction of the steps so far."""
    comparison_fraction: float = 0.01
    """The steps of the comparison episodes, as a fraction of the steps so far."""
    seed_count_bounds: tuple[int, int] = (2, 64)
    pruning_seed_count: int = 8
    stall_steps: int = 20_000
    """The search ends after this many steps, and as many as it had taken, with no improvement."""
    min_improvement: float = 0.01
    """The gain, in score scales, that counts as an improvement."""

    # Supervised training
    teacher_steps: int = 10_000
    """Until this many steps, each iteration ends by fitting the actor to a teacher's actions."""
    advice_steps: int = 2000
    """The same for soft rules, if there is no teacher."""
    guidance_updates: int = 200
    guidance_rate: float = 0.01
    distillation_rows: int = 8192
    distillation_updates: int = 1500
    distillation_rate: float = 0.02


_MIN_ON_POLICY_STEPS = 100_000
_ON_POLICY_CONFIG = dataclasses.replace(
    ActorCriticConfig(),
    is_on_policy=True,
    hidden_sizes=ActorCriticConfig.hidden_sizes[2:],
    critic_sizes=(32, 32),
    batch_size=256,
    learning_rate=3e-3,
    annealing_steps=200_000,
    averaging_rate=0.002,
    discount_bounds=(0.95, 0.98),
    initial_log_std=-0.7,
    noise_pole=0.0,
    min_iteration_steps=4096,
    teacher_steps=50_000,
    advice_steps=10_000,
    comparison_fraction=0.03,
    seed_count_bounds=(32, 512),
    pruning_seed_count=64,
    stall_steps=1_000_000,
)


def select_config(runner: RolloutRunner) -> ActorCriticConfig:
    """Select the on-policy algorithm if a step costs less than an update, and many remain."""
    if runner.simulator.capabilities.has_low_step_cost and runner.max_steps >= _MIN_ON_POLICY_STEPS:
        return _ON_POLICY_CONFIG
    config = ActorCriticConfig()
    step_count = min(
        len(runner.simulator.outputs) * runner.longest_episode,
        config.max_warmup_fraction * runner.max_steps,
    )
    return dataclasses.replace(config, warmup_steps=max(config.warmup_steps, int(step_count)))
