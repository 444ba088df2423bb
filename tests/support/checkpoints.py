import numpy as np
import torch

from rlbook.training import Adam


def assert_holds_all_that_was_stored(agent, path):
    """Every weight, statistic, moment of Adam and random state is back."""
    stored = torch.load(path, weights_only=True)
    for name, state in stored["parts"].items():
        if not name.startswith("."):
            if "param_groups" in state:  # its other entries never changed
                (group,) = state["param_groups"]
                state["param_groups"] = [
                    {k: group[k] for k in ("lr", "params")}
                ]
            assert_within(state, live_state(agent, name), name)
    if isinstance(stored.get("replay"), dict):
        assert_within(stored["replay"], agent.buffer.state_dict(), "replay")


def live_state(agent, name):
    """The state of the part that a checkpoint of any version calls this."""
    optimizers = [x for x in vars(agent).values() if isinstance(x, Adam)]
    if name == "_adam_state":  # A3C's, as flat vectors
        states = optimizers[0].state.values()
        keys = {
            "steps": "step",
            "mean": "exp_avg",
            "mean_square": "exp_avg_sq",
        }
        return {
            old: torch.cat([state[new].flatten() for state in states])
            for old, new in keys.items()
        }
    if name == "_optimizer":
        (part,) = optimizers
    else:
        part = getattr(agent, name if hasattr(agent, name) else name[1:])
    is_stream = isinstance(part, np.random.Generator)
    return part.bit_generator.state if is_stream else part.state_dict()


def assert_within(stored, live, place):
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_within(value, live[key], f"{place}.{key}")
    elif isinstance(stored, list | tuple):
        for pair in zip(stored, live, strict=True):
            assert_within(*pair, place)
    elif torch.is_tensor(stored):
        assert torch.equal(stored, live), place
    else:
        assert stored == live, place
