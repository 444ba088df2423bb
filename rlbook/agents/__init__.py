"""The algorithms, one to a file."""

from rlbook.agents.language.grpo import GRPO, GRPOConfig
from rlbook.agents.language.sequence_ppo import SequencePPO, SequencePPOConfig
from rlbook.agents.meta.maml import MAML, MAMLConfig
from rlbook.agents.off_policy.ddpg import DDPG, DDPGConfig
from rlbook.agents.off_policy.dqn import DQN, DQNConfig
from rlbook.agents.off_policy.sac import SAC, SACConfig
from rlbook.agents.off_policy.td3 import TD3, TD3Config
from rlbook.agents.on_policy.a2c import A2C, A2CConfig
from rlbook.agents.on_policy.penalty_ppo import PenaltyPPO, PenaltyPPOConfig
from rlbook.agents.on_policy.ppo import PPO, PPOConfig
from rlbook.agents.on_policy.trpo import TRPO, TRPOConfig
from rlbook.agents.on_policy.vector_ppo import VectorPPO, VectorPPOConfig
from rlbook.agents.on_policy.vpg import VPG, VPGConfig
from rlbook.agents.parallel.a3c import A3C, A3CConfig
from rlbook.agents.parallel.ppo_population import PPOPopulation

__all__ = [
    "A2C",
    "A3C",
    "DDPG",
    "DQN",
    "GRPO",
    "MAML",
    "PPO",
    "SAC",
    "TD3",
    "TRPO",
    "VPG",
    "A2CConfig",
    "A3CConfig",
    "DDPGConfig",
    "DQNConfig",
    "GRPOConfig",
    "MAMLConfig",
    "PPOConfig",
    "PPOPopulation",
    "PenaltyPPO",
    "PenaltyPPOConfig",
    "SACConfig",
    "SequencePPO",
    "SequencePPOConfig",
    "TD3Config",
    "TRPOConfig",
    "VPGConfig",
    "VectorPPO",
    "VectorPPOConfig",
]
