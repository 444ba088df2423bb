from itertools import product

import numpy as np
import pytest
import torch

import rlbook
from rlbook.agents import DPO, RewardModel
from rlbook.data import enumerate_sequences
from rlbook.equations import categorical_kl, regularized_optimum
from rlbook.networks import SequenceModel
from rlbook.teaching import StandIn
from tests.support.agents import same_weights

ALL = enumerate_sequences([0], vocabulary=3, end_token=0, max_tokens=2)
STRINGS = ALL.completions(0)
# exp(R) of each string. Each pair is chosen in exactly those proportions.
ODDS = [1 + 2 * tokens.count(1) for tokens in STRINGS]
PAIRS = [
    ([0], STRINGS[i], STRINGS[j])
    for i, j in product(range(len(STRINGS)), repeat=2)
    for _ in range(ODDS[i] * (i != j))
]
EXACT = {"max_tokens": 2, "pairs": len(PAIRS), "batch_size": 2 * len(PAIRS)}
both = pytest.mark.parametrize("kind", [DPO, RewardModel])


@pytest.fixture
def prior():
    torch.manual_seed(0)
    return SequenceModel(3, 16)


def log_probs(model):
    return ALL.log_probs(model(ALL.tokens[:, :-1])).sum(1).detach()


def test_dpo_reaches_the_enumerated_optimum(prior):
    optimum = regularized_optimum(
        log_probs(prior), torch.tensor(ODDS).log(), 0.5
    )
    learner = DPO(prior, PAIRS, kl_coef=0.5, lr=0.02, **EXACT)
    learner.learn(80 * len(PAIRS), progress=False)
    assert categorical_kl(log_probs(prior), optimum) > 0.5
    assert categorical_kl(log_probs(learner.model), optimum) < 0.005


def test_the_reward_model_finds_the_rewards_up_to_a_constant(prior):
    learner = RewardModel(prior, PAIRS, lr=0.02, **EXACT)
    learner.learn(150 * len(PAIRS), progress=False)
    assert np.ptp(learner([[0]] * len(STRINGS), STRINGS) - np.log(ODDS)) < 0.1


@both
def test_it_trains_on_after_loading(kind, prior, tmp_path):
    whole, half = (kind(prior, PAIRS, 3, pairs=70) for _ in range(2))
    half.learn(70, progress=False)
    half.save(path := tmp_path / "half.pt")
    loaded = kind.load(path, SequenceModel(3, 16))
    assert loaded.learn(70, False) == whole.learn(140, False)
    assert same_weights(loaded, whole)
    with pytest.raises(ValueError, match=f"open it with {kind.__name__}.load"):
        rlbook.load(path)


def test_an_epoch_takes_each_pair_once_with_its_end_token(prior):
    rows = [
        {"prompt": [2], "chosen": [1] * n, "rejected": [0]} for n in range(30)
    ]
    batches = DPO(prior, rows, pairs=30, batch_size=16).minibatches()
    lengths = [batch.mask.sum(1).chunk(2) for batch in batches]
    chosen, rejected = map(torch.cat, zip(*lengths, strict=True))
    assert sorted(chosen.tolist()) == list(range(1, 31)) != chosen.tolist()
    assert set(rejected.tolist()) == {1}


def test_dpo_keeps_an_end_token_and_a_reward_is_always_read_at_one(prior):
    settings = {"end_token": [0, 2], "max_tokens": 2, "pairs": 1}
    for kind, rows in [
        (DPO, [[1, 1, 2], [1, 1, 1]]),
        (RewardModel, [[1, 1, 0, 0], [1, 1, 1, 0]]),
    ]:
        (batch,) = kind(
            prior, [([1], [1, 2], [1, 1])], **settings
        ).minibatches()
        assert batch.tokens.tolist() == rows


@both
@pytest.mark.parametrize(
    ("pairs", "settings", "message"),
    [
        ([], {}, "preferences is empty"),
        ([([0], [1])], {}, "must be a dict or a tuple"),
        ([{"prompt": [0], "chosen": [1]}], {}, "has no 'rejected'"),
        ([([0], [1], [3])], {}, r"\['rejected'\] must be .* 0 to 2"),
        ([([0], [1], None)], {}, r"\['rejected'\] must be"),
        ([([0], [1, 1, 1], [2])], {"max_tokens": 2}, "completion of 3 tokens"),
    ],
)
def test_bad_pairs(kind, prior, pairs, settings, message):
    with pytest.raises(ValueError, match=message):
        kind(prior, pairs, **settings)


@both
def test_placement_on_a_stand_in_device(kind, prior):
    with StandIn(float64=False):
        learner = kind(prior, PAIRS, device=StandIn.device)
        assert learner.learn(1, progress=False)["steps"] == [128]
        assert (
            next(learner.model.parameters()).device.type == StandIn.device.type
        )


@both
def test_a_keyword_of_the_agents_is_refused_by_name(kind, prior):
    with pytest.raises(TypeError, match="does not take compile="):
        kind(prior, PAIRS, compile=True)
