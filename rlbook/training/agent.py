"""What every agent shares: its environments, acting, and saving."""

import math
import warnings
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlbook.core.actions import ActionMap
from rlbook.core.checks import NoCriticError, whole_number
from rlbook.core.files import PathLike
from rlbook.core.peer_names import refuse_policy_name
from rlbook.core.seeds import derive_seed, stream
from rlbook.core.spaces import Tree, observations_to_tensors, to_tensors
from rlbook.core.tensor_env import TensorEnv
from rlbook.data import Collector, Rollout, Tally
from rlbook.data.collect.collector import Policy
from rlbook.data.collect.device_collector import DeviceCollector
from rlbook.data.collect.mask_sources import legal_actions
from rlbook.data.collect.observation_checks import ObservationChecker
from rlbook.data.collect.sources import (
    AnyEnv,
    EnvSource,
    as_recipe,
    open_vector_env,
    recipe_for,
    versioned_id,
)
from rlbook.networks.encoders.custom import (
    CustomEncoder,
    EncoderSource,
    make_encoder,
)
from rlbook.networks.encoders.observation_scale import ObservationScale
from rlbook.training import warm_start
from rlbook.training.add_on import AddOn, checked_add_on
from rlbook.training.bonus import Bonus, checked_bonuses, is_a_setting
from rlbook.training.checkpoints.replay_store import ReplayStore
from rlbook.training.checks.chosen_actions import check_chosen
from rlbook.training.checks.flat_returns import FlatReturnsCheck
from rlbook.training.checks.observed_range import RangeCheck
from rlbook.training.checks.sizes import Sizes
from rlbook.training.checks.trained_spaces import space_layouts
from rlbook.training.config import AgentConfig
from rlbook.training.deployment.batches import (
    batch_masks,
    carried_memory,
    checked_batch,
)
from rlbook.training.deployment.saved_env import check_can_step, env_details
from rlbook.training.history import History
from rlbook.training.learner import Learner, Log, between_updates
from rlbook.training.optimizer import Adam
from rlbook.training.runtime import (
    is_heavy_work,
    resolve_device,
    seeded_torch,
    torch_threads,
)

# The steps over which a new agent's observation scales may move quickly.
_EARLY_STEPS = 100_000
_USUAL_LR = 1e-3


class Agent(Learner):
    """What every agent can do, and the base class for your own.

    A subclass defines ``build``, ``iterate`` and ``choose``, and
    ``state_values`` if it has a critic.

    Args:
        env: an environment id, a function that makes an environment, a
            vector environment, or one environment.
        seed: decides the whole run.
        device: ``"auto"``, or any device of torch.
        encoder: your own module from a batch of observations to features
            ``[B, F]``, or a function from the observation space to one.
        auxiliary: a self-supervised loss for the encoder of an image, such
            as ``rlbook.auxiliary.ATC()``.
        bonus: a reward for reaching new states, such as
            ``rlbook.exploration.RND()``. No reported return includes it.
        compile: run its ``compiled_methods`` as compiled code. Like
            ``device``, it is not saved.
        **settings: any field of the agent's config.

    Attributes:
        config_class: the class of its settings.
        config: the settings, frozen.
        steps: environment steps so far.
        history: one row for each iteration so far.
        observation_space: the space of one observation.
        action_space: the space of one action.
        device: where its networks belong.
        training_rng: the NumPy generator for every random draw in training.
        info_keys: entries of each step's info that a rollout carries in its
            ``extras``. Set it in ``build``.
        not_saved: names of attributes to leave out of a checkpoint. A
            subclass lists only its own.
        compiled_methods: names of the methods that ``compile=True``
            compiles, with all that they call.
    """

    config_class: ClassVar[Any] = AgentConfig
    compiled_methods: ClassVar[tuple[str, ...]] = "choose", "update"
    info_keys: tuple[str, ...] = ()
    not_saved: ClassVar[tuple[str, ...]] = (
        *("observation_space", "action_space", "info_keys", "_action_map"),
        *("_collector", "_recipe", "_env_id", "_owns_envs", "_replay_store"),
        *("_checker", "_range_check", "_returns_check", "_acting_memory"),
        *("_user_code", "_encoders", "_add_on", "_tally"),
        *("_batch_memory", "_env_details", "_bonus_settings"),
    )
    _base_columns = "steps", "episodes", "episode_return", "episode_length"
    # What a recurrent agent remembers of the episode that act is playing.
    _acting_memory: Tensor | None = None
    _batch_memory: Tensor | None = None  # the same for act_batch
    _memory_size = 0
    _has_seen_masks: bool | None = None  # None is unknown
    _add_on: Any = None
    _bonus_settings: Bonus | None = None
    _critic_steps = 0  # as start_from was given them
    # Set by an agent whose steps do not go through its own collector.
    _tally: Tally | None = None

    def __init__(
        self,
        env: EnvSource,
        seed: int = 0,
        device: str | torch.device = "auto",
        *,
        encoder: EncoderSource | None = None,
        auxiliary: AddOn | None = None,
        bonus: Bonus | None = None,
        compile: bool = False,
        **settings: Any,
    ):
        refuse_policy_name(env)
        if bonus is not None and is_a_setting(self.config_class):
            settings, bonus = settings | {"bonus": bonus}, None
        super().__init__(self.config_class.from_keywords(settings), seed)
        # Arguments such as encoder= are not saved; load needs them again.
        self._user_code = {} if encoder is None else {"encoder": encoder}
        self._bonus_settings = self._checked_bonus(bonus)
        envs = self._open_envs(as_recipe(env), settings)
        is_heavy = is_heavy_work(self.observation_space, self.config)
        self.device = resolve_device(device, is_heavy)
        # A stream of its own, so that act cannot change the training run.
        self._acting_rng = stream(self.seed, "acting")
        self._replay_store = ReplayStore()
        self._encoders: list[Any] = []
        with self._seeded("weights"):
            self.build()
        self._after_build()
        if auxiliary is not None:
            add_on, shared = checked_add_on(auxiliary), self._add_on_encoder()
            with self._seeded("auxiliary weights"):
                self._add_on = add_on.attach(self, shared)
        if bonus is not None:
            with self._seeded("bonus weights"):
                self.bonus = bonus.build(self.observation_space, self.device)
            self._returns_check.switch_off()
        self._first_weights = self._weights_checksum()
        self._is_pretrained = False
        self._collector = self._new_collector(envs)
        self._restart_episodes()
        self._start_compiling(compile)

    @abstractmethod
    def build(self) -> None:
        """Make the networks and optimisers, as attributes, on ``device``.

        Torch's global generator is seeded during this call.
        """

    @abstractmethod
    def choose(
        self, obs: Tree, mask: Tensor | None, rng: np.random.Generator | None
    ) -> Tensor:
        """A tensor of actions, for tensors of observations ``[N, ...]``.

        It explores with draws from ``rng``. If that is None, it gives the
        best actions. ``mask`` is true for the legal actions, or None if all
        are. Discrete actions are indices from 0, ``[N]``. Box actions are
        ``[N, D]``, with ±1 for the bounds.
        """

    def state_values(self, obs: Tree) -> Tensor:
        """V for a batch, ``[N]``, in the environment's reward units."""
        raise NoCriticError(
            f"{type(self).__name__} has no critic; rlbook.evaluate measures "
            "its return"
        )

    def learn(
        self,
        steps: float,
        progress: bool = True,
        *,
        eval_every: float = 0,
        eval_episodes: int = 10,
        eval_env: EnvSource | None = None,
        save_best: PathLike | None = None,
    ) -> History:
        """Train for ``steps`` more steps, rounded up to whole iterations.

        Returns the history of the whole run so far. After an interrupt it
        is still in ``agent.history``, and ``learn`` carries on from there.

        Args:
            steps: environment steps.
            progress: show a progress bar.
            eval_every: evaluate after each multiple of this many steps and at
                the end, and log the mean as ``eval_return``; 0 never does.
            eval_episodes: deterministic episodes in each evaluation.
            eval_env: where to play them; by default, a copy of the task.
            save_best: a file in which to keep the agent with the highest
                ``eval_return``. The best of many scores is too high an
                estimate, so evaluate that agent again. The file must be new,
                or hold the best agent of this run.
        """
        from rlbook.training.experiments import periodic_evaluation

        evaluation = None
        if whole_number("eval_every", eval_every):
            if save_best is not None:
                periodic_evaluation.check_can_replace(save_best, self.history)
            evaluation = periodic_evaluation.PeriodicEvaluation(
                self, eval_every, eval_episodes, eval_env, save_best
            )
        elif eval_env is not None or save_best is not None:
            raise ValueError("eval_env and save_best need eval_every=")
        # The package's own code never draws from the global streams, so they
        # can stay the environments' from one rollout to the next.
        is_built_in = type(self).__module__.startswith("rlbook.")
        is_built_in &= not (self._user_code or self._add_on or evaluation)
        is_built_in &= self._bonus_settings is None
        streams = (
            self._collector.global_streams if is_built_in else nullcontext
        )
        with streams(), closing(self.iterations(steps, progress)) as rows:
            for _ in evaluation.during(rows, steps) if evaluation else rows:
                pass
        return self.history.copy()

    def start_from(self, teacher: Any, critic_steps: float = 5000) -> None:
        """Take the policy of a ``BC`` or an ``IQL``, before any training.

        The agent's own policy is fitted to it, on the observations of its
        data. For the first ``critic_steps`` steps only the critic learns, and
        then the policy is released gradually. An agent with a replay buffer
        also gets the data, if they have rewards.
        """
        critic_steps = whole_number("critic_steps", critic_steps)
        warm_start.start_from(self, teacher)
        self._critic_steps = critic_steps

    def collect(self) -> Rollout:
        """Take ``rollout_steps`` steps in each environment, exploring."""
        policy, steps = self._training_policy(), self.config.rollout_steps
        rollout = self._collector.collect(policy, steps)
        if self._add_on:
            self._add_on.after_collect(self, rollout)
        if self._bonus_settings:
            bonuses = self._bonuses(rollout)
            self.log(bonus=bonuses.mean())
            rollout = self._add_to_rewards(rollout, bonuses)
        return rollout

    def to_env(self, actions: np.ndarray) -> Tree:
        """A batch of chosen actions, as the environment takes them."""
        return self._action_map(actions)

    def new_encoder(self) -> Any:
        """A module that turns observations into ``size`` features.

        It follows the settings, or holds a copy of the given ``encoder=``.
        """
        config, space = self.config, self.observation_space
        encoder = make_encoder(space, config.normalize_obs, **self._encoding())
        self._encoders.append(encoder)
        return encoder

    def update_normalizers(self, obs: Tree) -> None:
        """Add observations to the running statistics of the encoders.

        Call it after the iteration's updates, which must see the features that
        the policy acted on.
        """
        for encoder in self._encoders:
            encoder.update(obs, self._scale_speed())

    def step_size(self) -> float:
        """About how far one iteration can move a weight.

        The normalisers move at this pace. By default it is the least learning
        rate of the optimisers, which suits one update an iteration.
        """
        rates = [x.lr for x in self._optimizers().values()]
        return min(rates, default=getattr(self.config, "lr", _USUAL_LR))

    @torch.inference_mode()
    def act(
        self, obs: Any, deterministic: bool = True, mask: Any = None
    ) -> Any:
        """An action of the environment's space, for one observation.

        It is the most likely one, or with ``deterministic=False`` a draw
        from the policy. ``mask`` is as ``action_space.sample`` takes it.
        A recurrent agent remembers each call until ``reset``.
        """
        rng = self._rng_to_act(deterministic)
        legal = legal_actions(obs, mask, self.action_space)
        actions = self._act(self._batch_of_one(obs), legal, rng)
        return _first(actions, self.action_space)

    @torch.inference_mode()
    def act_batch(
        self,
        observations: Any,
        deterministic: bool = True,
        mask: Any = None,
        *,
        episode_starts: Any = None,
    ) -> Tree:
        """``act`` for many observations, in one pass of the network.

        The observations, their masks and the actions are stacked along a first
        axis, as in a vector environment. A recurrent agent keeps a memory for
        each row until ``reset``, or until ``episode_starts`` is true there.
        """
        rng, space = self._rng_to_act(deterministic), self.observation_space
        batch, count = checked_batch(observations, space, self._checker)
        legal = batch_masks(batch, mask, count, self.action_space)
        memory = carried_memory(self._batch_memory, episode_starts, count)
        with self._remembering(memory):
            actions = self._act(self._as_tensors(batch), legal, rng)
            self._batch_memory = self._acting_memory
        return actions

    def export(self, path: PathLike, mask: bool | None = None) -> None:
        """Write the deterministic policy as a ``.onnx`` or a ``.pt2`` file.

        The file runs without rlbook. It takes a batch of raw observations, and
        gives the environment's own actions. ``mask`` says whether it takes
        action masks too; by default it does if the environment gave any.
        """
        # Only now, since torch's exporter takes seconds to import.
        from rlbook.training.deployment.export import export

        export(self, path, mask)

    @torch.inference_mode()
    def value(self, obs: Any) -> float:
        """The discounted return expected from one observation.

        A recurrent agent takes it as the next of the episode in progress,
        and does not remember it: call this before ``act``.
        """
        return self.state_values(self._batch_of_one(obs)).item()

    def reset(self, seed: int | None = None) -> None:
        """Begin a new episode of acting, with the hidden state reset.

        ``seed`` fixes ``act``'s draws.
        """
        self._acting_memory = self._batch_memory = None
        if seed is not None:
            self._acting_rng = stream(whole_number("seed", seed), "acting")

    def check_can_compile(self) -> None:
        if self._add_on:
            raise ValueError(
                "compile=True does not work with auxiliary=, whose updates "
                "draw from a buffer; leave one of the two out"
            )

    def save(self, path: PathLike) -> None:
        """Write a checkpoint that :func:`rlbook.load` opens."""
        buffer = self._add_on.own_buffer() if self._add_on else None
        self._replay_store.write(path, self._checkpoint(), buffer)

    def close(self) -> None:
        """Close the environments that the agent made. It can still act."""
        if self._owns_envs:
            self._collector.envs.close()

    def __repr__(self) -> str:
        env = self._env_id or "..."
        name = type(self).__name__
        return f"{name}({env!r}, seed={self.seed}) after {self.steps:,} steps"

    def _checkpoint(self) -> dict[str, Any]:
        contents = super()._checkpoint() | {
            "env_id": self._env_id,
            "spaces": space_layouts(self._collector.envs),
            "wrappers": self._collector.statistics.state_dict(),
        }
        contents |= self._env_details
        if self._user_code:
            contents["own_code"] = list(self._user_code)
        if self._add_on:
            contents["auxiliary"] = self._add_on.state_dict()
        if self._bonus_settings:
            contents["bonus"] = self._bonus_settings.description()
        return contents

    def _restore(self, saved: dict[str, Any]) -> None:
        super()._restore(saved)
        self._replay_store.open(saved)
        self._collector.statistics.load_state_dict(saved.get("wrappers"))
        if self._add_on:
            self._add_on.load_state_dict(saved["auxiliary"])
        self._restart_episodes()

    @classmethod
    def _reopened(
        cls, env: Any, saved: dict[str, Any], data: Any, **keywords: Any
    ) -> Any:
        """A new agent, which ``load`` then restores from ``saved``."""
        if data is not None:
            raise TypeError(f"{cls.__name__} takes no data=")
        return cls(env, **keywords)

    def _for_evaluation(self, env: Any) -> Any:
        """A newly made environment, as the agent's constructor wraps one."""
        return env

    @property
    def _added_terms(self) -> tuple[str, ...]:
        """A name for what ``_add_to_rewards`` is given, if it is called."""
        return ("exploration",) if self._bonus_settings else ()

    def _bonuses(self, rollout: Rollout) -> Tensor:
        with torch.enable_grad():
            return checked_bonuses(self.bonus(rollout), rollout)

    def _add_to_rewards(self, rollout: Rollout, added: Tensor) -> Rollout:
        return rollout.replace(reward=rollout.reward + added)

    def _checked_bonus(self, bonus: Any) -> Bonus | None:
        if not isinstance(bonus, Bonus | None):
            raise TypeError(
                "a bonus is given as its settings, such as "
                f"rlbook.exploration.RND(), not {bonus!r}"
            )
        return bonus

    def _borrowed_env(self, env: EnvSource | None) -> Any:
        """A block in which it can play, as it does in an evaluation."""
        from rlbook.training.experiments.evaluation import borrowed_env

        return borrowed_env(self, env)

    def _open_envs(self, env: EnvSource, settings: dict[str, Any]) -> Any:
        def check_size(env: AnyEnv) -> None:
            Sizes(self, env).check_to_build()

        envs = open_vector_env(env, self.config.num_envs, check_size)
        self._owns_envs = not isinstance(env, AnyEnv)
        self._fit_config(envs.num_envs, settings)
        check_size(envs)
        self._recipe, self._env_id = recipe_for(env), versioned_id(env, envs)
        self._env_details = env_details(env)
        space = self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        unit = self.config.action_unit
        self._action_map = ActionMap(self.action_space, unit)
        self._checker = ObservationChecker(space)
        self._range_check: RangeCheck | None = RangeCheck(space)
        self._returns_check = FlatReturnsCheck(envs, unit)
        return envs

    def _new_collector(self, envs: Any) -> Collector | DeviceCollector:
        memory, keys = self._memory_size, self.info_keys
        if not isinstance(envs, TensorEnv):
            parts = envs, 0, self.device, self.to_env, memory, keys
            return Collector(*parts, seed_globals=True, float64=True)
        if keys:
            raise ValueError(f"a TensorEnv has no info, so no {keys[0]!r}")
        unit = self.config.action_unit
        return DeviceCollector(envs, self.device, memory, unit)

    @contextmanager
    def _seeded(self, purpose: str) -> Iterator[None]:
        seed = derive_seed(self.seed, purpose)
        with torch_threads(self.config.threads), seeded_torch(seed):
            yield

    def _networks(self) -> nn.ModuleList:
        parts = vars(self).values()
        return nn.ModuleList(x for x in parts if isinstance(x, nn.Module))

    def _after_build(self) -> None:
        layers = list(self._networks().modules())
        for layer in layers:
            if isinstance(layer, ObservationScale):
                layer.limit = self.config.clip_obs
        is_used = any(isinstance(x, CustomEncoder) for x in layers)
        if self._user_code and not is_used:
            raise TypeError(f"{type(self).__name__} does not take encoder=")

    def _encoding(self) -> dict[str, Any]:
        return {
            "encoder": self._user_code.get("encoder"),
            "convolve": self.config.convolve,
            "float_images": self.config.float_images,
            "cnn": self.config.cnn,
        }

    def _add_on_encoder(self) -> nn.Module:
        if len(self._encoders) != 1:
            raise TypeError(
                f"{type(self).__name__} does not take auxiliary=, which needs "
                "one encoder that one optimiser trains, as in A2C, PPO and "
                "the off-policy agents"
            )
        return self._encoders[0]

    def _training_policy(self) -> Policy:
        choose = between_updates(self.choose)
        if not self._choose_is_built_in():
            choose = partial(self._checked_choice, choose)
        rng = self.training_rng

        def with_memory(obs: Tree, mask: Any, memory: Tensor) -> Any:
            with self._remembering(memory):
                return choose(obs, mask, rng), {
                    "next_memory": self._acting_memory
                }

        if self._memory_size:
            return with_memory
        return lambda obs, mask: choose(obs, mask, rng)

    def _choose_is_built_in(self) -> bool:
        return str(type(self).choose.__module__).startswith("rlbook.")

    def _checked_choice(
        self, choose: Any, obs: Tree, mask: Any, rng: Any
    ) -> Tensor:
        actions = choose(obs, mask, rng)
        if not self._choose_is_built_in():
            check_chosen(actions, obs, mask, self)
        return actions

    @property
    def _uncompiled_choose(self) -> Any:
        """For batches of any size, each of which would be compiled anew."""
        return getattr(self.choose, "uncompiled", self.choose)

    def _rng_to_act(self, deterministic: Any) -> np.random.Generator | None:
        if isinstance(deterministic, list | tuple) or np.ndim(deterministic):
            raise TypeError(
                f"deterministic must be True or False, not {deterministic!r}; "
                "give a mask by name, as mask="
            )
        return None if deterministic else self._acting_rng

    def _act(self, obs: Tree, legal: np.ndarray | None, rng: Any) -> Tree:
        if legal is None and self._has_seen_masks:
            warnings.warn(
                "this agent was trained with action masks and has been given "
                "none, so it may choose an illegal action; pass mask=",
                stacklevel=4,
            )
        mask = None if legal is None else to_tensors(legal, self.device)
        actions = self._checked_choice(self._uncompiled_choose, obs, mask, rng)
        return self.to_env(actions.cpu().numpy())

    @contextmanager
    def _remembering(self, memory: Tensor | None) -> Iterator[None]:
        """Let ``choose`` start from this memory, and keep that of ``act``."""
        kept, self._acting_memory = self._acting_memory, memory
        try:
            yield
        finally:
            self._acting_memory = kept

    def _batch_of_one(self, obs: Any) -> Tree:
        return self._as_tensors(self._checker.stack([obs]))

    def _as_tensors(self, batch: Tree) -> Tree:
        if self._range_check:
            self._range_check.check(batch, self._networks)
        return observations_to_tensors(batch, self.device)

    def _scale_speed(self) -> float:
        """The fraction by which an observation's scale may now change.

        A change of scale changes what the network does, as a change of its
        first layer would. So it is held to the pace of the weights. Only a
        network that has learned little can afford more, and needs it, since
        its first observations cover little of the task.
        """
        if self._is_warming_up():
            return 0.0
        if self._is_pretrained:
            return self.step_size()
        if not self.steps:
            return math.inf
        return self.step_size() * (1 + _EARLY_STEPS / self.steps)

    def _is_warming_up(self) -> bool:
        """Whether a policy from ``start_from`` is still protected."""
        stages = warm_start.STAGES
        return bool(
            self._critic_steps and self.steps < stages * self._critic_steps
        )

    def _weights_checksum(self) -> int:
        """It tells whether the user has trained or replaced the weights."""
        checksum = 0
        for weight in self._networks().parameters():
            if weight.dim() > 1:  # not a bias or a log standard deviation
                array = weight.detach().float().cpu().numpy()
                checksum = zlib.crc32(array.tobytes(), checksum)
        return checksum

    def _check_before_training(self) -> None:
        check_can_step(self._collector.envs)
        Sizes(self, self._collector.envs).check_to_train()

    def _run_iteration(self) -> dict[str, float]:
        if not self._is_warming_up():
            return super()._run_iteration()
        with warm_start.policy_held_back(self, self._critic_steps):
            return super()._run_iteration()

    def _begin_iteration(self) -> None:
        super()._begin_iteration()
        if not self.steps:
            changed = self._weights_checksum() != self._first_weights
            self._is_pretrained = changed

    def _after_backward(self, optimizer: Adam, batch: Any) -> None:
        if self._add_on:
            self._add_on.after_backward(self, optimizer, batch)

    def _logged_values(self, returned: Log | None) -> dict[str, Any]:
        logged = super()._logged_values(returned)
        if self._add_on:
            logged |= self._add_on.after_iteration(self)
        return logged

    def _abandon_iteration(self) -> None:
        self._restart_episodes()  # the lost steps are not counted

    def _progress(self) -> dict[str, float]:
        tally = self._tally or self._collector.take_tally()
        if not tally.steps:
            raise RuntimeError(
                "iterate took no step in the environment, so learn would "
                "never end; call self.collect() in it"
            )
        self._has_seen_masks = bool(self._has_seen_masks) or tally.has_masks
        if not self._is_pretrained:
            self._returns_check.add(tally, self.steps + tally.steps)
        return tally.columns(self.steps)

    def _restart_episodes(self) -> None:
        self._collector.restart(derive_seed(self.seed, "envs", self.steps))

    def _fit_config(self, num_envs: int, settings: dict[str, Any]) -> None:
        """Adopt the number of environments that the user's own env has."""
        asked = settings.get("num_envs", num_envs)
        if asked != num_envs and not self._owns_envs:
            raise ValueError(
                f"num_envs is {asked}, but env holds {num_envs}; leave it "
                "out, or pass an id or a function"
            )
        if asked == num_envs and "rollout_steps" in settings:
            self.config = replace(self.config, num_envs=num_envs)
        else:
            self.config = self.config.with_num_envs(num_envs)


def _first(batch: Tree, space: spaces.Space) -> Any:
    """The first action of a batch, with a Discrete one as an int."""
    if isinstance(space, spaces.Dict):
        return {key: _first(batch[key], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_first, batch, space))
    action = np.asarray(batch[0])
    return int(action) if isinstance(space, spaces.Discrete) else action
