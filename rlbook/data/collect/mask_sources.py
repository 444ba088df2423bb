"""Where an action mask comes from: the info, the observation or a method."""

import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlbook.core.mask_names import MASK_NAMES, mask_in
from rlbook.core.spaces import head_sizes
from rlbook.data.collect.masks import checked_masks, last_mask

_DOUBTFUL_NAMES = (
    *MASK_NAMES,
    *("mask", "masks", "legal_actions", "valid_actions", "avail_actions"),
)


def legal_actions(
    obs: Any, mask: Any, space: spaces.Space
) -> np.ndarray | None:
    """Booleans ``[1, choices]``, from ``mask`` or else from ``obs``."""
    given = _observed_mask(obs, space) if mask is None else mask
    return checked_masks([given], space)


def _observed_mask(obs: Any, space: spaces.Space) -> Any:
    mask = mask_in(obs)
    # A stack of frames holds a mask for each frame, and the last is of now.
    is_stack = isinstance(space, spaces.Discrete) and np.ndim(mask) == 2
    return mask[-1] if is_stack else mask


class MaskReader:
    """Finds the masks of one environment, which must have been reset."""

    def __init__(self, env: Any):
        self._env, self._actions = env, env.action_space
        self._takes_masks = has_discrete_part(env.action_space)
        names = MASK_NAMES if self._takes_masks else ()
        self.method = next((n for n in names if _can_ask(env, n)), None)
        if self.method and (wrapper := _changes_actions(env, self.method)):
            warnings.warn(
                f"{self.method} is not used, because {wrapper} changes the "
                f"actions; give that wrapper its own {self.method}",
                stacklevel=1,
            )
            self.method = None
        self._may_be_hidden = self._takes_masks and not self.method

    def read(self, obs: Any, info: Any, terminated: bool = False) -> Any:
        """The mask that goes with what the environment has just returned."""
        if not self._takes_masks:
            return None
        mask = mask_in(info) if info else None
        if mask is None and isinstance(obs, dict):
            mask = _observed_mask(obs, self._actions)
        if self._may_be_hidden:
            self._may_be_hidden = False
            if mask is None:
                _warn_of_a_hidden_mask(self._env)
        # A terminal state needs no mask, and the method may fail there.
        if mask is None and self.method and not terminated:
            return ask(self._env.get_wrapper_attr(self.method))
        return mask


def ask(source: Any) -> Any:
    """What a method returns, or an attribute's value."""
    return source() if callable(source) else source


def has_discrete_part(space: spaces.Space) -> bool:
    """Whether a mask can say anything about these actions."""
    try:
        return bool(head_sizes(space))
    except ValueError:  # a space that only another library's agent takes
        return False


def check_observed_mask(observations: Any, actions: spaces.Space) -> None:
    """Refuse a mask for bits that could only ever force every one of them."""
    part = mask_in(_as_dicts(observations))
    if not isinstance(actions, spaces.MultiBinary) or part is None:
        return
    if part.shape == actions.shape and np.max(getattr(part, "high", 1)) < 2:
        raise ValueError(
            "the observation's action mask holds only 0 and 1, which would "
            "force every bit of a MultiBinary action; let it hold 2 to leave "
            "a bit free, or rename it if it is not a mask"
        )


def warn_of_unused_masks(obs: Any, info: Any, space: spaces.Space) -> None:
    """Point out an entry that may be an action mask under another name."""
    if mask_in(obs) is not None or mask_in(info) is not None:
        return
    for place, value in (*_doubtful("obs", obs), *_doubtful("info", info)):
        if last_mask(value, space) is not None:
            warnings.warn(
                f"{place} looks like an action mask, but forbids no action; "
                "if it is one, return it as info['action_mask']",
                stacklevel=1,
            )


def _doubtful(place: str, entries: Any) -> Iterator[tuple[str, Any]]:
    for key, value in entries.items() if isinstance(entries, dict) else ():
        if key in _DOUBTFUL_NAMES:
            yield f"{place}[{key!r}]", value
        else:
            yield from _doubtful(f"{place}[{key!r}]", value)


def _as_dicts(space: Any) -> Any:
    if not isinstance(space, spaces.Dict):
        return space
    return {
        key: part if key in MASK_NAMES else _as_dicts(part)
        for key, part in space.items()
    }


def _can_ask(env: Any, name: str) -> bool:
    """Taxi's ``action_mask(state)`` is a helper, and needs an argument."""
    if not env.has_wrapper_attr(name):
        return False
    if callable(source := env.get_wrapper_attr(name)):
        try:
            inspect.signature(source).bind()
        except TypeError:
            return False
        except ValueError:  # compiled code may not tell its signature
            return True
    return not isinstance(source, bool)  # a flag is no mask


def _changes_actions(env: Any, name: str) -> str | None:
    """The wrapper, if any, that makes the mask under ``name`` misleading."""
    while isinstance(env, gym.Wrapper) and not hasattr(env, name):
        maps = isinstance(env, gym.ActionWrapper)
        if maps or env.action_space != env.env.action_space:
            return type(env).__name__
        env = env.env
    return None


def _warn_of_a_hidden_mask(env: Any) -> None:
    inner = getattr(env.unwrapped, "observation_space", None)
    if mask_in(_as_dicts(inner)) is not None:
        warnings.warn(
            "a wrapper hides the action mask in the observation, so no action "
            "is forbidden; remove it, since the agents take a Dict as it is",
            stacklevel=1,
        )
