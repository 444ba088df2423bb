"""An episode as a GIF."""

import io
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from rlbook.core.checks import real_number, whole_number
from rlbook.core.files import PathLike, atomic_write
from rlbook.core.seeds import derive_seed
from rlbook.data.collect.sources import EnvSource
from rlbook.teaching.figures import show_image
from rlbook.training.experiments.evaluation import borrowed_env, play_episode

_WIDTH = 360
_MAX_FPS = 25  # browsers slow down a GIF whose frames are much shorter
_MAX_FILMED_STEPS = 1000  # whose frames take up to 400 MB
_MAX_PLAYED_STEPS = 100_000


class Recording(tuple[list[np.ndarray], float, float]):
    """The tuple ``(frames, frames a second, return)`` of one episode.

    Attributes:
        steps: how many steps were played, and counted in the return.
        ended: whether the episode ended. If not, it was cut.
    """

    steps: int
    ended: bool

    def summary(self) -> str:
        """The return and the length, and what was left out."""
        frames, _, total = self
        text = f"return {total:.2f} in {self.steps:,} steps"
        if not self.ended:
            text += ", where the episode was cut"
        if (shown := len(frames) - 1) < self.steps:
            text += f"; the frames show the first {shown:,}"
        return text


def record_episode(
    agent: Any,
    env: EnvSource | None = None,
    seed: int = 0,
    deterministic: bool = True,
    max_steps: int | None = None,
) -> Recording:
    """The frames, frames a second and return of one episode.

    It is the first episode that :func:`rlbook.evaluate` plays with the same
    seed. An ``env`` that is not an id needs ``render_mode="rgb_array"``.

    By default the return is that of the whole episode, and the frames show
    its first 1,000 steps. An episode that has not ended after 100,000 steps
    is cut, with a warning. Given ``max_steps``, the episode is cut at that
    length, and every step has a frame.
    """
    filmed, limit = _MAX_FILMED_STEPS, _MAX_PLAYED_STEPS
    if max_steps is not None:
        filmed = limit = whole_number("max_steps", max_steps, 1)
    episode_seed = derive_seed(whole_number("seed", seed), "evaluation")
    frames, total = [], 0.0
    with (
        _no_window(),
        borrowed_env(agent, env, render_mode="rgb_array") as opened,
    ):
        if (
            not isinstance(opened, gym.Env)
            or opened.render_mode != "rgb_array"
        ):
            raise ValueError(
                "pass as env= one environment that was made with "
                "render_mode='rgb_array'"
            )
        played = play_episode(agent, opened, episode_seed, deterministic)
        for step, (reward, ended) in enumerate(played):
            total += reward
            if step <= filmed:
                frames.append(_shrunk(opened.render()))
            if ended or step == limit:
                break
        fps = opened.metadata.get("render_fps") or 10
    if max_steps is None and not ended:
        warnings.warn(
            f"the episode had not ended after {limit:,} steps and was cut",
            stacklevel=2,
        )
    recording = Recording((frames, fps, total))
    recording.steps, recording.ended = step, ended
    return recording


def save_gif(frames: Sequence[np.ndarray], path: PathLike, fps: float) -> None:
    """Write frames as a looping GIF that plays at the task's own speed."""
    data = _gif(frames, fps)
    with atomic_write(path) as file:
        file.write(data)


def animate(
    agent: Any,
    env: EnvSource | None = None,
    *,
    caption: str = "",
    alt: str = "An animation of one episode.",
    seed: int = 0,
    deterministic: bool = True,
    max_steps: int = 200,
) -> None:
    """Show the start of one episode in a notebook."""
    frames, fps, _ = record_episode(agent, env, seed, deterministic, max_steps)
    width = frames[0].shape[1]
    show_image(_gif(frames, fps), "image/gif", width, caption, alt)


@contextmanager
def _no_window() -> Iterator[None]:
    """Stop pygame from looking for a screen and a sound card."""
    unset = {"SDL_VIDEODRIVER", "SDL_AUDIODRIVER"} - set(os.environ)
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)


def _shrunk(frame: Any) -> np.ndarray:
    if np.ndim(frame) != 3 or np.asarray(frame).dtype.kind not in "iu":
        raise ValueError(
            "the environment's render() must give an RGB picture: whole "
            "numbers from 0 to 255, of shape [height, width, 3]"
        )
    image = Image.fromarray(np.asarray(frame, dtype=np.uint8))
    image.thumbnail((_WIDTH, _WIDTH), Image.Resampling.BOX)
    return np.array(image)


def _gif(frames: Sequence[np.ndarray], fps: float) -> bytes:
    if len(frames) == 0:
        raise ValueError("there are no frames to write")
    stride = math.ceil(real_number("fps", fps, 0.01) / _MAX_FPS)
    kept = [*frames[:-1:stride], frames[-1]]
    first, *rest = [Image.fromarray(frame).quantize(32) for frame in kept]
    # Rest on the last frame, so that the loop's end can be seen.
    durations = [round(1000 * stride / fps)] * len(rest) + [1000]
    data = io.BytesIO()
    first.save(
        data,
        "GIF",
        save_all=True,
        append_images=rest,
        duration=durations,
        loop=0,
    )
    return data.getvalue()
