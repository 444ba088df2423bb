"""The largest sizes that are accepted, whatever the machine."""

from rlbook.core.machine_memory import Need

LIMITS = {
    "each width in hidden": 250_000,
    "lstm_units": 100_000,
    "num_critics": 10_000,
    "num_envs": 100_000,
    "num_envs of a vector environment": 10_000_000,
    "num_tasks × num_envs": 100_000,
    "rollout_steps": 10_000_000,
    "batch_size": 10_000_000,
    "n_step": 100_000,
    "workers": 1_024,
    "threads": 1_024,
    "one-hot features": 5_000_000,
    "the policy's outputs": 5_000_000,
    "seeds": 100_000,
    "episodes": 10_000_000,
}


def check_limit(name: str, value: int, need: Need | None = None) -> int:
    """``value``, if it is within the limit of that name.

    The error also gives ``need``, the memory that the value would take.
    """
    if value > LIMITS[name]:
        memory = f" ({need} of memory)" if need else ""
        raise ValueError(
            f"{name} must be at most {LIMITS[name]:,}, not {value:,}{memory}"
        )
    return value
