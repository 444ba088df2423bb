"""An LSTM whose whole state is one vector, which is zero when blank."""

import torch
from torch import Tensor, nn

from rlbook.core.checks import check_sequences


class LSTMMemory(nn.Module):
    """Summarises an episode so far. Hochreiter and Schmidhuber (1997).

    A *memory* is ``[..., size]``: the LSTM's output h, its cell c, and
    then any ``notes``, which the caller writes and the LSTM reads as
    further inputs.

    Args:
        inputs: the number of features.
        units: the length of h, and of c.
        notes: the number of notes.

    Attributes:
        size: the length of a memory.
    """

    def __init__(self, inputs: int, units: int, notes: int = 0):
        super().__init__()
        self.cell = nn.LSTMCell(inputs + notes, units)
        self._widths = [units, units, notes]
        self.size = sum(self._widths)

    def forward(
        self, features: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """h and c ``[..., units]`` after one step from each ``memory``."""
        leading = features.shape[:-1]
        h, c, notes = memory.flatten(0, -2).split(self._widths, -1)
        inputs = torch.cat([features.flatten(0, -2), notes], -1)
        h, c = self.cell(inputs, (h, c))
        return h.view(*leading, -1), c.view(*leading, -1)

    def unroll(
        self, features: Tensor, memory: Tensor, ended: Tensor
    ) -> Tensor:
        """h ``[T, N, units]`` along a rollout, with gradients through time.

        Of the stored ``memory`` ``[T, N, size]`` it takes the first h and
        c, and every row's notes. ``ended`` marks episodes' last steps.
        """
        check_sequences(rows_of_features=features[..., 0], ended=ended)
        stored_h, stored_c, notes = memory.split(self._widths, -1)
        h, c, outputs = stored_h[0], stored_c[0], []
        inputs = torch.cat([features, notes], -1)
        continues = ended.logical_not().unsqueeze(-1).float()
        for x, goes_on in zip(inputs, continues, strict=True):
            h, c = self.cell(x, (h, c))
            outputs.append(h)
            h, c = h * goes_on, c * goes_on
        return torch.stack(outputs)
