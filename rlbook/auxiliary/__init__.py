"""Self-supervised losses for an encoder: to pretrain it, or as auxiliary."""

from rlbook.auxiliary.atc import ATC
from rlbook.auxiliary.base import Auxiliary, Objective
from rlbook.auxiliary.feature_analysis import (
    encode,
    linear_probe,
    nearest_neighbors,
)
from rlbook.auxiliary.pretraining import Pretrainer, frozen, load_encoder
from rlbook.auxiliary.recording import record
from rlbook.auxiliary.spr import SPR
from rlbook.auxiliary.stdim import STDIM

__all__ = [
    "ATC",
    "SPR",
    "STDIM",
    "Auxiliary",
    "Objective",
    "Pretrainer",
    "encode",
    "frozen",
    "linear_probe",
    "load_encoder",
    "nearest_neighbors",
    "record",
]
