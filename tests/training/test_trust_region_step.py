import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlbook
from rlbook.equations import categorical_kl, fisher_product
from rlbook.networks import call_with, make_policy, parameter_vector
from rlbook.training import policy_kl, trust_region_step
from tests.support.envs import Counter


def explicit_fisher(policy, theta, features, mask):
    """Σ π ψψᵀ for the discrete heads, and the normal's known form."""

    def parts(theta):
        found = call_with(policy, theta, features, mask)
        choices = getattr(found, "choices", found)
        numbers = getattr(found, "numbers", found)
        outputs, weights = [], []
        if hasattr(choices, "logits"):
            outputs += [choices.logits.log_softmax(-1)]
            weights += [choices.probs]
        if hasattr(numbers, "mean"):
            outputs += [numbers.mean, numbers.log_std]
            weights += [(-2 * numbers.log_std).exp(), 2 + 0 * numbers.mean]
        return [
            torch.cat([x.flatten() for x in xs]) for xs in (outputs, weights)
        ]

    slopes = torch.autograd.functional.jacobian(lambda x: parts(x)[0], theta)
    return slopes.T @ (parts(theta)[1][:, None] * slopes) / len(features)


@pytest.mark.parametrize(
    ("space", "legal"),
    [
        (spaces.Discrete(3), None),
        (spaces.Discrete(3), [1, 0, 1]),
        (spaces.Box(-1, 1, (2,)), None),
        (
            spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1)]),
            [1, 1, 0, 1, 1],
        ),
    ],
    ids=str,
)
def test_products_are_those_of_the_explicit_matrix(space, legal):
    torch.manual_seed(0)
    policy = make_policy(3, space, (4,))
    theta = torch.randn(len(parameter_vector(policy)), dtype=torch.float64)
    features = torch.randn(6, 3, dtype=torch.float64)
    mask = legal and torch.tensor([legal] * 6).bool()
    old = call_with(policy, theta, features, mask)
    start = theta.clone().requires_grad_()
    kl = policy_kl(old, call_with(policy, start, features, mask)).mean()
    product = fisher_product(kl, start)
    found = torch.stack([product(x) for x in torch.eye(len(theta)).double()])
    expected = explicit_fisher(policy, theta, features, mask)
    assert expected.abs().max() > 0.1
    assert torch.allclose(found, expected, rtol=0, atol=1e-12)


def test_a_quadratic_problem_is_solved_exactly():
    curvatures, slope = torch.tensor([[1.0, 100], [3, 40]]).double()

    def evaluate(x):
        # The last term keeps rounding from putting the step over the limit.
        return slope @ x, curvatures @ x**2 / 2 - x[0] ** 4

    start = torch.zeros(2).double()
    theta, report = trust_region_step(evaluate, start, 0.005, damping=0)
    assert theta.tolist() == pytest.approx([-0.06, -0.008])
    assert report == pytest.approx((0, -0.5, 0, 0.005, 0, True), abs=2e-5)


def test_a_step_over_the_limit_is_shortened():
    sure = torch.tensor([-4.6, 0])

    def evaluate(x):
        return -x.softmax(0)[0], categorical_kl(sure, x)

    theta, report = trust_region_step(evaluate, sure, 0.05, 1e-6)
    assert report.backtracks == 2
    assert 0.03 < report.kl_after == evaluate(theta)[1] <= 0.05
    theta, report = trust_region_step(evaluate, sure, 0.05, 1e-6, 10, 1)
    assert torch.equal(theta, sure)
    assert (report.backtracks, report.accepted) == (2, False)


def test_a_step_that_raises_the_loss_is_shortened():
    theta, report = trust_region_step(
        lambda x: ((x - 0.1).square().sum(), x @ x), torch.zeros(1), 0.99
    )
    assert report.backtracks == 8
    assert 0.16 < theta < 0.2 and report.loss_after < report.loss_before


START = torch.tensor([0.1, 0.7])


def distance(x):
    return (x - START).square().sum()


@pytest.mark.parametrize(
    "evaluate",
    [
        lambda x: (0 * x.sum(), distance(x)),
        lambda x: (x.sum(), 0 * distance(x)),
        lambda x: (x.sum(), -distance(x)),
        lambda x: (x.sum() + (torch.nan if distance(x) else 0), distance(x)),
        lambda x: (x.sum() - (torch.inf if distance(x) else 0), distance(x)),
        lambda x: (x.sum(), distance(x) + (torch.nan if distance(x) else 0)),
    ],
    ids=["no slope", "flat", "concave", "NaN loss", "-inf loss", "NaN KL"],
)
def test_with_no_good_step_the_parameters_stay_exactly(evaluate):
    theta, report = trust_region_step(evaluate, START.clone(), damping=0)
    assert torch.equal(theta, START) and not report.accepted
    assert report.loss_after == report.loss_before


def test_a_non_finite_gradient_is_an_error():
    with pytest.raises(rlbook.NonFiniteError, match="gradient's norm is inf"):
        trust_region_step(lambda x: (x.sqrt().sum(), x @ x), torch.zeros(1))


@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1", "Taxi-v4"])
@pytest.mark.parametrize("max_kl", [0.001, 0.5])
def test_no_step_of_trpo_exceeds_the_limit(task, max_kl):
    agent = rlbook.TRPO(task, max_kl=max_kl, num_envs=4, hidden=(16,))
    update, moved = agent.update_policy, []

    def watched(rollout):
        features = agent.encoder(rollout.obs)
        before = parameter_vector(agent.policy)
        log = update(rollout)
        old = call_with(agent.policy, before, features, rollout.mask)
        new = agent.policy(features, rollout.mask)
        moved.append(policy_kl(old, new).mean().item())
        return log

    agent.update_policy = watched
    history = agent.learn(3000, progress=False)
    assert np.allclose(history["kl_after"], moved, rtol=1e-3, atol=1e-7)
    assert max_kl / 4 < np.median(moved) and max(moved) <= max_kl
    assert (history["loss_after"] < history["loss_before"]).all()
    assert not history["kl_before"].any()


def test_a_constant_reward_leaves_trpos_policy_alone():
    agent = rlbook.TRPO(lambda: Counter(1))
    before = parameter_vector(agent.policy)
    assert not agent.learn(3000, progress=False)["accepted"].any()
    assert torch.equal(parameter_vector(agent.policy), before)
