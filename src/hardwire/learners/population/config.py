"""The hyperparameters of the population learner.

An ablation replaces one value and passes the result as the learner's `population_config`:

    PopulationConfig(scheduler=SchedulerConfig(bonus_generations=0))

`PortfolioSearch` defines the units *score scale* and *normalized score*, and `StrideScheduler`
defines *virtual time*. Factors, ratios and fractions are dimensionless. A *comparison set* is a
list of seeds on which all candidates are compared.
"""

from dataclasses import dataclass

from hardwire.training.selection import NEGLIGIBLE_LOSS


@dataclass(frozen=True)
class Schedule:
    """The initial scheduling state of a portfolio entry."""

    start_time: float
    """Virtual time at which the entry first runs. One generation takes `1 / weight`."""
    weight: float
    """Generations per unit of virtual time."""


@dataclass(frozen=True)
class PortfolioConfig:
    """The schedules and sizes of the architectures in the initial portfolio."""

    linear: Schedule = Schedule(0, 1)
    """Schedule of one linear law, with memory if the task appears partially observable."""
    two_modes: Schedule = Schedule(3.5, 4)
    """Schedule of two laws that a threshold condition selects."""
    ordinal: Schedule = Schedule(-3, 1)
    """Schedule of one law that treats discrete outputs as ordinal."""
    ordinal_two_modes: Schedule = Schedule(5.5, 0.5)
    """Schedule of two laws that treat discrete outputs as ordinal."""
    continuous_error: Schedule = Schedule(-3, 0.125)
    """Schedule of one law on the tracking error, if all outputs are continuous."""
    continuous_error_memory: Schedule = Schedule(0, 0.5)
    """Schedule of one law with memory on the tracking error, if all outputs are continuous."""
    discrete_error: Schedule = Schedule(-3, 1)
    """Schedule of one law on the tracking error, if an output is discrete."""
    discrete_error_memory: Schedule = Schedule(0, 4)
    """Schedule of one law with memory on the tracking error, if an output is discrete."""
    pid: Schedule = Schedule(-3, 4)
    """Schedule of a PID loop on the tracking error."""
    pid_predictor: Schedule = Schedule(4, 4)
    """Schedule of a PID loop with feedforward and a dead-time predictor."""
    pid_two_gains: Schedule = Schedule(8, 4)
    """Schedule of a PID loop with a longer predictor and a second gain."""
    pid_learned_error: Schedule = Schedule(35, 0.3)
    """Schedule of a PID loop on a learned error, if no tracking error was detected."""
    fallback_weight: float = 0.1
    """Weight of each fallback architecture, in generations per unit of virtual time."""
    alternate_start: float = 21.0
    """Start of the fallback with the opposite memory setting, in virtual time."""
    two_states_start: float = 28.0
    """Start of the fallback with two states, in virtual time."""
    three_modes_start: float = 35.0
    """Start of the fallback with three modes, in virtual time."""
    alternate_two_modes_start: float = 42.0
    """Start of the fallback with the opposite memory setting and two modes, in virtual time."""
    small_hidden_start: float = 42.0
    """Start of the fallback with a small hidden layer, in virtual time."""
    three_states_start: float = 140.0
    """Start of the fallback with three states, in virtual time."""
    large_hidden_start: float = 140.0
    """Start of the fallback with a large hidden layer, in virtual time."""
    small_hidden_count: int = 4
    """Size of the small hidden layer, in elements."""
    large_hidden_count: int = 8
    """Size of the large hidden layer, in elements."""
    thermometer_levels: int = 8
    """Default resolution of a thermometer code, in levels."""


@dataclass(frozen=True)
class SchedulerConfig:
    """Adjustments to the stride scheduling of portfolio entries."""

    bonus_generations: int = 3
    """Generations that an entry may run first after it improves."""
    trailing_stride_factor: float = 2.0
    """Factor on the virtual time per generation of an entry that trails a good incumbent."""
    priority_weight: float = 4.0
    """Weight of a prioritized entry, in generations per unit of virtual time."""
    unpromising_weight_factor: float = 0.15
    """Factor on the weight of an entry after a run that shows it to be unpromising."""
    restart_weight_factor: float = 0.85
    """Factor on the weight of an entry at each restart after `free_restart_count`."""
    free_restart_count: int = 2
    """Restarts of an entry to which `restart_weight_factor` does not apply."""


@dataclass(frozen=True)
class CmaConfig:
    """The initialization of each CMA-ES run."""

    population_per_parameter: float = 2.2
    """Default population size, in samples per free parameter."""
    population_size_bounds: tuple[int, int] = (10, 56)
    """Bounds on the default population size, in samples."""
    initial_sigma: float = 1.0
    """Initial step size, in prior standard deviations."""
    inherited_sigma: float = 0.5
    """Initial step size of a run that inherits parameter values, in prior standard deviations."""
    initial_density: float = 0.55
    """Fraction of the parameters that a sample of the first generation perturbs."""
    advice_sample_count: int = 512
    """Samples that are scored against soft advice before the first generation."""
    advice_elite_count: int = 32
    """Samples with the best advice scores, whose mean becomes the initial point."""
    curriculum_episodes: int = 2
    """Episodes of each generation's best sample that update the curriculum difficulty."""


@dataclass(frozen=True)
class LargePopulationConfig:
    """The scheduling of large-population runs."""

    start_episode: int = 2_500
    """Episodes before the first large-population generation."""
    step_fraction: float = 0.5
    """Fraction of the steps that large-population runs receive."""
    leading_step_fraction: float = 0.9
    """Fraction of the steps that they receive if they found the incumbent, with no target."""
    seed_fraction: float = 0.01
    """Size of the comparison set, in seeds per episode so far."""
    max_seed_count: int = 2_000
    """Largest size of the comparison set, in seeds."""
    min_seed_growth: float = 1.4
    """Ratio by which the comparison set must be too small before it is extended."""
    refinement_std_factor: float = 0.3
    """Standard deviation of a refinement run, as a fraction of the incumbent's RMS weight."""
    restart_std_factor: float = 0.6
    """Factor on the prior standard deviations of a restart run."""
    hidden_increment: int = 3
    """Hidden elements that one growth step adds."""
    max_growth_size_ratio: float = 1.3
    """Ratio of unpruned code size to `max_bytes` that a grown architecture must stay below."""


@dataclass(frozen=True)
class LargeRunConfig:
    """The sample sizes and the stopping rule of one large-population run."""

    population_per_parameter: int = 2
    """Population size before rounding down to complete seed groups, in samples per parameter."""
    min_group_count: int = 4
    """Smallest population size, in seed groups."""
    max_group_count: int = 8
    """Largest population size, in seed groups."""
    max_grouped_episodes: int = 2
    """Episodes per sample up to which each seed group has separate seeds."""
    generation_step_fraction: float = 0.005
    """Steps in one generation, as a fraction of all steps so far."""
    min_generation_steps: int = 12_000
    """Lower bound on the budget of one generation, in steps."""
    max_sample_episodes: int = 256
    """Upper bound on the episodes per sample."""
    max_sigma_ratio: float = 4.0
    """Upper bound on the step size, as a multiple of the initial step size."""
    mean_smoothing_rate: float = 0.2
    """Rate of the exponential moving average of the distribution mean, per generation."""
    evaluation_interval: int = 10
    """Generations between evaluations of the averaged mean."""
    truncated_evaluation_interval: int = 30
    """Generations between evaluations while episodes are truncated."""
    max_stalled_evaluations: int = 3
    """Evaluations without improvement that end a run."""
    noisy_episode_count: int = 4
    """Episodes per sample below which an evaluation without improvement doubles the budget."""
    max_episode_multiplier: int = 4
    """Upper bound on the factor by which those doublings multiply a generation's budget."""
    stall_sigma_factor: float = 0.7
    """Factor on the step size when an evaluation doubles the budget."""
    min_truncated_horizon: int = 60
    """Shortest horizon for which a restart run starts on truncated episodes, in steps."""
    truncated_generations: int = 60
    """Generations at the initial episode length."""
    length_doubling_count: int = 2
    """Doublings from the initial episode length to the horizon."""
    length_doubling_generations: int = 30
    """Generations per doubling of the episode length."""


@dataclass(frozen=True)
class FinalizationConfig:
    """The final selection by robustness."""

    gain_factors: tuple[float, ...] = (0.7, 0.4)
    """Factors on the incumbent's linear parameters, one for each low-gain variant."""
    stress_delay: int = 1
    """Delay that the stress test adds, in steps."""
    stress_gain: float = 1.25
    """Factor on the actuator gain in the stress test."""
    low_cost_stress_episodes: int = 32
    """Episodes of the stress test if the step cost is low."""
    high_cost_stress_episodes: int = 4
    """Episodes of the stress test if the step cost is high."""
    switching_episode_divisor: int = 4
    """Ratio of the stress episodes to the episodes that measure the switching rate."""
    max_switching_steps: int = 1000
    """Limit on the length of an episode that measures the switching rate, in steps."""
    switching_penalty: float = 0.25
    """Penalty for switching in every step, as a fraction of the incumbent's mean return."""
    min_advantage: float = 0.01
    """Margin that an alternative needs, as a fraction of the incumbent's mean return."""


@dataclass(frozen=True)
class DistillationConfig:
    """Initialization from a teacher."""

    initial_demonstrations: int = 3
    """Episodes of the teacher that are recorded before the search."""
    demonstration_budget_divisor: int = 32
    """Ratio of the step budget to the length limit of an initial demonstration."""
    cheap_seed_count: int = 64
    """Initial size of the comparison set if episodes are compiled or short, in seeds."""
    expensive_seed_count: int = 32
    """Initial size of the comparison set otherwise, in seeds."""
    short_episode_length: int = 50
    """Mean length below which episodes count as short, in steps."""
    min_evaluations: int = 40
    """Evaluations on the initial comparison set that the step budget must cover."""
    cloning_step_fraction: float = 0.5
    """Fraction of the step budget after which no further architecture is cloned."""
    cloning_size_fraction: float = 0.95
    """Fraction of `max_bytes` that the incumbent may use before cloning stops."""
    max_derivative_free_parameters: int = 60
    """Size of the largest architecture that is cloned without gradients, in parameters."""
    ordinal_error_ratio: float = 1.25
    """Largest ratio of the ordinal law's action error to the argmax law's."""
    ordinal_error_margin: float = 0.02
    """Addition to the error that `ordinal_error_ratio` allows, in units of action error."""
    max_rounds: int = 8
    """Largest number of DAgger rounds for one architecture."""
    max_stalled_rounds: int = 1
    """Rounds without improvement that end DAgger."""
    max_incumbent_stalled_rounds: int = 3
    """Rounds without improvement that end DAgger on the incumbent's architecture."""
    min_round_improvement: float = 0.01
    """Increase of the mean return that counts as the improvement of a round, in score scales."""
    rollout_divisor: int = 4
    """Ratio of the comparison seeds to the episodes that are labeled in one round."""
    min_rollouts: int = 2
    """Lower bound on the episodes that are labeled in one round."""
    teacher_tolerance: float = 0.01
    """Deficit at which a clone still matches the teacher, in the teacher's score scale."""
    max_noise_allowance: float = 0.05
    """Cap on the standard error added to `teacher_tolerance`, in the teacher's score scale."""
    fine_tuning_score: float = 0.75
    """Fraction of the teacher's gain over the random policy above which a clone is fine-tuned."""
    fine_tuning_generations: int = 6
    """Generations of CMA-ES that fine-tune a clone."""
    local_search_episodes: int = 2
    """Initial episodes per sample of a run around a clone."""
    global_restart_period: int = 3
    """Restarts per cycle of the incumbent's entry, of which the last is not a local search."""
    table_step_fraction: float = 0.5
    """Fraction of the step budget that may be used to build a table."""
    min_table_episodes: int = 32
    """Episodes in the first round of data collection for a table."""
    max_table_episodes: int = 2048
    """Episodes in the largest round of data collection for a table."""
    table_rollout_divisor: int = 8
    """Ratio of a round's episodes to those that the table, and not the teacher, controls."""


@dataclass(frozen=True)
class WarmStartConfig:
    """Initialization from an existing machine."""

    seed_count: int = 16
    """Initial size of the comparison set, in seeds."""
    weight_log_std: float = 0.5
    """Prior standard deviation of a nonzero weight, in natural-log units."""
    zero_weight_std: float = 0.5
    """Prior standard deviation of a term with zero weight, in typical magnitudes of its element."""
    bias_std: float = 0.15
    """Prior standard deviation of a bias, in typical magnitudes of its element."""
    operand_range_divisor: int = 16
    """Ratio of an operand's range to its typical magnitude, if no statistics exist for it."""


@dataclass(frozen=True)
class PopulationConfig:
    """All hyperparameters: the groups above, followed by those of `PortfolioSearch` itself."""

    portfolio: PortfolioConfig = PortfolioConfig()
    scheduler: SchedulerConfig = SchedulerConfig()
    cma: CmaConfig = CmaConfig()
    large_population: LargePopulationConfig = LargePopulationConfig()
    large_run: LargeRunConfig = LargeRunConfig()
    finalization: FinalizationConfig = FinalizationConfig()
    distillation: DistillationConfig = DistillationConfig()
    warm_start: WarmStartConfig = WarmStartConfig()

    # Comparison of candidates
    initial_seed_count: int = 2
    """Initial size of the comparison set, in seeds."""
    max_seed_count: int = 512
    """Size up to which the comparison set grows with the episode count, in seeds."""
    seed_count_factor: float = 0.2
    """Size of the comparison set, in seeds per square root of the portfolio's episode count."""
    min_seed_growth: float = 1.4
    """Ratio by which the comparison set must be too small before it is extended."""
    early_generations: int = 4
    """Initial generations of a run in which meeting the target triggers an evaluation."""
    negligible_loss: float = NEGLIGIBLE_LOSS
    """Loss of return at which a smaller machine is still preferred, in score scales."""
    reference_margin: float = 0.15
    """Margin of the reference score above the incumbent, without a target, in score scales."""
    min_gap_fraction: float = 0.15
    """Fraction of the gap to the reference score that a significant improvement must close."""
    min_relative_gap: float = 0.1
    """Lower bound on the gap to the reference score, in score scales."""

    # Allocation of episodes
    trailing_score: float = 0.5
    """Normalized score of the incumbent above which the other entries count as trailing."""
    max_size_ratio: float = 2.0
    """Ratio of unpruned code size to `max_bytes` above which an entry is dropped."""
    fixed_pruning_generation: int = 8
    """Generations after which a run searches only the weights that remain within `max_bytes`."""
    truncation_divisor: int = 3
    """Ratio of the horizon to a run's initial episode length, if rewards are dense."""
    min_truncated_horizon: int = 60
    """Shortest horizon for which a run starts on truncated episodes, in steps."""
    curriculum_rate: float = 0.25
    """Largest change of the curriculum difficulty, per generation."""
    min_difficulty_increase: float = 0.02
    """Increase that counts as progress, in units of difficulty (0 to 1)."""
    zero_policy_episodes: int = 100
    """Episodes after which the incumbent is compared with the zero policy."""

    # Restarts
    stall_generations: int = 4
    """Base number of generations without improvement after which a run has stalled."""
    stall_generations_per_parameter: float = 0.6
    """Addition to `stall_generations`, in generations per parameter."""
    max_stall_parameters: int = 30
    """Cap on the parameters that count toward `stall_generations_per_parameter`."""
    competitive_score: float = 0.7
    """Normalized score that a stalled run must exceed to be continued."""
    competitive_gap_ratio: float = 1.8
    """Largest ratio of a continued run's gap to the reference score to the incumbent's gap."""
    competitive_gap_margin: float = 0.02
    """Addition to the gap that `competitive_gap_ratio` allows, in normalized score."""
    sample_episode_limit: int = 8
    """Episodes per sample at which the first run of an entry is no longer continued."""
    max_episode_limit_doublings: int = 3
    """Restarts that each double `sample_episode_limit`."""
    unpromising_score: float = 0.5
    """Normalized score below which a stalled entry with one weighted sum is unpromising."""
    inheritance_score: float = 0.6
    """Normalized score that the incumbent must exceed for restarts to inherit its parameters."""
    inheritance_period: int = 3
    """Restarts per cycle, of which the last inherits the incumbent's parameters."""
    pid_inheritance_period: int = 2
    """Restarts per cycle, of which the first inherits from an incumbent of a lower PID variant."""
    reduced_scale_period: int = 2
    """Restarts per cycle, of which the first uses small weights if the zero policy won."""
    advice_period: int = 2
    """Restarts per cycle, of which the first is initialized from soft advice."""
    large_restart_score_ratio: float = 0.3
    """Fraction of the incumbent's normalized score required for a large-population restart."""

    # End of the search
    max_stalled_episodes: int = 2_500
    """Episodes without improvement that end a search with no target and no budget."""
    low_cost_stall_factor: int = 8
    """Factor on `max_stalled_episodes` if the step cost is low."""
    target_stall_factor: int = 10
    """Factor on `max_stalled_episodes` if there is a target but no budget."""
    budget_stall_factor: int = 100
    """Factor on `max_stalled_episodes` if there is a budget."""

    # Final selection and pruning
    recent_incumbent_count: int = 4
    """Recent incumbents that take part in the final selection by robustness."""
    high_cost_alternative_count: int = 2
    """Alternatives to the incumbent in that selection if the step cost is high."""
    low_cost_pruning_seeds: int = 64
    """Minimum size of the comparison set for pruning if the step cost is low, in seeds."""
    high_cost_pruning_seeds: int = 12
    """Minimum size of the comparison set for pruning if the step cost is high, in seeds."""


DEFAULT_CONFIG = PopulationConfig()
