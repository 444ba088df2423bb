"""Starting and stopping the copies of an agent that run in other processes."""

import io
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from torch import Tensor, nn

from rlbook.agents.parallel.shared_weights import SharedModel
from rlbook.agents.parallel.worker_processes import Workers
from rlbook.core.checks import whole_number
from rlbook.core.seeds import derive_seed
from rlbook.core.spaces import (
    Tree,
    batch_to_tensors,
    observations_to_tensors,
    tree_map,
)
from rlbook.data import Rollout
from rlbook.data.collect.sources import registrations
from rlbook.training import Adam, OnPolicyAgent
from rlbook.training.history import logged_number
from rlbook.training.runtime import torch_threads


class AsyncAgent(OnPolicyAgent):
    """Has ``config.workers`` copies of itself call ``work``, in processes."""

    network_optimizer: Adam
    work: Any  # takes the SharedModel, updates it once, and returns a rollout
    not_saved = "_running", "_goal", "_last_steps"
    _last_steps: dict[str, Tree] | None = None  # those that the bonus saw
    _running: tuple[Workers, SharedModel] | None = None

    def next_update(self) -> tuple[dict[str, float], Tree, SharedModel]:
        """The log and observations of the next ``work``, and the model."""
        workers, shared = self._running or self._start_workers()
        size = self.config.num_envs * self.config.rollout_steps
        workers.keep_busy(max(1, math.ceil((self._goal - self.steps) / size)))
        log, self._tally, obs, steps = workers.next_result()
        if steps is not None:
            # This copy sees all the steps. It is saved, and workers start
            # from it, but while they run each sees only its own steps.
            super()._bonuses(Rollout(**batch_to_tensors(steps, self.device)))
        return log, observations_to_tensors(obs, self.device), shared

    def iterations(
        self, steps: float, progress: bool = True
    ) -> Generator[dict[str, float], None, None]:
        """``learn`` as a loop. The workers last as long as it does."""
        self._goal = self.steps + whole_number("steps", steps)
        try:
            yield from super().iterations(steps, progress)
        finally:
            self._stop_workers()

    def close(self) -> None:
        """End any workers, and close the environments. It can still act."""
        self._stop_workers()
        super().close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy that is made inside the loop gets no workers."""
        return vars(self) | {"_running": None}

    def _add_on_encoder(self) -> nn.Module:
        raise TypeError(f"{type(self).__name__} does not take auxiliary=")

    def _bonuses(self, rollout: Rollout) -> Tensor:
        self._last_steps = tree_map(Tensor.numpy, rollout.parts())
        return super()._bonuses(rollout)

    def _start_workers(self) -> tuple[Workers, SharedModel]:
        envs, count = self._collector.envs, self.config.workers
        if self._collector.statistics.state_dict()["obs_rms"]:
            raise ValueError(
                "each A3C worker would keep its own statistics for "
                "NormalizeObservation, and they would be lost; remove the "
                "wrapper, since the agent standardises observations itself"
            )
        keywords: Any = asdict(self.config) | self._user_code
        if self._is_compiled:
            keywords["compile"] = True
        visited = None
        if self._bonus_settings:
            keywords["bonus"] = self._bonus_settings
            # As bytes, or the processes would share its tensors' memory.
            torch.save(self.bonus.state_dict(), visited := io.BytesIO())
        make_agent = partial(
            type(self), self._recipe or envs, device="cpu", **keywords
        )
        setup = partial(
            _worker,
            make_agent,
            registrations(envs),
            self.seed,
            self.steps,
            visited,
        )
        shared = SharedModel(self.network, self.network_optimizer, count)
        self._running = Workers(count, setup, shared), shared
        return self._running

    def _stop_workers(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running[0].close()

    def _work_and_report(self, shared: SharedModel) -> Any:
        obs = tree_map(Tensor.numpy, self.work(shared).obs)
        log = {
            k: logged_number(k, x)
            for k, x in self._iteration_log.take().items()
        }
        log["worker"] = shared.worker
        return log, self._collector.take_tally(), obs, self._last_steps


@contextmanager
def _worker(
    make_agent: Callable[..., AsyncAgent],
    specs: dict[str, EnvSpec],
    seed: int,
    steps: int,
    visited: io.BytesIO | None,
    index: int,
    shared: SharedModel,
) -> Iterator[Callable[[], Any]]:
    """Inside a worker: its own agent, environments and random streams."""
    gym.registry.update(specs)
    # The first keeps the run's seed, so that alone it repeats A2C's run.
    seed = derive_seed(seed, "worker", index) if index else seed
    agent = make_agent(seed=seed)
    agent.steps, shared.worker = steps, index
    if visited is not None:
        # The parent wrote it just now, perhaps from a GPU.
        visited.seek(0)
        state = torch.load(visited, "cpu", weights_only=False)
        agent.bonus.load_state_dict(state)
    agent._restart_episodes()
    agent.training_rng = np.random.default_rng(
        derive_seed(seed, "training", steps)
    )
    with closing(agent), torch_threads(agent.config.threads):
        yield partial(agent._work_and_report, shared)
