"""Which files a run read, and what they held."""

import hashlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from rlbook.core.files import PathLike

# Code is compared by its fingerprint, and the system's files are not data.
_CODE, _SYSTEM = (".py", ".pyc"), ("/dev/", "/proc/", "/sys/")
_EVENTS = {"open", "os.listdir", "os.scandir", "sqlite3.connect"}
_LARGE = 2**24  # bytes


class _Watch(threading.local):
    digests: dict[str, str | None] | None = None
    written: set[Path]


_watch = _Watch()
# A later run may get a file's data from a cache, and never open it.
_read_by_earlier_runs: set[str] = set()


def digest_of(name: PathLike) -> str | None:
    """A hash of a file's bytes or of a folder's names; None if unreadable."""
    path = Path(name)
    try:
        if path.is_dir():
            names = "\0".join(sorted(x.name for x in path.iterdir()))
            return hashlib.sha256(os.fsencode(names)).hexdigest()[:16]
        if not path.is_file():  # reading a pipe would empty it
            return None
        status = path.stat()
        if status.st_size < _LARGE:
            return _hash_file(path)
        times = status.st_ctime_ns, status.st_mtime_ns
        return _hash_large_file(path.resolve(), status.st_size, times)
    except OSError:
        return None


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@lru_cache(maxsize=1024)
def _hash_large_file(path: Path, size: int, times: tuple[int, int]) -> str:
    """Read once for each size and time of change."""
    return _hash_file(path)


@contextmanager
def files_read(known: Iterable[str] = ()) -> Iterator[dict[str, str | None]]:
    """The digest of each file that the block reads, as it first found it.

    ``known`` names files that count even if Python does not open them, as
    do those that earlier blocks have read.
    Files that the block writes, such as logs, are left out.
    """
    _add_hook()
    known = {*known, *filter(os.path.exists, _read_by_earlier_runs)}
    digests = {path: digest_of(path) for path in known if _is_data(path)}
    _watch.digests, _watch.written = digests, set()
    try:
        yield digests
    finally:
        _watch.digests = None
        for path in list(digests):
            if Path(path).absolute() in _watch.written:
                del digests[path]
        _read_by_earlier_runs.update(digests)


@cache
def _add_hook() -> None:
    """Once, since Python cannot remove an audit hook."""
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or (digests := _watch.digests) is None:
        return
    if not isinstance(arguments[0], str | bytes | os.PathLike):
        return
    path = os.fsdecode(arguments[0])
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT):
        _watch.written.add(Path(path).absolute())
    elif path not in digests:
        _watch.digests = None  # the hash opens the file too
        try:
            if _is_data(path):
                digests[path] = digest_of(path)
        finally:
            _watch.digests = digests


def _is_data(path: str) -> bool:
    if path.endswith(_CODE) or path.startswith(_SYSTEM):
        return False
    folder = Path(path).absolute()
    if not os.path.isdir(folder):  # noqa: PTH112 (it never raises)
        return True
    # An import lists the folders of packages, and those of sys.path.
    is_searched = folder in (Path(x).absolute() for x in sys.path)
    return not (is_searched or any(folder.glob("__init__.py")))
