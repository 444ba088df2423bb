"""Imitation, offline RL and DPO, each against a known answer, over 5 seeds."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed

import rlbook
from benchmarks.record import record
from rlbook import equations
from rlbook.agents import DPO
from rlbook.data import Experience, Sequences, enumerate_sequences
from rlbook.envs import PointMaze, maze_trips, molecules
from rlbook.networks import SequenceModel

SEEDS, EPISODES = range(5), 50
PENDULUM, MAZE = "Pendulum-v1", "rlbook/PointMaze-v0"


class SwingUp:
    """Pumps energy into the pendulum, and holds it near the top."""

    def __init__(self, torque: float = 2.0):
        self._torque = torque

    def act(self, obs: np.ndarray, deterministic: bool = True) -> np.ndarray:
        cos, sin, speed = obs
        if cos > 0.8:
            return np.clip([-10 * np.arctan2(sin, cos) - 2 * speed], -2, 2)
        push = 5 * (1 - cos - speed**2 / 30) * np.copysign(1, speed)
        return self._torque * np.clip([push], -1, 1)


def score(agent: Any, env: Any, seed: int, episodes: int = EPISODES) -> float:
    return rlbook.evaluate(agent, env, episodes, seed).mean().item()


def imitation(seed: int) -> dict[str, float]:
    """Ten of the expert's episodes. All are tested on the same starts."""
    data = Experience.record(SwingUp(), 2000, PENDULUM, seed)
    states = data.replace(action=None, reward=None)
    gail = rlbook.GAIL(
        PENDULUM, states, seed, **rlbook.preset("gail", PENDULUM)
    )
    gail.learn(150_000, progress=False)
    clone = rlbook.BC(data, seed)
    clone.learn(3000, progress=False)
    agents = {"expert": SwingUp(), "GAIL from states": gail, "BC": clone}
    return {name: score(x, PENDULUM, seed) for name, x in agents.items()}


class OfflineTD3(rlbook.TD3):
    """TD3's own update, on batches of fixed data."""

    updates = 0

    def fit(self, data: Experience, updates: int) -> None:
        """Take that many steps."""
        self.update_normalizers(torch.tensor(data.arrays()["obs"]))
        self.target_critic.sync()
        buffer = data.buffer.reader(self.seed)
        for _ in range(updates):
            self.update(buffer.sample(256, self.config.gamma))
            self.updates += 1


def stitching(seed: int) -> dict[str, float]:
    """The share of episodes that reach the goal, after 2,000 updates."""
    maze, settings = PointMaze(), rlbook.preset("iql", MAZE)
    both = maze.observation_space, maze.action_space
    trips: Any = maze_trips(seed=seed)
    data = Experience(*both, **trips)
    agents: dict[str, Any] = {
        "IQL": rlbook.IQL(data, seed, **settings),
        "BC": rlbook.BC(data, seed, lr=3e-3, anneal_steps=2000),
    }
    for agent in agents.values():
        agent.learn(2000, progress=False)
    agents["TD3"] = OfflineTD3(MAZE, seed, gamma=0.95, tau=0.1)
    agents["TD3"].fit(data, 2000)
    return {name: score(x, MAZE, seed) for name, x in agents.items()}


def handing_over(seed: int) -> dict[str, float]:
    """From a clone of a weak expert. "Worst" is the lowest of 15 scores."""
    data = Experience.record(SwingUp(0.7), 4000, PENDULUM, seed)
    clone = rlbook.BC(data, seed)
    clone.learn(1500, progress=False)
    found = {"clone": score(clone, PENDULUM, seed, 20)}
    for kind, steps in (rlbook.PPO, 4000), (rlbook.SAC, 1000):
        name = kind.__name__
        for label, critic_steps in ("", 5000), (", critic_steps=0", 0):
            agent = kind(PENDULUM, seed, **rlbook.preset(name, PENDULUM))
            agent.start_from(clone, critic_steps)
            scores = []
            for _ in range(15):
                agent.learn(steps, progress=False)
                scores.append(score(agent, PENDULUM, seed, 20))
            found[f"{name}{label}: worst of the first 5"] = min(scores[:5])
            found[f"{name}{label}: worst"] = min(scores)
            found[f"{name}{label}: last"] = scores[-1]
    return found


def preferences(seed: int) -> dict[str, float]:
    """The KL to the optimum, on chapter 9's strings of up to four symbols."""
    torch.manual_seed(seed)
    reference, rng = _pretrained(seed), np.random.default_rng(seed)
    listed = enumerate_sequences([molecules.END], 8, molecules.END, 4)
    strings = listed.completions(molecules.END)
    texts = map(molecules.decode, strings)
    rewards = torch.tensor(
        [x.count("O") + x.count("N") for x in texts]
    ).float()

    @torch.no_grad()
    def log_probs(model: Any) -> torch.Tensor:
        return listed.log_probs(model(listed.tokens[:, :-1])).sum(1)

    start = log_probs(reference)
    drawn = torch.multinomial(start.exp(), 160_000, True).view(2, -1)
    gaps = rewards[drawn[0]] - rewards[drawn[1]]
    wins = torch.tensor(rng.random(len(gaps))) < gaps.sigmoid()
    rows = drawn.where(wins, drawn.flip(0)).T.tolist()
    pairs = [([molecules.END], strings[i], strings[j]) for i, j in rows]
    settings: Any = {"max_tokens": 4, "pairs": 512, "batch_size": 1024}
    learner = DPO(
        reference, pairs, seed, kl_coef=0.5, anneal_steps=240_000, **settings
    )
    learner.learn(240_000, progress=False)
    optimum = equations.regularized_optimum(start, rewards, 0.5)
    found = {"reference": start, "DPO": log_probs(learner.model)}
    return {
        k: equations.categorical_kl(x, optimum).item()
        for k, x in found.items()
    }


def _pretrained(seed: int) -> SequenceModel:
    corpus = molecules.sample(5000, seed)
    tokens = torch.tensor(
        [molecules.encode(f"${x}".ljust(17, "$")) for x in corpus]
    )
    mask = torch.arange(16) <= torch.tensor(list(map(len, corpus)))[:, None]
    model = SequenceModel(len(molecules.SYMBOLS))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for rows in torch.randint(len(corpus), (400, 64)):
        batch = Sequences(tokens[rows], mask[rows])
        log_probs = batch.log_probs(model(batch.tokens[:, :-1]))
        optimizer.zero_grad()
        (-equations.masked_mean(log_probs, batch.mask)).backward()
        optimizer.step()
    return model


# For each table: what measures one seed, and the decimals to show.
TABLES: dict[str, tuple[Callable[[int], dict[str, float]], int]] = {
    "imitation": (imitation, 0),
    "stitching": (stitching, 2),
    "handing_over": (handing_over, 0),
    "preferences": (preferences, 3),
}


def run_tables(tables: dict[str, Any], description: str | None) -> None:
    """Measure and store the tables that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "table", nargs="?", choices=tables, help="default: all"
    )
    chosen = parser.parse_args().table
    for table in [chosen] if chosen else tables:
        measure, decimals = tables[table]
        found = Parallel(-1)(delayed(measure)(seed) for seed in SEEDS)
        raw = {name: [each[name] for each in found] for name in found[0]}
        rows = [
            (name, *(f"{x:z.{decimals}f}" for x in (np.mean(values), *values)))
            for name, values in raw.items()
        ]
        header = "", "mean", *(f"seed {seed}" for seed in SEEDS)
        record(table, header, rows, raw)


if __name__ == "__main__":
    run_tables(TABLES, __doc__)
