"""How an exploration bonus joins an agent."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, fields
from inspect import isabstract
from typing import Any

from torch import Tensor

from rlbook.core.checks import NonFiniteError, suggestion
from rlbook.core.deferred_reads import read_later
from rlbook.data import Rollout
from rlbook.training.config import Settings
from rlbook.training.learner import algorithm_name, subclasses_by_name


@dataclass(frozen=True, kw_only=True)
class Bonus(Settings, ABC):
    """The settings of a bonus. Agents can share them: they hold no state."""

    @abstractmethod
    def build(self, observation_space: Any, device: Any) -> Any:
        """Make one agent's own object, with ``state_dict`` and its inverse.

        Called with each rollout, it gives the bonuses ``[T, N]``, and learns.
        """

    def description(self) -> dict[str, Any]:
        """Its name and its settings, as a file holds them."""
        return {"name": algorithm_name(type(self))} | asdict(self)


def checked_bonuses(bonuses: Any, rollout: Rollout) -> Tensor:
    """``bonuses``, if they are a finite number for each step."""
    shape = rollout.reward.shape
    if not isinstance(bonuses, Tensor) or bonuses.shape != shape:
        raise ValueError(
            f"a bonus must be a tensor of shape {list(shape)}, with a number "
            f"for each step, not {getattr(bonuses, 'shape', type(bonuses))}"
        )
    read_later(bonuses.isfinite().all(), _check_is_finite)
    return bonuses.detach()


def _check_is_finite(is_finite: Any) -> None:
    if not is_finite:
        raise NonFiniteError("an exploration bonus is NaN or infinite")


def is_a_setting(config: Any) -> bool:
    """Whether a user's agent has taken the name ``bonus`` for a setting."""
    return any(field.name == "bonus" for field in fields(config))


def named_bonus(description: dict[str, Any]) -> Bonus:
    """The inverse of ``description``. The name may be in any case."""
    settings, kinds = dict(description), subclasses_by_name(Bonus)
    known = {k.lower(): x for k, x in kinds.items() if not isabstract(x)}
    name = str(settings.pop("name", "")).lower().replace(":", ".")
    if name not in known:
        raise ValueError(
            f"there is no bonus {name!r}; {suggestion(name, known)}. Import "
            "one of your own first (on the command line, with --import MODULE)"
        )
    return known[name].from_keywords(settings)
