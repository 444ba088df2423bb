"""Testing any agent on a sequence of tasks whose answers are known."""

import itertools
import math
import re
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from rlbook.core.checks import real_number, whole_number
from rlbook.diagnostics.probes.agent_adapter import (
    AgentAdapter,
    InvalidAnswerError,
    accepted,
)
from rlbook.diagnostics.probes.catalogue import CLUES, GAMMA, probe_sequence
from rlbook.diagnostics.probes.probe import Answers, Probe
from rlbook.diagnostics.probes.report import Check, Diagnosis
from rlbook.training.progress import progress_bar

_FIRST_CHECK, _GROWTH = 500, 1.3
_SWING_CHECKS, _WIDEST_SWING = 5, 0.2
_TOO_FEW_STEPS = 5000
_NO_CRITIC = "It has no value method, so its values were not checked."
_NO_GAMMA = (
    "Its discount is not known, so any from 0.8 to 1 was allowed; "
    "let make_agent take gamma=, or give diagnose the agent's."
)
# The reader's code may raise anything, or call sys.exit.
_CRASHES = (Exception, SystemExit)
_NOT_FINITE = re.compile(r"\b(nan|inf|NonFiniteError)\b", re.IGNORECASE)
_BOUNDS_OF_A_BOX = re.compile(r"\bBox\([^(]*")


def diagnose(
    make_agent: Callable[..., Any],
    *,
    seed: int = 0,
    gamma: float | None = None,
    continuous: bool | None = None,
    memory: bool = False,
    steps: float = 60_000,
    seconds: float | None = 45,
    probes: Sequence[Probe] | None = None,
    progress: bool = True,
) -> Diagnosis:
    """Train a new agent on each of some tiny tasks, until one goes wrong.

    The agent needs ``learn(steps)``, which carries on at each call, and
    ``act(obs)``. With ``value(obs)``, far more is checked. An agent that
    raises or gives nonsense is reported, and nothing is raised.

    Args:
        make_agent: a class or a function, called as ``make_agent(env)``,
            with ``gamma=`` and ``seed=`` if it takes them. ``env`` is a
            Gymnasium environment, and ``env()`` makes another.
        seed: for the agents and the tasks.
        gamma: the discount. By default ``make_agent`` is offered 0.9, and
            the agent is held to its own ``gamma`` or ``config.gamma``, if any.
        continuous: use Box actions. By default they are Discrete, unless the
            agent cannot take those.
        memory: add the probes for a recurrent agent, which needs ``reset()``.
        steps: the most training on one probe.
        seconds: the most time on one probe, or None for no limit. A call of
            ``learn`` is never interrupted.
        probes: your own, in place of the usual ones.
        progress: show a bar that counts probes.
    """
    if not callable(make_agent):
        raise TypeError(
            "make_agent must be a class or a function that makes an agent "
            f"for an environment, not a {type(make_agent).__name__}"
        )
    if probes is not None and not (
        isinstance(probes, Sequence)
        and probes
        and all(isinstance(probe, Probe) for probe in probes)
    ):
        raise TypeError("probes must be a list of rlbook.diagnostics.Probe")
    runner = _ProbeRunner(
        make_agent,
        whole_number("seed", seed),
        GAMMA if gamma is None else real_number("gamma", gamma, 0.6, 1),
        bool(continuous),
        whole_number("steps", steps, 1),
        math.inf if seconds is None else real_number("seconds", seconds),
    )
    notes = runner.choose_actions() if continuous is None else []
    knows_gamma = gamma is not None or runner.find_gamma()
    discount = runner.gamma if knows_gamma else None
    sequence = probes or probe_sequence(discount, runner.continuous, memory)
    checks: list[Check] = []
    with progress_bar(progress, total=len(sequence), unit="probe") as bar:
        for probe in sequence:
            if Diagnosis(checks=tuple(checks)).failure:
                checks.append(_check(probe, "not run"))
            else:
                checks.append(runner.run(probe))
            bar.update()
    if any(check.status == "skipped" for check in checks):
        notes.append(_NO_CRITIC)
    elif not (knows_gamma or probes or checks[0].status == "error"):
        notes.append(_NO_GAMMA)
    return Diagnosis(checks=tuple(checks), notes=tuple(notes))


@dataclass
class _ProbeRunner:
    """What is known of an agent, and the budget for each probe."""

    make_agent: Callable[..., Any]
    seed: int
    gamma: float
    continuous: bool
    steps: int
    seconds: float
    # The fewest steps in which it has got anything right. Before those it may
    # be warming up, and right by luck.
    warm_up: int | None = None

    def choose_actions(self) -> list[str]:
        """Settle on Box actions if only those work. Returns notes."""
        if (discrete := self._try_out()) is None:
            return []
        self.continuous = True
        if self._try_out() is None:
            return [f"Its actions were a Box. With Discrete ones, {discrete}."]
        self.continuous = False
        return ["If it is meant for Box actions, say continuous=True."]

    def find_gamma(self) -> bool:
        """Whether the agent tells us its discount, or else takes ours."""
        with suppress(*_CRASHES), closing(self._new_agent()) as adapter:
            owner = adapter.agent
            if not hasattr(owner, "gamma"):
                owner = owner.config
            self.gamma = real_number("gamma", owner.gamma, 0.6, 1)
            return True
        return bool(accepted(self.make_agent, gamma=self.gamma))

    def run(self, probe: Probe) -> Check:
        """Train until the answers stay right, or the budget is spent."""
        try:
            with closing(self._new_agent(probe)) as adapter:
                return self._train_and_check(adapter, probe)
        except _CRASHES as error:
            crash = _check(probe, "error", found=_describe(error))
            if _NOT_FINITE.search(_BOUNDS_OF_A_BOX.sub("", crash.found)):
                suspect = (
                    "a division by a standard deviation of 0, the logarithm "
                    "of 0, or a learning rate that is far too large"
                )
                return replace(
                    crash, part="numerics", suspect=suspect, chapter=20
                )
            suspect = (
                "that line, or the interface: make_agent(env) with a "
                "Gymnasium environment, learn(steps), act(obs) and value(obs)"
            )
            return replace(crash, part="code", suspect=suspect, chapter=20)

    def _train_and_check(self, adapter: AgentAdapter, probe: Probe) -> Check:
        if not adapter.answers():
            return _check(probe, "skipped", found=_NO_CRITIC)
        deadline = time.monotonic() + self.seconds
        answers_at: dict[int, Answers] = {}
        right_since = None
        with closing(adapter.train(self._check_steps())) as training:
            for steps in training:
                answers_at[steps] = adapter.answers()
                if _swings_about_the_answer(probe, [*answers_at.values()]):
                    return _check(probe, "passed", steps=steps)
                if probe.mistakes(answers_at[steps]):
                    right_since = None
                elif right_since is None:
                    # Once is not enough: a value may be passing through.
                    right_since = steps
                else:
                    break
                if time.monotonic() > deadline and right_since is None:
                    break
        if right_since is None:
            return _verdict(probe, answers_at)
        self.warm_up = min(self.warm_up or right_since, right_since)
        return _check(probe, "passed", steps=steps)

    def _check_steps(self) -> list[int]:
        marks = [self.warm_up or _FIRST_CHECK]
        while marks[-1] < self.steps:
            stride = max(marks[-1] * (_GROWTH - 1), _FIRST_CHECK)
            marks.append(marks[-1] + int(round(stride, -2)))
        return [*marks[:-1], self.steps]

    def _new_agent(self, probe: Probe | None = None) -> AgentAdapter:
        probe = probe or probe_sequence(self.gamma, False, False)[-1]
        return AgentAdapter(
            self.make_agent, probe, self.continuous, self.gamma, self.seed
        )

    def _try_out(self) -> str | None:
        try:
            with closing(self._new_agent()) as adapter:
                adapter.answers()
        except _CRASHES as error:
            return _describe(error)
        return None


def _check(probe: Probe, status: str, **details: Any) -> Check:
    return Check(
        name=probe.name,
        story=probe.story,
        status=status,
        part=probe.part,
        suspect=probe.suspect,
        chapter=probe.chapter,
        **details,
    )


def _verdict(probe: Probe, answers_at: dict[int, Answers]) -> Check:
    """For an agent whose last answers were wrong."""
    *_, steps = answers_at
    last = answers_at[steps]
    recent = [answers for at, answers in answers_at.items() if at >= steps / 3]
    mean = _mean(recent)
    if not probe.mistakes(mean):  # a noisy critic, about the right value
        return _check(probe, "passed", steps=steps)
    found = ", and ".join(probe.mistakes(last))
    check = _check(probe, "failed", steps=steps, found=found)
    errors = [_error(probe, answers) for answers in recent]
    is_falling = all(a > b for a, b in itertools.pairwise(errors))
    if steps < _TOO_FEW_STEPS or (is_falling and errors[-1] < 0.7 * errors[0]):
        return replace(check, status="unfinished")
    if _is_unsettled(probe, recent):
        check = replace(check, status="unsettled")
    for low, high, part, suspect, chapter in CLUES.get(probe.name, ()):
        if low <= fmean(mean.values()) <= high:
            return replace(check, part=part, suspect=suspect, chapter=chapter)
    return check


def _swings_about_the_answer(probe: Probe, answers_at: list[Answers]) -> bool:
    """A fixed learning rate can keep a correct critic from converging."""
    recent = answers_at[-_SWING_CHECKS:]
    if len(recent) < _SWING_CHECKS or probe.mistakes(_mean(recent)):
        return False
    for (kind, state), value in recent[-1].items():
        if kind == "value":
            right = probe.values[state]
            errors = [answers[kind, state] - right for answers in recent]
            # A few wild answers can have the right mean by chance.
            if max(map(abs, errors)) > _WIDEST_SWING * max(1, abs(right)):
                return False
            if _crossings(errors) < 2 and not probe.is_near(value, right):
                return False
    return True


def _is_unsettled(probe: Probe, recent: list[Answers]) -> bool:
    """Whether each wrong value has oscillated around the right one."""
    crossings = [
        _crossings([answers[kind, state] - right for answers in recent])
        for (kind, state), value in _mean(recent).items()
        if kind == "value"
        and not probe.is_near(value, right := probe.values[state])
    ]
    return min(crossings, default=0) >= 2


def _crossings(errors: list[float]) -> int:
    return sum((a > 0) != (b > 0) for a, b in itertools.pairwise(errors))


def _mean(answers_at: list[Answers]) -> Answers:
    return {
        key: fmean(answers[key] for answers in answers_at)
        for key in answers_at[-1]
    }


def _error(probe: Probe, answers: Answers) -> float:
    return sum(
        abs(answers.get(("value", state), right) - right)
        for state, right in probe.values.items()
    )


def _describe(error: BaseException) -> str:
    message = " ".join(str(error).split())[:300].rstrip(".")
    if isinstance(error, InvalidAnswerError):
        return message
    stack = traceback.extract_tb(error.__traceback__)
    # The reader's own line says more than ours, or one deep inside torch.
    here = Path(__file__).parent
    frames = [f for f in stack if Path(f.filename).parent != here]
    if not frames:
        return f"calling it raised {type(error).__name__}: {message}"
    own = [f for f in frames if "site-packages" not in Path(f.filename).parts]
    frame = (own or frames)[-1]
    place = frame.name
    if frame.line and not frame.line.startswith("raise"):
        place += f", at `{frame.line}`"
    return f"it raised {type(error).__name__} in {place}: {message}"
