"""The files in which ``compare`` keeps each finished run."""

import json
import math
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlbook.core.files import PathLike, atomic_write
from rlbook.core.version import VERSION as RELEASE
from rlbook.training.checkpoints.files import check_version
from rlbook.training.experiments.code_hash import fingerprint
from rlbook.training.experiments.results import Run
from rlbook.training.experiments.run_plan import Record
from rlbook.training.history import History

FORMAT, VERSION = "rlbook-sweep-run", 2
_SETUP = "algorithm", "env", "device", "settings"


class SweepFolder:
    """Each run has files of its own, which are never changed or deleted.

    So several processes may use one folder, with no lock.
    """

    def __init__(self, path: PathLike, steps: int, episodes: int):
        self._path = Path(path).expanduser()
        self._steps, self._episodes = steps, episodes
        try:  # now, and not when the first run has finished
            self._path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._path).close()
        except OSError as error:
            raise ValueError(
                f"cannot keep runs in the folder {path}: {error.strerror}"
            ) from error

    def runs_with(self, seed: int) -> Iterator[tuple[Path, Record]]:
        """The stored runs with this seed, budget and number of episodes."""
        for file in sorted(self._path.glob(f"{self._key(seed)}-*.json")):
            yield file, read_record(file)

    def count_earlier_runs(self) -> int:
        """How many files have the names that version 1 gave."""
        return len(list(self._path.glob("[0-9a-f]" * 16 + ".json")))

    def write(self, variant: str, record: Record) -> None:
        """Keep a run. It counts only once its last file, the JSON, exists."""
        run, key = record.run, self._key(record.run.seed)
        name = f"{key}-{uuid.uuid4().hex[:16]}"
        for part, saved in record.checkpoint.items():
            with atomic_write(self._path / name / part) as stream:
                stream.write(saved)
        contents = {
            "format": FORMAT,
            "version": VERSION,
            "variant": variant,
            "key": key,
            "release": RELEASE,
            **record.setup,
            "seed": run.seed,
            "steps": self._steps,
            "episodes": self._episodes,
            "returns": run.returns.tolist(),
            "history": [
                {k: None if math.isnan(v) else v for k, v in row.items()}
                for row in run.history
            ],
            "code": record.code,
            "files": record.files,
            "trial": record.trial,
            "has_whole_agent": record.has_whole_agent,
        }
        with atomic_write(self._path / f"{name}.json") as stream:
            stream.write(json.dumps(contents, default=repr).encode() + b"\n")

    def _key(self, seed: int) -> str:
        return fingerprint((seed, self._steps, self._episodes))


def read_record(file: Path) -> Record:
    """One run's file, without its checkpoint."""
    damaged = ValueError(
        f"{file} is damaged, or is not a run that compare kept; move it "
        "away, and that run is made again"
    )
    try:
        contents = json.loads(file.read_bytes())
        is_ours = contents["format"] == FORMAT
    except (LookupError, TypeError, ValueError) as error:
        raise damaged from error
    if not is_ours:
        raise damaged
    check_version(file, contents.get("version"), VERSION)
    if contents["version"] == 1:
        contents = _from_version_1(contents)
    try:
        history = History(
            {k: math.nan if v is None else v + 0 for k, v in row.items()}
            for row in contents["history"]
        )
        returns = np.array(contents["returns"], dtype=np.float64)
        returns = returns.reshape(contents["episodes"])
        seed = int(contents["seed"])
        return Record(
            run=Run(seed=seed, history=history, returns=returns),
            setup={name: contents[name] for name in _SETUP},
            code=dict(contents["code"]),
            files=dict(contents["files"]),
            trial=dict(contents["trial"]),
            checkpoint={},
            has_whole_agent=bool(contents["has_whole_agent"]),
        )
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged from error


def _from_version_1(contents: dict[str, Any]) -> dict[str, Any]:
    """It recorded no checks, so it matches no call."""
    checks: dict[str, Any] = {"code": {}, "files": {}, "trial": {}}
    return contents | checks | {"version": 2, "has_whole_agent": False}
