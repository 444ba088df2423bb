"""Steps a second with VPG's policy in the loop, beside bare environments."""

import statistics
import time

import gymnasium as gym
import numpy as np
import torch

import rlbook
from benchmarks.record import record

TASK, NUM_ENVS, STEPS, REPEATS = "CartPole-v1", 16, 1000, 41


def bare_rate(seed: int) -> float:
    """Gymnasium's synchronous environments, given ready-made actions."""
    envs = gym.make_vec(TASK, NUM_ENVS, vectorization_mode="sync")
    actions = np.random.default_rng(seed).integers(2, size=(STEPS, NUM_ENVS))
    envs.reset(seed=seed)
    start = time.process_time()
    for action in actions:
        envs.step(action)
    return actions.size / (time.process_time() - start)


def collecting_rate(seed: int) -> float:
    """The collector with an untrained policy, whose episodes are as short."""
    agent = rlbook.VPG(TASK, seed, "cpu", num_envs=NUM_ENVS)
    length = agent.config.rollout_steps
    start = time.process_time()
    for _ in range(STEPS // length):
        agent.collect()
    seconds = time.process_time() - start
    return agent._collector.take_tally().steps / seconds


def main() -> None:
    torch.set_num_threads(1)
    # In turns, so that a slow spell of the machine hits both alike.
    pairs = [(bare_rate(s), collecting_rate(s)) for s in range(REPEATS)]
    raw: dict[str, list[float]] = {
        "bare environments, steps a second": [round(b) for b, _ in pairs],
        "collecting, steps a second": [round(c) for _, c in pairs],
        "collecting ÷ bare": [round(c / b, 3) for b, c in pairs],
    }
    rows = [
        (name, *map(float, (statistics.median(x), min(x), max(x))))
        for name, x in raw.items()
    ]
    record("collection", ("", "median", "lowest", "highest"), rows, raw)


if __name__ == "__main__":
    main()
