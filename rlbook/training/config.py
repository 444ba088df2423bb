"""Settings that carry their own meaning and range."""

import math
from collections.abc import Collection
from dataclasses import Field, dataclass, field, fields, replace
from inspect import get_annotations
from typing import Any, Self

import numpy as np

from rlbook.core.checks import one_of, real_number, suggestion, whole_number
from rlbook.core.peer_names import peer_remedy
from rlbook.networks.encoders.images import CNNS
from rlbook.networks.layers import ACTIVATIONS
from rlbook.training.optimizer import LinearSchedule


def setting(
    default: Any,
    meaning: str,
    low: float = 0,
    high: float = math.inf,
    positive: bool = False,
    choices: Collection[str] = (),
    names: bool = False,
    fixed: bool = False,
) -> Any:
    """A field of a config. Its checks, flag and manual entry come from here.

    Args:
        default: a bool, an int, a float, a string, or a tuple of ints.
        meaning: its line in the manual and in ``--help``.
        low: the least that a number may be.
        high: the most that a float may be.
        positive: refuse a float of 0.
        choices: the strings that are allowed; by default, any.
        names: it is a tuple of different strings.
        fixed: it shapes the networks or their first weights, so ``load``
            cannot change it.
    """
    limits = {"low": low, "high": high, "positive": positive}
    rules = {"meaning": meaning, "choices": choices, "names": names, **limits}
    return field(default=default, metadata=rules | {"fixed": fixed})


def redefault(config_class: type, name: str, default: Any) -> Any:
    """An inherited setting, with another default."""
    (spec,) = (spec for spec in fields(config_class) if spec.name == name)
    return field(default=default, metadata=spec.metadata)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen set of fields, each checked against its declaration."""

    def __post_init__(self) -> None:
        # Plain Python values, so that a NumPy scalar can be saved too.
        for spec in fields(self):
            value = _checked(
                _declaration(type(self), spec), getattr(self, spec.name)
            )
            object.__setattr__(self, spec.name, value)

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Like the constructor, but a misspelt name gets a suggestion."""
        cls.check_names(keywords, ["seed", "device", "compile"])
        return cls(**keywords)

    @classmethod
    def check_names(
        cls, given: Collection[str], others: Collection[str]
    ) -> None:
        """Refuse unknown names. A suggestion may be one of the ``others``."""
        _check_is_dataclass(cls)
        names = [spec.name for spec in fields(cls)]
        for name in given:
            if name not in names:
                if name in others:
                    kind = cls.__name__.removesuffix("Config")
                    raise TypeError(f"{kind} does not take {name}=")
                known = [*names, *others]
                remedy = peer_remedy(name, known) or suggestion(name, known)
                raise TypeError(f"unknown setting {name!r}; {remedy}")

    @classmethod
    def is_fixed(cls, name: str) -> bool:
        """Whether a trained agent must keep this setting."""
        (spec,) = (spec for spec in fields(cls) if spec.name == name)
        return _declaration(cls, spec).metadata.get("fixed", False)


@dataclass(frozen=True, kw_only=True)
class LearnerConfig(Settings):
    """The settings of anything that trains."""

    threads: int = setting(1, "CPU threads for torch while training", low=1)


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(LearnerConfig):
    """The settings of an agent's networks, and of their inputs and outputs."""

    hidden: tuple[int, ...] = setting(
        (64, 64), "widths of the hidden layers", low=1, fixed=True
    )
    activation: str = setting(
        "tanh",
        "between the layers: tanh or relu",
        choices=ACTIVATIONS,
        fixed=True,
    )
    normalize_obs: bool = setting(
        True,
        "standardise Box observations by their running moments",
        fixed=True,
    )
    clip_obs: float = setting(
        10.0, "largest size of a standardised observation", low=2, fixed=True
    )
    convolve: bool = setting(
        True,
        "give each image a convolutional network, and do not flatten it",
        fixed=True,
    )
    cnn: str = setting(
        "fitted",
        "that network: fitted to the image's size, with a dense layer; or "
        "the convolutions of nature (DQN's) or small (data-efficient "
        "Rainbow's), which hidden follows",
        choices=("fitted", *CNNS),
        fixed=True,
    )
    float_images: bool = setting(
        True,
        "take a Box of floats for an image, if it looks like one",
        fixed=True,
    )
    action_unit: float = setting(
        0.0,
        "size of a large Box action, if the bounds are far wider; 0 takes "
        "half the distance between the bounds",
        fixed=True,
    )


@dataclass(frozen=True, kw_only=True)
class AgentConfig(NetworkConfig):
    """The settings of every agent that steps an environment."""

    gamma: float = setting(0.99, "discount factor", high=1)
    num_envs: int = setting(20, "environments stepped together", low=1)
    rollout_steps: int = setting(
        25, "steps of each environment in one iteration", low=1
    )

    def with_num_envs(self, num_envs: int) -> Self:
        """The same steps an iteration, from another number of environments."""
        steps = math.ceil(self.num_envs * self.rollout_steps / num_envs)
        return replace(self, num_envs=num_envs, rollout_steps=steps)


@dataclass(frozen=True, kw_only=True)
class AnnealedSettings(Settings):
    """A learning rate that may move linearly."""

    lr: float = setting(1e-3, "learning rate", positive=True)
    anneal_steps: int = setting(
        0, "steps over which lr moves linearly to final_lr; 0 keeps it"
    )
    final_lr: float = setting(1e-5, "learning rate after anneal_steps")

    @property
    def lr_schedule(self) -> LinearSchedule:
        """The learning rate as a function of the steps so far."""
        return LinearSchedule(self.lr, self.final_lr, self.anneal_steps)


def _check_is_dataclass(kind: Any) -> None:
    """Refuse a default that the dataclass would ignore."""
    for parent in kind.__mro__:
        is_decorated = "__dataclass_fields__" in vars(parent)
        declared = get_annotations(parent) if is_decorated else ()
        for name, value in vars(parent).items():
            is_field = name in kind.__dataclass_fields__
            if (is_field or isinstance(value, Field)) and name not in declared:
                raise TypeError(
                    f"to declare {name!r}, give it a type annotation, and put "
                    "@dataclass(frozen=True, kw_only=True) above "
                    + parent.__name__
                )


def _declaration(kind: type, spec: Field) -> Field:
    """A setting that was only given a new default keeps its checks."""
    found = (vars(x).get("__dataclass_fields__", {}) for x in kind.__mro__)
    specs = (each[spec.name] for each in found if spec.name in each)
    return next((x for x in specs if "meaning" in x.metadata), spec)


def _checked(spec: Field, value: Any) -> Any:
    if "meaning" not in spec.metadata:  # a plain field of a user's subclass
        return value
    name, low, high = spec.name, spec.metadata["low"], spec.metadata["high"]
    if isinstance(spec.default, bool):
        if not isinstance(value, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {value!r}")
        return bool(value)
    if isinstance(spec.default, str):
        return one_of(name, value, spec.metadata["choices"] or [str(value)])
    if spec.metadata.get("names"):
        return _names(name, value)
    if isinstance(spec.default, tuple):
        if not isinstance(value, tuple | list | np.ndarray):
            raise TypeError(
                f"{name} must be a tuple such as {spec.default}, not {value!r}"
            )
        return tuple(whole_number(f"each of {name}", v, low) for v in value)
    if isinstance(spec.default, int) and spec.type not in (float, "float"):
        return whole_number(name, value, low)
    number = real_number(name, value, low, high)
    if spec.metadata["positive"] and number == 0:
        raise ValueError(f"{name} must be above 0")
    return number


def _names(name: str, value: Any) -> tuple[str, ...]:
    is_sequence = isinstance(value, tuple | list)
    if not (is_sequence and all(isinstance(item, str) for item in value)):
        raise TypeError(
            f'{name} must be a tuple of names, such as ("cost",), '
            f"not {value!r}"
        )
    if len(set(value)) < len(value):
        raise ValueError(f"{name} holds a name twice: {value!r}")
    return tuple(map(str, value))
