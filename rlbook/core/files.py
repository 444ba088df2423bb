"""Writing a file so that a crash leaves the old one or the new one."""

import errno
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Write beside ``path``, and rename over it only when complete."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise ValueError(f"{path} is a folder; give the name of a file")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except Exception as error:
        if (cause := _lack_of_room(error)) is None:
            raise
        raise OSError(
            cause.errno,
            f"cannot write {path}: the disk is full, or a limit on its use "
            f"is reached ({cause.strerror}). Make room and try again; an "
            "earlier file of that name is unchanged",
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partial_files(folder: Path, older_than: float = 0) -> None:
    """Remove what writers left when they were killed. The age is seconds."""
    for file in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):
            age = time.time() - file.stat().st_mtime
            if not older_than or age > older_than:
                file.unlink()


def _lack_of_room(error: BaseException | None) -> OSError | None:
    """Find a disk-full error, which torch wraps in one of its own."""
    while error is not None:
        if isinstance(error, OSError):
            return error if error.errno in _NO_ROOM else None
        error = error.__context__
    return None
