"""Matching the runs in a sweep's folder with the call that is being made."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium
import numpy
import torch

from rlbook.core.files import PathLike
from rlbook.training.experiments.code_hash import (
    UNKNOWN,
    Fingerprints,
    fingerprint,
)
from rlbook.training.experiments.file_reads import digest_of
from rlbook.training.experiments.run_plan import Record, Reuse, files_in
from rlbook.training.experiments.sweep_folder import SweepFolder
from rlbook.training.experiments.user_code import patches

# These parts of rlbook show results, and have no effect on them.
_NOT_TRAINING = {"cli", "diagnostics", "teaching"}


class Sweep:
    """Offers each job the stored runs that the same code made.

    The job itself checks their files and behaviour, where it would train.

    Args:
        sources: for each variant, all that its runs are made from.
    """

    def __init__(
        self,
        path: PathLike,
        sources: Mapping[str, Any],
        seeds: list[int],
        steps: int,
        episodes: int,
    ):
        self._path, self._sources = path, sources
        self._folder = SweepFolder(path, steps, episodes)
        self._stored = {x: list(self._folder.runs_with(x)) for x in seeds}
        self._before = {name: self._fingerprints(name) for name in sources}
        self.reused: list[Reuse] = []

    def named_files(self, variant: str) -> set[str]:
        """The files that a variant's code names."""
        return self._before[variant].files

    def candidates(
        self, variant: str, seed: int, keep_agent: bool
    ) -> list[Record]:
        """The stored runs that may still be valid."""
        now = self._before[variant].hashes
        return [
            replace(record, checkpoint=files_in(file.with_suffix("")))
            for file, record in self._stored[seed]
            if _is_same_code(record.code, now)
            and (record.has_whole_agent or not keep_agent)
        ]

    def keep(self, variant: str, outcome: Reuse | Record) -> None:
        """Count a run that was reused, or store a new one."""
        if isinstance(outcome, Reuse):
            self.reused.append(outcome)
            return
        before = self._before[variant].hashes
        after = self._fingerprints(variant).hashes
        code = {
            name: digest if after.get(name, digest) == digest else None
            for name, digest in before.items()
        }
        self._folder.write(variant, replace(outcome, code=code))

    def summary(self, total: int) -> str:
        """How many runs were reused, in words."""
        text = f"Reused {len(self.reused)} of {total} runs from the folder."
        if count := sum(not reuse.repeats for reuse in self.reused):
            text += (
                f"\n{count} of them behave differently each time, so their "
                "behaviour could not be checked in full."
            )
        if count := self._folder.count_earlier_runs():
            text += (
                f"\nRuns of an earlier release, left there unused: {count}."
            )
        return text

    def _fingerprints(self, variant: str) -> Fingerprints:
        libraries = _own_source(), gymnasium, numpy, torch
        roots = {"variant": self._sources[variant], "libraries": libraries}
        return Fingerprints(roots | patches())


def _is_same_code(stored: dict[str, str | None], now: dict[str, str]) -> bool:
    """Compare the hashes of the names that both runs have."""
    if UNKNOWN in now.values():
        return False
    shared = stored.keys() & now.keys()
    return stored.get("variant") == now["variant"] and all(
        stored[name] in (now[name], None) for name in shared
    )


@cache
def _own_source() -> str:
    """A hash of rlbook's files, which a reader of the book may edit."""
    package = Path(__file__).parents[2]
    files = sorted(
        file.relative_to(package).parts for file in package.glob("*/**/*.py")
    )
    return fingerprint(
        [
            digest_of(package.joinpath(*parts))
            for parts in files
            if parts[0] not in _NOT_TRAINING
        ]
    )
