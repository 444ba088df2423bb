"""Models of how an action changes a latent."""

import math
from functools import partial

import torch
from gymnasium import spaces
from torch import Tensor, nn


class ActionCoder(nn.Module):
    """Stored actions ``[k, B, ...]`` as vectors ``[k, B, size]``."""

    def __init__(self, space: spaces.Space):
        super().__init__()
        if isinstance(space, spaces.Discrete):
            self.size, self._is_discrete = int(space.n), True
        elif isinstance(space, spaces.Box):
            self.size, self._is_discrete = math.prod(space.shape), False
        else:
            raise ValueError(
                f"SPR takes Discrete or Box actions, not {space}; ATC and "
                "STDIM take any"
            )

    def forward(self, actions: Tensor) -> Tensor:
        actions = actions.reshape(*actions.shape[:2], -1)
        if self._is_discrete:
            actions = actions == torch.arange(self.size, device=actions.device)
        return actions.float()


class Transition(nn.Module):
    """Two layers, from a latent and an action to the next latent.

    A latent is ``[B, size]``, or if ``spatial`` a map ``[B, size, H, W]``.
    """

    def __init__(self, size: int, actions: int, hidden: int, spatial: bool):
        super().__init__()
        convolution = partial(nn.Conv2d, kernel_size=3, padding=1)
        layer = convolution if spatial else nn.Linear
        self.layers = nn.Sequential(
            layer(size + actions, hidden), nn.ReLU(), layer(hidden, size)
        )

    def forward(self, latent: Tensor, action: Tensor) -> Tensor:
        if latent.dim() == 4:  # every patch is told the action
            action = action[..., None, None].expand(-1, -1, *latent.shape[2:])
        return self.layers(torch.cat([latent, action], 1))
