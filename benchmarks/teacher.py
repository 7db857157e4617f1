"""A trained PPO policy for LunarLander, compared with the machines distilled from it.

The teacher's size is that of its actor's float32 parameters. A machine's size is that of
`NAME_step` on a Cortex-M0, as footprint.py measures it. Both run the same held-out episodes. The
teacher is trained once, in a few minutes, and cached in runs/.
"""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO

import hardwire
from benchmarks import footprint, harness, peers
from benchmarks.evaluator import FIRST_HELD_OUT_SEED, Predict

ENV_ID = "LunarLander-v3"
TARGET_RETURN = 200
TEACHER_PATH = Path("runs", "teachers", f"{ENV_ID}.zip")
TEACHER_INITIAL_STEPS = 500_000
TEACHER_STEPS_PER_EVALUATION = 65_536
FIRST_VALIDATION_SEED = 10**8
EPISODE_COUNT = 100

VARIANTS = ("default", "bounded", "two-bit")
COMPRESSION_RATIO = 50
"""The teacher's size divided by the size limit of the bounded and two-bit variants."""
BOUNDED_STEPS = 1_000_000
SIZE_ESTIMATE_FACTOR = 1.2
"""`max_bytes` limits an estimate, which exceeds the measured size by about this factor."""


def compute_returns(predict: Predict, first_seed: int) -> np.ndarray:
    env = gym.make(ENV_ID)
    returns = np.zeros(EPISODE_COUNT)
    for i in range(EPISODE_COUNT):
        observation, _ = env.reset(seed=first_seed + i)
        policy_state = None
        is_done = False
        while not is_done:
            action, policy_state = predict(observation, state=policy_state, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(int(action))
            returns[i] += reward
            is_done = terminated or truncated
    return returns


def load_teacher() -> PPO:
    """Return the cached teacher. If there is none, first train it to TARGET_RETURN."""
    if not TEACHER_PATH.exists():
        model, max_steps = peers.PEER_BUILDERS[ENV_ID](lambda: gym.make(ENV_ID), 0)
        model.learn(TEACHER_INITIAL_STEPS)
        while (
            model.num_timesteps < max_steps
            and compute_returns(model.predict, FIRST_VALIDATION_SEED).mean() < TARGET_RETURN
        ):
            model.learn(TEACHER_STEPS_PER_EVALUATION, reset_num_timesteps=False)
        model.save(TEACHER_PATH)
    return PPO.load(TEACHER_PATH, device="cpu")


def count_actor_bytes(model: PPO) -> int:
    layers = model.policy.mlp_extractor.policy_net, model.policy.action_net
    return 4 * sum(weights.numel() for layer in layers for weights in layer.parameters())


def build_keywords(variant: str, teacher_bytes: int) -> dict[str, int]:
    max_bytes = int(SIZE_ESTIMATE_FACTOR * teacher_bytes / COMPRESSION_RATIO)
    bounded = {"max_bytes": max_bytes, "steps": BOUNDED_STEPS}
    return {"default": {}, "bounded": bounded, "two-bit": bounded | {"weight_bits": 2}}[variant]


def measure_distillation(
    variant: str, seed: int, teacher_bytes: int, teacher_returns: np.ndarray
) -> list[str | float]:
    keywords = build_keywords(variant, teacher_bytes)
    flags = ["--teacher", *(f"--{key.replace('_', '-')} {keywords[key]}" for key in keywords)]
    result = hardwire.learn(ENV_ID, teacher=TEACHER_PATH, seed=seed, workers=1, **keywords)
    returns = compute_returns(result.machine.predict, FIRST_HELD_OUT_SEED)
    differences = returns - teacher_returns
    machine_bytes = footprint.measure_step_bytes(result.machine)
    return [
        f"`{' '.join(flags)}`",
        str(seed),
        returns.mean(),
        f"{differences.mean():+.0f} ± {harness.compute_half_width(differences):.0f}",
        machine_bytes,
        teacher_bytes / machine_bytes,
        result.steps,
    ]


def main() -> None:
    parser = harness.create_parser(__doc__, VARIANTS, seed_count=3)
    args = parser.parse_args()
    if not shutil.which("arm-none-eabi-gcc"):
        parser.error("arm-none-eabi-gcc is not on the PATH: install it")
    torch.set_num_threads(1)
    teacher = load_teacher()
    teacher_bytes = count_actor_bytes(teacher)
    teacher_returns = compute_returns(teacher.predict, FIRST_HELD_OUT_SEED)
    rows = [["PPO", "0", teacher_returns.mean(), "", teacher_bytes, 1, teacher.num_timesteps]]
    rows += (
        measure_distillation(variant, seed, teacher_bytes, teacher_returns)
        for variant in args.tasks
        for seed in range(args.seeds)
    )
    harness.print_table(
        ["Controller", "Seed", "Return", "Difference (95%)", "Bytes", "Compression", "Steps"], rows
    )


if __name__ == "__main__":
    main()
