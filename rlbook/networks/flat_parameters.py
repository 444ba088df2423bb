"""A network's parameters as one vector θ, and the network as a function."""

from typing import Any

import torch
from torch import Tensor, nn


def parameter_vector(module: nn.Module) -> Tensor:
    """A copy of the parameters that are not frozen, end to end: ``[P]``."""
    return torch.cat([p.detach().flatten() for p in _free(module).values()])


@torch.no_grad()
def load_vector(module: nn.Module, theta: Tensor) -> None:
    """Copy ``theta``, ``[P]``, into the parameters."""
    for name, piece in _pieces(module, theta).items():
        module.get_parameter(name).copy_(piece)


def call_with(module: nn.Module, theta: Tensor, *inputs: Any) -> Any:
    """``module(*inputs)`` as if its parameters were ``theta``, ``[P]``.

    The module does not change, and gradients flow to ``theta``. An ``mlp``
    or a policy also takes ``[K, P]``, and then runs K networks at once, on
    inputs ``[K, B, ...]``.
    """
    pieces = _pieces(module, theta)
    if theta.dim() == 2:  # a bias is the same for all B inputs
        pieces = {
            name: piece[:, None] if piece.dim() == 2 else piece
            for name, piece in pieces.items()
        }
    return torch.func.functional_call(module, pieces, inputs)


def _free(module: nn.Module) -> dict[str, nn.Parameter]:
    return {k: p for k, p in module.named_parameters() if p.requires_grad}


def _pieces(module: nn.Module, theta: Tensor) -> dict[str, Tensor]:
    shapes = {name: p.shape for name, p in _free(module).items()}
    sizes = [shape.numel() for shape in shapes.values()]
    if theta.dim() not in (1, 2) or theta.shape[-1] != sum(sizes):
        raise ValueError(
            f"the module has {sum(sizes)} parameters, but theta has shape "
            f"{list(theta.shape)}"
        )
    pairs = zip(shapes.items(), theta.split(sizes, -1), strict=True)
    return {
        name: piece.reshape(theta.shape[:-1] + shape)
        for (name, shape), piece in pairs
    }
