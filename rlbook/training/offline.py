"""The base of the agents that learn from data, and step no environment."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch

from rlbook.core.deferred_reads import batched_reads
from rlbook.core.limits import check_limit
from rlbook.data import Experience, Rollout, Tally, Transitions
from rlbook.data.collect.sources import EnvSource, open_env
from rlbook.networks import ClonedPolicy, TargetNetwork
from rlbook.training.config import (
    AnnealedSettings,
    NetworkConfig,
    redefault,
    setting,
)
from rlbook.training.deployment.saved_env import (
    env_details,
    id_of,
    is_stand_in,
)
from rlbook.training.recorded_data import DataAgent


@dataclass(frozen=True, kw_only=True)
class OfflineConfig(AnnealedSettings, NetworkConfig):
    """The settings of an :class:`OfflineAgent`."""

    activation: str = redefault(NetworkConfig, "activation", "relu")
    batch_size: int = setting(256, "transitions in an update", low=1)
    iteration_updates: int = setting(100, "updates in one iteration", low=1)
    max_grad_norm: float = setting(
        10.0, "clip each gradient's norm to this; 0 turns clipping off"
    )
    save_replay: bool = setting(True, "save the data with each checkpoint")

    num_envs: ClassVar[int] = 1
    rollout_steps: ClassVar[int] = 1

    def with_num_envs(self, num_envs: int) -> Self:
        """The same settings, since no environment is stepped."""
        return self


class OfflineAgent(DataAgent):
    """An agent that learns from fixed data. Its steps are updates.

    A subclass defines ``build`` and ``choose``, and an ``iterate`` that goes
    through ``sample_batches``. The statistics that standardise its inputs are
    taken from the data once, after ``build``.

    Args:
        data: an :class:`~rlbook.data.Experience`.
        seed: decides the whole run.
        device: ``"auto"``, or any device of torch.
        env: where to evaluate it, if not in ``data.env``. Training never
            uses it.
        **keywords: ``encoder``, ``compile`` and settings, as for any agent.

    Attributes:
        needs: the fields that the data must have.
    """

    config_class: ClassVar[Any] = OfflineConfig
    needs: ClassVar[tuple[str, ...]] = ("action",)
    _step_name = "updates"

    def __init__(
        self,
        data: Experience,
        seed: int = 0,
        device: str | torch.device = "auto",
        *,
        env: EnvSource | None = None,
        **keywords: Any,
    ):
        stand_in = self._take_data(data)
        data.require(type(self).__name__, *self.needs)
        super().__init__(stand_in, seed, device, **keywords)
        if env is not None:
            opened = open_env(env)
            if opened is not env:
                opened.close()
            self._check_fits_data(opened)
        env = data.env if env is None else env
        self._recipe: Any = None if is_stand_in(env) else env
        self._env_id, self._env_details = id_of(env), env_details(env)
        self._has_seen_masks = "mask" in data.fields

    def new_policy(self) -> ClonedPolicy:
        """A policy with an encoder of its own, on ``device``."""
        layers = self.config.hidden, self.config.activation
        policy = ClonedPolicy(self.new_encoder(), self.action_space, *layers)
        return policy.to(self.device)

    def sample_batches(self) -> Iterator[Transitions]:
        """The batches of one iteration."""
        config = self.config
        gamma = getattr(config, "gamma", 1.0)
        return self.draw(config.iteration_updates, config.batch_size, gamma)

    def update_statistics(self, batch: Transitions) -> None:
        """Add some of the data to the statistics, before training."""
        for encoder in self._encoders:
            encoder.update(batch.obs)
        for part in self._networks():
            if isinstance(part, ClonedPolicy) and part.action_scale:
                part.action_scale.update(batch.action)

    def collect(self) -> Rollout:
        """An offline agent has no environment to collect from."""
        raise TypeError("an offline agent learns from self.sample_batches()")

    def __repr__(self) -> str:
        name, data = type(self).__name__, self._data
        return f"{name}({data}, seed={self.seed}) after {self.steps:,} updates"

    def _checked_bonus(self, bonus: Any) -> None:
        if bonus is not None:
            name = type(self).__name__
            raise TypeError(f"{name} collects no steps, so it takes no bonus=")

    def _after_build(self) -> None:
        super()._after_build()
        check_limit("batch_size", self.config.batch_size)
        with self._seeded("statistics"), batched_reads(self.device):
            for batch in self._batches_for_statistics():
                self.update_statistics(batch)
        for part in self._networks():
            if isinstance(part, TargetNetwork):
                part.sync()

    def _fit_config(self, num_envs: int, settings: dict[str, Any]) -> None:
        """There is no number of environments to adopt."""

    def _check_before_training(self) -> None:
        self._check_data()

    def _progress(self) -> dict[str, float]:
        return Tally(self.config.iteration_updates).columns(self.steps)
