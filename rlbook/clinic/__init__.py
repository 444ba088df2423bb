"""Agents with one bug each, for chapter 20. Reading this gives answers away.

Each bug is one that real code has. None of these is fit for use.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rlbook.clinic import off_policy, on_policy


class Bug(NamedTuple):
    """A faulty agent, and the part that a diagnosis should name."""

    make_agent: Callable[..., Any]
    part: str
    memory: bool = False


_ENDS = "episode ends"
BUGS = {
    "returns run across episodes": Bug(on_policy.RunsOn, _ENDS),
    "a time limit is taken for the end": Bug(on_policy.DoneIsDone, _ENDS),
    "it bootstraps from the reset": Bug(on_policy.ReadsTheNextRow, _ENDS),
    "truncation overrules termination": Bug(on_policy.TruncationWins, _ENDS),
    "the reset step is stored": Bug(on_policy.StoresTheReset, _ENDS),
    "the critic's loss broadcasts": Bug(on_policy.BroadcastCritic, "critic"),
    "the critic's rows are transposed": Bug(on_policy.Transposed, "critic"),
    "the n-step index is off by one": Bug(on_policy.OffByOne, "targets"),
    "VPG's loss broadcasts": Bug(on_policy.BroadcastPolicy, "policy"),
    "the policy's sign is wrong": Bug(on_policy.Descends, "policy"),
    "advantages are rewards": Bug(on_policy.Myopic, "advantages"),
    "equal advantages are normalised": Bug(on_policy.NoEpsilon, "numerics"),
    "training never wipes the memory": Bug(
        partial(on_policy.NeverWipes, recurrent=True), "memory", memory=True
    ),
    "a target passes a termination": Bug(off_policy.NeverEnds, _ENDS),
    "a target has no discount": Bug(off_policy.Undiscounted, "targets"),
    "the target network never moves": Bug(off_policy.StuckTarget, "targets"),
    "a target takes the mean": Bug(off_policy.MeanTarget, "targets"),
    "the action's offset is added twice": Bug(
        off_policy.ShiftedTwice, "actions"
    ),
    "indices are drawn from T": Bug(on_policy.FewRows, "batches"),
    "PPO's objective broadcasts": Bug(on_policy.BroadcastRatios, "policy"),
    "the KL has the wrong sign": Bug(
        partial(on_policy.BackwardsKL, target_kl=0.02), "update"
    ),
}
