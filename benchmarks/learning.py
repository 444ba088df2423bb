"""What each agent reaches on classic control, toy text and memory tasks."""

import argparse
import statistics
from typing import Any

from joblib import Parallel, delayed

import rlbook
from benchmarks.record import record
from rlbook.cli.algorithms import ALGORITHMS

SEEDS, MAX_STEPS = range(5), 1000
# (task, whether to use its preset, training steps, evaluation episodes)
VPG_RUNS = [
    ("CartPole-v1", False, 300_000, 20),
    ("Acrobot-v1", False, 100_000, 20),
    ("Pendulum-v1", False, 300_000, 20),
    ("Pendulum-v1", True, 150_000, 20),
    ("MountainCar-v0", False, 300_000, 10),
    ("MountainCarContinuous-v0", False, 100_000, 5),
    ("MountainCarContinuous-v0", True, 100_000, 5),
    ("FrozenLake-v1", False, 200_000, 200),
    ("Blackjack-v1", False, 100_000, 5000),
    ("Taxi-v4", False, 200_000, 50),
    ("CliffWalking-v1", False, 200_000, 1),
    ("rlbook/GridWorld-v0", False, 100_000, 200),
]
A2C_RUNS = [
    ("CartPole-v1", False, 300_000, 20),
    ("Acrobot-v1", False, 100_000, 20),
    ("Pendulum-v1", False, 300_000, 20),
    ("Pendulum-v1", True, 300_000, 20),
    ("MountainCar-v0", False, 300_000, 10),
    ("MountainCarContinuous-v0", False, 100_000, 5),
    ("FrozenLake-v1", False, 200_000, 200),
    ("Blackjack-v1", False, 100_000, 5000),
    ("Taxi-v4", False, 200_000, 50),
    ("CliffWalking-v1", False, 200_000, 1),
    ("rlbook/TMaze-v0", True, 50_000, 200),
    ("rlbook/ObjectSearch-v0", True, 200_000, 200),
    ("rlbook/CartPoleNoVelocity-v0", True, 200_000, 20),
]
A3C_RUNS = [
    ("CartPole-v1", False, 300_000, 20),
    ("Acrobot-v1", False, 100_000, 20),
    ("Pendulum-v1", True, 300_000, 20),
    ("rlbook/TMaze-v0", True, 50_000, 200),
    ("rlbook/ObjectSearch-v0", True, 200_000, 200),
]
PPO_RUNS = [
    ("CartPole-v1", False, 100_000, 20),
    ("Acrobot-v1", False, 200_000, 20),
    ("Pendulum-v1", False, 200_000, 100),
    ("Pendulum-v1", True, 200_000, 100),
    ("MountainCar-v0", False, 200_000, 10),
    ("MountainCarContinuous-v0", False, 100_000, 5),
    ("FrozenLake-v1", False, 100_000, 200),
    ("Taxi-v4", True, 150_000, 500),
    ("CliffWalking-v1", False, 100_000, 1),
    ("rlbook/CartPoleNoVelocity-v0", True, 100_000, 20),
]
TRPO_RUNS = [
    ("CartPole-v1", False, 100_000, 20),
    ("Acrobot-v1", False, 200_000, 20),
    ("Pendulum-v1", False, 200_000, 100),
    ("Pendulum-v1", True, 200_000, 100),
    ("FrozenLake-v1", False, 100_000, 200),
]
DQN_RUNS = [
    ("CartPole-v1", False, 60_000, 20),
    ("CartPole-v1", True, 60_000, 20),
    ("Acrobot-v1", False, 40_000, 20),
    ("FrozenLake-v1", False, 30_000, 200),
]
DDPG_RUNS = [("Pendulum-v1", tuned, 20_000, 50) for tuned in (False, True)]
SAC_RUNS = [("Pendulum-v1", tuned, 15_000, 50) for tuned in (False, True)]
RUNS = {
    "vpg": VPG_RUNS,
    "a2c": A2C_RUNS,
    "a3c": A3C_RUNS,
    "ppo": PPO_RUNS,
    "trpo": TRPO_RUNS,
    "dqn": DQN_RUNS,
    "ddpg": DDPG_RUNS,
    "td3": DDPG_RUNS,
    "sac": SAC_RUNS,
}


def scores(
    algorithm: str,
    task: str,
    tuned: bool,
    steps: int,
    episodes: int,
    seed: int,
) -> list[float]:
    """The mean deterministic return before training, and after it."""
    settings = rlbook.preset(algorithm, task) if tuned else {}
    agent, means = ALGORITHMS[algorithm](task, seed, "cpu", **settings), []
    for budget in (0, steps):
        agent.learn(budget, progress=False)
        returns = rlbook.evaluate(agent, None, episodes, seed, True, MAX_STEPS)
        means.append(round(float(returns.mean()), 2))
    return means


def measure(algorithm: str) -> None:
    rows: list[tuple[Any, ...]] = []
    raw = {}
    for run in RUNS[algorithm]:
        task, tuned, steps, episodes = run
        pairs = Parallel(-1)(
            delayed(scores)(algorithm, *run, seed) for seed in SEEDS
        )
        before, after = zip(*pairs, strict=True)
        name = f"{task}, preset" if tuned else task
        raw[name] = {"untrained": before, "trained": after}
        medians = statistics.median(before), statistics.median(after)
        rows.append(
            (name, f"{steps:,}", episodes, *medians, min(after), max(after))
        )
        print(rows[-1], flush=True)
    header = "task steps episodes untrained median worst best"
    record(f"learning_{algorithm}", header.split(), rows, raw)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "algorithm", nargs="?", choices=RUNS, help="default: all"
    )
    chosen = parser.parse_args().algorithm
    for algorithm in [chosen] if chosen else RUNS:
        measure(algorithm)


if __name__ == "__main__":
    main()
