"""An agent's recorded data: drawing batches from them, and saving them."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from rlbook.core.actions import PolicyActions
from rlbook.core.files import PathLike
from rlbook.core.spaces import observations_to_tensors, tree_map
from rlbook.data import Experience, Transitions
from rlbook.data.usual_range import usual_range
from rlbook.networks.normalizer import RunningNormalizer
from rlbook.training.agent import Agent
from rlbook.training.checks.trained_spaces import check_spaces, space_layouts
from rlbook.training.deployment.saved_env import (
    MissingEnv,
    is_stand_in,
    space_of,
)

_ROWS_AT_ONCE, _ROWS_FOR_STATISTICS = 1024, 100_000


class DataAgent(Agent):
    """An agent that has an :class:`~rlbook.data.Experience`."""

    not_saved: ClassVar[tuple[str, ...]] = (
        "_data",
        "_policy_actions",
        "_scales_fit",
    )
    _data: Experience
    _scales_fit = True

    @property
    def data(self) -> Experience:
        """What it learns from. A checkpoint's copy is read on first use."""
        if not len(self._data.buffer):
            self._replay_store.fill(self._data.buffer)
        if not len(self._data.buffer):
            raise ValueError(
                "this agent was saved without its data; to train it further, "
                "give them to rlbook.load as data="
            )
        return self._data

    def draw(
        self, count: int, batch_size: int, gamma: float = 1.0
    ) -> Iterator[Transitions]:
        """``count`` random batches, with actions as ``choose`` gives them."""
        seed = int(self.training_rng.integers(2**62))
        reader = self.data.buffer.reader(seed, self.device)
        return map(
            self._converted, reader.sample_many(count, batch_size, gamma, 1)
        )

    def save(self, path: PathLike, replay: bool | None = None) -> None:
        """Write a checkpoint that :func:`rlbook.load` opens.

        The data are saved as an off-policy agent's replay buffer is.
        """
        keeps = self.config.save_replay if replay is None else replay
        if keeps:
            self._replay_store.fill(self._data.buffer)
        buffer = (
            self._data.buffer if keeps and len(self._data.buffer) else None
        )
        self._replay_store.write(
            path, self._checkpoint(), buffer, bool(replay)
        )

    def _take_data(self, data: Experience) -> MissingEnv:
        """Keep ``data``. The result has their spaces."""
        if not isinstance(data, Experience):
            raise TypeError(
                f"{type(self).__name__} learns from an rlbook.data.Experience,"
                f" not from {data!r:.60}; make one from arrays, with record, "
                "or with from_minari"
            )
        self._data = data
        return MissingEnv(data.observation_space, data.action_space, "")

    def _check_fits_data(self, env: Any) -> None:
        layouts = space_layouts(self._take_data(self._data))
        check_spaces(env, layouts, "the Experience", "was recorded with")

    def _open_envs(self, env: Any, settings: dict[str, Any]) -> Any:
        envs = super()._open_envs(env, settings)
        self._check_fits_data(envs)
        unit = self.config.action_unit
        self._policy_actions = PolicyActions(self.action_space, unit)
        return envs

    def _converted(self, batch: Transitions) -> Transitions:
        return batch.replace(action=self._policy_actions(batch.action))

    def _batches_for_statistics(self) -> Iterator[Transitions]:
        """Each row once, up to a limit. A loaded agent has its statistics.

        Glitches are clipped. The first batch has the ends of each entry's
        range, or a running scale would take a rare value for a glitch.
        """
        buffer = self._data.buffer
        if not len(buffer):
            return
        order = np.random.default_rng(0).permutation(len(buffer))
        ends = usual_range(buffer, order)
        ends = tree_map(lambda x: x.numpy(), ends)
        order, reader = (
            order[:_ROWS_FOR_STATISTICS],
            buffer.reader(0, self.device),
        )

        def batch(rows: np.ndarray, obs: Any) -> Transitions:
            obs = observations_to_tensors(obs, self.device)
            return self._converted(reader.windows(rows)).replace(obs=obs)

        yield batch(order[[0, -1]], ends)
        for start in range(0, len(order), _ROWS_AT_ONCE):
            rows = order[start : start + _ROWS_AT_ONCE]
            obs = buffer.steps(rows).obs
            yield batch(
                rows, tree_map(lambda x, y: x.numpy().clip(*y), obs, ends)
            )

    def _add_on_encoder(self) -> nn.Module:
        raise TypeError(f"{type(self).__name__} does not take auxiliary=")

    def _checkpoint(self) -> dict[str, Any]:
        return super()._checkpoint() | {"data": self._data._description()}

    def _restore(self, saved: dict[str, Any]) -> None:
        if not len(self._data.buffer):
            return super()._restore(saved)
        # Data that were given replace the file's. The saved scales stay.
        before = self._spreads()
        super()._restore({k: x for k, x in saved.items() if "replay" not in k})
        pairs = zip(before, self._spreads(), strict=True)
        self._scales_fit = not any(
            (new > 100 * old).any() for new, old in pairs
        )

    def _spreads(self) -> list[Tensor]:
        scales = self._networks().modules()
        return [
            x.std.clone()
            for x in scales
            if isinstance(x, RunningNormalizer)
            and x.name in ("observation", "action")
        ]

    def _check_before_training(self) -> None:
        self._check_data()
        super()._check_before_training()

    def _check_data(self) -> None:
        if len(self.data) and not self._scales_fit:
            raise ValueError(
                "an observation or an action varies over 100 times as much in "
                "the new data as in the old, so the saved scales do not fit; "
                "train a new agent on both, as in BC(old + new)"
            )

    @classmethod
    def _reopened(
        cls, env: Any, saved: dict[str, Any], data: Any, **keywords: Any
    ) -> Any:
        if data is None:
            observations, actions = map(space_of, saved["spaces"].values())
            data = Experience._unfilled(observations, actions, saved["data"])
            data.env = None if is_stand_in(env) else env
        return cls(env=env, data=data, **keywords)
