"""The steps and the computation that PPO, DDPG, TD3 and SAC need."""

import math
import statistics
import time
from typing import Any

from joblib import Parallel, delayed

import rlbook
from benchmarks.record import record
from rlbook.cli.algorithms import ALGORITHMS

TASK, GOAL, SEEDS, EPISODES = "Pendulum-v1", -200, range(5), 30
# (steps between evaluations, evaluations). PPO's iteration is 1,024 steps.
SCHEDULES = {
    "PPO": (2048, 25),
    "DDPG": (1000, 15),
    "TD3": (1000, 15),
    "SAC": (1000, 15),
}


def curve(name: str, seed: int) -> dict[str, list[float]]:
    """Steps, CPU seconds of training, and the return, at each evaluation."""
    settings = rlbook.preset(name, TASK)
    agent = ALGORITHMS[name.lower()](TASK, seed, "cpu", **settings)
    (stretch, count), rows, seconds = SCHEDULES[name], [], 0.0
    for _ in range(count):
        began = time.process_time()
        agent.learn(stretch, progress=False)
        seconds += time.process_time() - began
        # The same starts for every run, since they decide much of a return.
        score = float(rlbook.evaluate(agent, None, EPISODES, seed=0).mean())
        rows.append((agent.steps, round(seconds, 2), round(score, 1)))
    columns = map(list, zip(*rows, strict=True))
    return dict(zip(("steps", "seconds", "returns"), columns, strict=True))


def needed(run: dict[str, list[float]], cost: str) -> float:
    """The cost at the first evaluation that reached the goal."""
    pairs = zip(run[cost], run["returns"], strict=True)
    return next((paid for paid, score in pairs if score >= GOAL), math.inf)


def main() -> None:
    rows: list[tuple[Any, ...]] = []
    raw = {}
    for name in SCHEDULES:
        runs = Parallel(-1)(delayed(curve)(name, seed) for seed in SEEDS)
        steps, seconds = (
            statistics.median(needed(run, cost) for run in runs)
            for cost in ("steps", "seconds")
        )
        last = statistics.median(run["returns"][-1] for run in runs)
        rows.append((name, f"{steps:,}", round(seconds, 1), last))
        raw[name] = runs
    header = (
        "agent",
        f"steps to first reach {GOAL}",
        "CPU seconds",
        "last return",
    )
    record("efficiency", header, rows, raw)


if __name__ == "__main__":
    main()
