import math
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import rlbook
from benchmarks.bugs import BUGS
from rlbook.diagnostics import Probe
from rlbook.diagnostics.probes.agent_adapter import CheckedProbeEnv
from rlbook.diagnostics.probes.catalogue import probe_sequence
from tests.support.tabular import Tabular

# These bugs do not change what learning converges to, so probes miss them.
OUT_OF_REACH = {"PPO's objective broadcasts", "the KL has the wrong sign"}
diagnose = partial(rlbook.diagnose, steps=6000, seconds=None, progress=False)


def spoiled(**methods):
    return type("Spoiled", (Tabular,), methods)


def statuses(report):
    return [check.status for check in report.checks]


@pytest.mark.parametrize("seed", range(5))
def test_a_sound_agent_of_the_readers_passes(seed):
    report = diagnose(Tabular, seed=seed)
    assert report and report.failure is None
    assert statuses(report) == ["passed"] * 11
    assert "11 of 11 probes passed" in str(report)


def test_a_seed_repeats_its_report():
    assert diagnose(Tabular, seed=3) == diagnose(Tabular, seed=3)


@pytest.mark.parametrize("gamma", [0.6, 0.9, 1.0])
@pytest.mark.parametrize("index", range(12))
def test_the_answers_are_those_of_value_iteration(gamma, index):
    probe = probe_sequence(gamma, continuous=True, memory=False)[index]

    def q(state, action):
        after, reward, terminated = probe.rule(state, action)
        return reward + (0 if terminated else gamma * v(after))

    def v(state):
        return max(q(state, 0), q(state, 1))

    assert probe.values or probe.actions
    assert probe.values == pytest.approx({s: v(s) for s in probe.values})
    assert all(q(s, a) > q(s, 1 - a) for s, a in probe.actions.items())


@pytest.mark.filterwarnings("ignore:.*(symmetric|render)")
@pytest.mark.parametrize("continuous", [False, True])
def test_the_probes_are_gymnasium_environments(continuous):
    for probe in probe_sequence(0.9, continuous, memory=True):
        # The checker refuses a first step that is truncated, as some must be.
        uncut = replace(probe, limit=10, cut_chance=0)
        check_env(uncut.make(continuous), skip_render_check=True)


def test_copies_of_an_environment_differ_without_a_seed():
    room = CheckedProbeEnv(probe_sequence(0.9, False, False)[7], False, seed=0)
    starts = [
        tuple(env.reset()[0].argmax() for _ in range(10))
        for env in (room, room(), room())
    ]
    assert len(set(starts)) == 3


def test_the_starts_do_not_follow_an_agent_with_the_same_seed():
    room = CheckedProbeEnv(probe_sequence(0.9, False, False)[1], False, seed=0)

    def starts():
        seeds = [7] + [None] * 199
        return [room.reset(seed=seed)[0].argmax() for seed in seeds]

    rng = np.random.default_rng(7)
    agreement = np.mean([start == rng.integers(2) for start in starts()])
    assert 0.35 < agreement < 0.65
    assert starts() == starts()


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(BUGS.keys() - OUT_OF_REACH))
def test_each_bug_of_the_clinic_is_caught_and_placed(name):
    make_agent, part, memory = BUGS[name]
    is_replayed = "off_policy" in make_agent.__module__
    report = diagnose(
        make_agent, memory=memory, steps=6000 if is_replayed else 20_000
    )
    assert not report
    assert report.failure.part == part, report


def test_it_stops_at_the_first_failure_and_says_where_to_look():
    def future(self, obs, terminated, truncated):
        return Tabular.future(self, obs, terminated or truncated, False)

    report = diagnose(spoiled(future=future))
    assert statuses(report) == ["passed"] * 5 + ["failed"] + ["not run"] * 5
    assert "a truncation that is treated as a termination" in report.summary
    assert "not 1.8" in report.summary and "chapter 1," in report.summary


def test_a_value_that_only_passes_through_the_answer_fails():
    class Drifting(Tabular):
        steps = 0

        def learn(self, steps):
            self.steps += steps

        def value(self, obs):
            return self.steps / 1000

    assert diagnose(Drifting).failure.name == "constant reward"


@pytest.mark.parametrize(("offset", "passes"), [(0, True), (0.1, False)])
def test_a_noisy_critic_passes_if_it_is_right_on_average(offset, passes):
    class Swinging(Tabular):
        swing = 0.15

        def learn(self, steps):
            super().learn(steps)
            self.swing *= -1

        def value(self, obs):
            return super().value(obs) + self.swing + offset

    report = diagnose(Swinging, steps=20_000)
    assert report.passed == passes
    assert (report.checks[0].steps < 5000) == passes
    assert report.checks[0].status == ("passed" if passes else "unsettled")
    assert ("a smaller learning rate" in report.summary) != passes


def test_an_overshoot_on_the_way_to_a_wrong_value_is_no_swing():
    class Overshooting(Tabular):
        lessons = 0

        def learn(self, steps):
            self.lessons += 1

        def value(self, obs):
            early = [0.5, 1.35, 1.4, 0.9, 0.85]  # their mean is right
            return [*early, 1.1][min(self.lessons - 1, 5)]

    probes = probe_sequence(0.9, False, False)[:1]
    report = diagnose(Overshooting, probes=probes, steps=20_000)
    assert report.failure.status == "failed"


def test_a_slow_learner_is_not_called_wrong():
    class Slow(Tabular):
        def learn(self, steps):
            super().learn(steps // 200)

    failure = diagnose(Slow).failure
    assert (failure.status, failure.part) == ("unfinished", "critic")


def test_no_time_is_one_lesson():
    idle = spoiled(learn=lambda self, steps: None)
    failure = diagnose(idle, seconds=0).failure
    assert (failure.status, failure.steps) == ("unfinished", 500)


def test_without_a_critic_only_the_actions_are_checked():
    def stub(self, obs):
        raise NotImplementedError

    for value in (None, stub):
        report = diagnose(spoiled(value=value))
        assert statuses(report) == ["skipped"] * 7 + ["passed"] * 4
        assert report and "no value method" in str(report)


@pytest.mark.long
def test_maml_is_checked_by_its_actions():
    assert diagnose(rlbook.MAML, steps=20_000)


def test_the_agents_own_discount_is_used():
    assert diagnose(lambda env: Tabular(env, 0.7))
    assert diagnose(lambda env, **ignored: Tabular(env, 0.7))
    report = diagnose(lambda env: Tabular(env, 0.7), gamma=0.9)
    assert report.failure.name == "delayed reward"


def hidden(kind, gamma, env):
    agent = kind(env, gamma)
    return SimpleNamespace(learn=agent.learn, act=agent.act, value=agent.value)


@pytest.mark.parametrize("gamma", [0.8, 0.99, 1])
def test_an_unknown_discount_raises_no_alarm_and_hides_no_ending(gamma):
    def future(self, obs, terminated, truncated):
        return Tabular.future(self, obs, terminated or truncated, False)

    report = diagnose(lambda env: hidden(Tabular, gamma, env))
    assert statuses(report) == ["passed"] * 11
    assert "discount is not known" in report.notes[0]
    report = diagnose(lambda env: hidden(spoiled(future=future), gamma, env))
    assert report.failure.name == "cut before the prize"


def test_tensors_and_exploring_actions_are_read():
    def act(self, obs):
        is_random = self.rng.random() < 0.1
        best = self.rng.integers(2) if is_random else Tabular.act(self, obs)
        return torch.tensor([best])

    def value(self, obs):
        return torch.tensor([[Tabular.value(self, obs)]], requires_grad=True)

    assert diagnose(spoiled(act=act, value=value))


@pytest.mark.parametrize(
    ("make_agent", "told"),
    [
        (lambda env: None, "NoneType, which has no learn method"),
        (lambda: None, "calling it raised TypeError"),
        (lambda env: 1 / 0, "ZeroDivisionError in <lambda>, at"),
        (spoiled(learn=lambda self, steps: [][0]), "IndexError"),
        (spoiled(learn=lambda self, steps: sys.exit(3)), "SystemExit"),
        (spoiled(value=lambda self, obs: math.nan), "value gave nan"),
        (spoiled(value=lambda self, obs: None), "value gave None"),
        (spoiled(value=lambda self, obs: np.ones(2)), "not one finite"),
        (spoiled(value=lambda self, obs: "1"), "not one finite"),
        (spoiled(act=lambda self, obs: 7), "7, not 0 or 1"),
        (spoiled(act=lambda self, obs: (1, None)), "not one finite"),
        (
            spoiled(learn=lambda self, n: [self.env.step(0) for _ in "ab"]),
            "no episode in progress",
        ),
    ],
)
def test_a_crash_or_nonsense_is_a_line_of_the_report(make_agent, told):
    report = diagnose(make_agent)
    assert not report and report.failure.status == "error"
    assert told in report.summary


def test_an_interrupt_is_not_swallowed_and_the_agent_is_closed():
    closed = []

    def learn(self, steps):
        closed.clear()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        diagnose(spoiled(learn=learn, close=lambda self: closed.append(1)))
    assert closed == [1]


def test_a_probe_of_ones_own():
    def probe(right):
        def rule(state, action):
            return 0, 3.0, True

        return Probe("three", "it pays 3", "the moon", rule, {0: right}, {})

    assert diagnose(Tabular, probes=[probe(3)])
    assert "the moon" in diagnose(Tabular, probes=[probe(4)]).summary
    narrow = replace(probe(3), rule=lambda state, action: (3, 3.0, True))
    assert "its width is 3" in diagnose(Tabular, probes=[narrow]).summary


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"make_agent": "PPO"}, "a class or a function"),
        ({"steps": 0}, "steps must be"),
        ({"gamma": 0.5}, "gamma must be between"),
        ({"seed": -1}, "seed must be"),
        ({"probes": []}, "probes must be"),
        ({"probes": ["fork"]}, "probes must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        diagnose(**{"make_agent": Tabular} | arguments)


def test_an_unbounded_space_in_a_message_is_no_numerical_error():
    def make_agent(env):
        raise ValueError("expected Box(-inf, inf, (1,), float32)")

    assert rlbook.diagnose(make_agent, progress=False).failure.part == "code"
