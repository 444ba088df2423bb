"""Spawned processes that each do one job whenever they are asked."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from multiprocessing.connection import wait
from types import ModuleType
from typing import Any

import cloudpickle

from rlbook.core.checks import NonFiniteError

START_METHOD = "spawn"
_SECONDS_TO_CLOSE = 5.0
_SECONDS_BETWEEN_CHECKS = 1.0

# Given its number and the shared object, a worker sets itself up, offers
# the function that does its job, and tidies up afterwards.
Setup = Callable[[int, Any], AbstractContextManager[Callable[[], Any]]]


class Workers:
    """``count`` processes. If one fails, the next call here raises.

    ``setup`` travels by cloudpickle, so it may come from a notebook.
    The tensors in ``shared`` stay shared.
    """

    def __init__(self, count: int, setup: Setup, shared: Any):
        payload = _pickled(setup)
        self._pipes: list[Any] = []
        self._processes: list[Any] = []
        self._busy = list(range(count))  # in the order that they were asked
        try:
            with _starting_children():
                for index in range(count):
                    self._start(index, shared)
            for index in range(count):
                self._send(index, payload)
            while self._busy:
                self.next_result()
        except BaseException:
            self.close()
            raise

    def keep_busy(self, count: int) -> None:
        """Ask idle workers for a job, until ``count`` are at work."""
        for index in range(len(self._pipes)):
            if len(self._busy) < count and index not in self._busy:
                self._busy.append(index)
                self._send(index, b"")

    def next_result(self) -> Any:
        """Wait for any job to end. Of several, take the one begun first."""
        while True:
            ready = wait(self._pipes, _SECONDS_BETWEEN_CHECKS)
            for index, process in enumerate(self._processes):
                # A child of the worker may be holding its pipe open.
                # On Windows, poll() would raise for a pipe that has closed.
                pipe = self._pipes[index]
                if not process.is_alive() and not wait([pipe], 0):
                    raise self._why_it_ended(index)
            # An idle worker has nothing to say, unless its pipe has broken.
            idle = [i for i in range(len(self._pipes)) if i not in self._busy]
            for index in idle + self._busy:
                if self._pipes[index] in ready:
                    return self._receive(index)

    def close(self) -> None:
        """Let the workers close their environments, and then end them."""
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        try:
            for pipe in self._pipes:
                pipe.close()
            for process in self._processes:
                process.join(max(0, deadline - time.monotonic()))
        finally:
            for process in self._processes:
                process.kill()
                process.join()

    def _start(self, index: int, shared: Any) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        ours, theirs = context.Pipe()
        self._pipes.append(ours)
        with theirs:
            process = context.Process(
                target=_serve, args=(theirs, index, shared), daemon=True
            )
            process.start()
        self._processes.append(process)

    def _send(self, index: int, message: bytes) -> None:
        with suppress(OSError):  # the next wait finds out why
            self._pipes[index].send_bytes(message)

    def _receive(self, index: int) -> Any:
        try:
            result, failure = pickle.loads(self._pipes[index].recv_bytes())
        except (EOFError, OSError):
            raise self._why_it_ended(index) from None
        if failure is None:
            self._busy.remove(index)
            return result
        kind, message, place, trace = failure
        if kind == NonFiniteError.__name__:
            raise NonFiniteError(f"in worker {index}, {message}")
        error = RuntimeError(
            f"worker {index} raised {kind}: {message} ({place})"
        )
        error.add_note(f"In the worker:\n{trace}")
        raise error

    def _why_it_ended(self, index: int) -> RuntimeError:
        process = self._processes[index]
        process.join(_SECONDS_TO_CLOSE)
        code = process.exitcode
        cause = f"exited with code {code}"
        if code is None:
            cause = "stopped answering"
        elif code < 0:
            names = {number.value: number.name for number in signal.Signals}
            name = names.get(-code, f"signal {-code}")
            cause = f"was killed by {name}"
            if name == "SIGKILL":
                cause += ", as happens when memory runs out"
        return RuntimeError(f"worker {index} {cause}")


def _serve(pipe: Any, index: int, shared: Any) -> None:
    """A worker's main loop. It ends when the pipe to its parent closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A daemon for its parent's exit, but its environments may need children.
    multiprocessing.current_process().daemon = False
    threading.Thread(target=_follow_parent, daemon=True).start()
    messages = _messages(pipe)
    try:
        for payload in messages:  # the first is the set-up
            with pickle.loads(payload)(index, shared) as job:
                _reply(pipe, None, None)
                for _ in messages:
                    _reply(pipe, job(), None)
    except BaseException as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{frame.filename}, line {frame.lineno}"
        kind, trace = type(error).__name__, traceback.format_exc()
        _reply(pipe, None, (kind, str(error), place, trace))


def _follow_parent() -> None:
    """Exit if the parent process dies while this worker is busy."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        time.sleep(_SECONDS_TO_CLOSE)
        os._exit(1)


def _messages(pipe: Any) -> Iterator[bytes]:
    with suppress(EOFError, OSError):
        while True:
            yield pipe.recv_bytes()


def _reply(pipe: Any, result: Any, failure: Any) -> None:
    message = pickle.dumps((result, failure))
    with suppress(OSError):  # the parent has stopped listening
        pipe.send_bytes(message)


def _pickled(setup: Setup) -> bytes:
    try:
        return cloudpickle.dumps(setup)
    except Exception as error:  # an object's own pickling may raise anything
        raise TypeError(
            f"the environment cannot be sent to worker processes ({error}); "
            "pass a function that makes it, and that refers to no open "
            "file, socket or lock"
        ) from error


@contextmanager
def _starting_children() -> Iterator[None]:
    """Hide from a new process what it should not inherit."""
    main = sys.modules["__main__"]
    method = multiprocessing.get_start_method(allow_none=True)
    in_main_thread = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGINT) if in_main_thread else None
    try:
        # The script, which it would run again, guarded or not.
        sys.modules["__main__"] = ModuleType("__main__")
        # joblib's start method, which it would not find.
        multiprocessing.set_start_method("spawn", force=True)
        # Ctrl-C, which a terminal would send it while it still imports.
        if handler is not None:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        yield
    finally:
        sys.modules["__main__"] = main
        multiprocessing.set_start_method(method, force=True)
        if handler is not None:
            signal.signal(signal.SIGINT, handler)
