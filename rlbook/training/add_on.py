"""How something extra, such as an auxiliary loss, joins an agent's training.

An add-on enters through ``collect`` and ``descend``, so no agent names it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

from rlbook.data import ReplayBuffer, Rollout
from rlbook.training.config import Settings
from rlbook.training.learner import subclasses_by_name
from rlbook.training.optimizer import Adam


class AttachedAddOn(Protocol):
    """What an agent calls on its add-on."""

    def after_collect(self, agent: Any, rollout: Rollout) -> None:
        """See a new rollout."""

    def after_backward(self, agent: Any, optimizer: Adam, batch: Any) -> None:
        """Add to the gradient that ``optimizer`` is about to follow."""

    def after_iteration(self, agent: Any) -> dict[str, Any]:
        """Make any updates of its own, and return what to log."""

    def own_buffer(self) -> ReplayBuffer | None:
        """The experience that it keeps, which a checkpoint must hold."""

    def state_dict(self) -> dict[str, Any]:
        """Its settings and all that it has learned, as plain data."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse."""


@dataclass(frozen=True, kw_only=True)
class AddOn(Settings, ABC):
    """The settings of an add-on. They hold no weights."""

    @abstractmethod
    def attach(self, agent: Any, encoder: Any) -> AttachedAddOn:
        """Make the weights and the state that ``agent`` will train with."""


def checked_add_on(method: Any) -> Any:
    """``method``, if it is an add-on."""
    if not isinstance(method, AddOn):
        raise TypeError(
            "a self-supervised loss is given as its settings, such as "
            f"rlbook.auxiliary.ATC(), not {method!r}"
        )
    return method


def saved_add_on(state: dict[str, Any]) -> Any:
    """The settings in an add-on's ``state_dict``."""
    kind = subclasses_by_name(AddOn).get(state["method"])
    if kind is None:
        raise ValueError(
            f"it has the unknown auxiliary loss {state['method']!r}; import "
            "it first"
        )
    return kind.from_keywords(state["settings"])
