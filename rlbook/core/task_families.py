"""The protocol of a task family: ``sample_tasks(n)`` and ``set_task``."""

import copy
from typing import Any

import gymnasium as gym

from rlbook.core.seeds import derive_seed


def check_family(env: Any) -> None:
    """Refuse whatever is not one environment with the two methods."""
    if not isinstance(env, gym.Env):
        raise TypeError(
            f"a task family must be one environment, not {type(env).__name__}"
            "; gymnasium.make turns an id into one"
        )
    for method in ("sample_tasks", "set_task"):
        if not env.has_wrapper_attr(method):
            raise TypeError(
                f"{type(env.unwrapped).__name__} is not a task family: it "
                "needs sample_tasks(n) and set_task(task), and has no "
                f"{method}; rlbook/Navigation-v0 is an example"
            )


def sample_tasks(env: gym.Env, count: int, seed: int | None) -> list[Any]:
    """``count`` tasks; with no seed, from where the env's stream stands."""
    # Not env.reset, which may need a task already.
    gym.Env.reset(env.unwrapped, seed=seed)
    tasks = env.get_wrapper_attr("sample_tasks")(count)
    is_sized = hasattr(tasks, "__len__") and not isinstance(tasks, dict)
    if not is_sized or len(tasks) != count:
        raise ValueError(
            f"sample_tasks({count}) must return a list of {count} tasks, "
            f"but returned {tasks!r:.80}"
        )
    return list(tasks)


def set_task(env: gym.Env, task: Any) -> None:
    """Give ``env`` its task, through any wrappers."""
    # A copy, in case the environment changes what it is given.
    env.get_wrapper_attr("set_task")(copy.deepcopy(task))


def draw_task(env: gym.Env, seed: int | None) -> Any:
    """A task for the episode that ``env.reset(seed=seed)`` will begin."""
    # With one seed for both, the task would foretell the first rewards.
    task_seed = None if seed is None else derive_seed(seed, "task")
    return sample_tasks(env, 1, task_seed)[0]


class NewTaskEachEpisode(gym.Wrapper):
    """A task family as an environment: each reset draws a hidden task."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        set_task(self.env, draw_task(self.env, seed))
        return self.env.reset(seed=seed, options=options)
