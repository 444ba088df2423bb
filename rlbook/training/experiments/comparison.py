"""Several agents over several seeds, in parallel."""

import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pickle import PicklingError
from typing import Any

import cloudpickle
from gymnasium.envs.registration import EnvSpec, load_env_creator
from joblib import Parallel, delayed

from rlbook.core.checks import whole_number
from rlbook.core.files import PathLike
from rlbook.core.limits import check_limit
from rlbook.core.seeds import checked_seeds
from rlbook.data.collect.sources import EnvSource, registrations
from rlbook.training.agent import Agent
from rlbook.training.experiments.evaluation import borrowed_env
from rlbook.training.experiments.file_reads import files_read
from rlbook.training.experiments.isolation import (
    Portable,
    own_copy,
    seeded_globals,
)
from rlbook.training.experiments.results import Comparison, Run
from rlbook.training.experiments.run_plan import RunPlan
from rlbook.training.experiments.sweep import Sweep
from rlbook.training.experiments.user_code import count_edits, patches
from rlbook.training.progress import progress_bar

Job = tuple[str, int]  # a variant's name, and a seed
# A cluster's worker may have several threads, and they share the global
# random streams.
_ONE_RUN_AT_A_TIME = threading.RLock()


@dataclass(frozen=True, kw_only=True)
class _Variant:
    """What making a variant's agent showed."""

    kind: type
    uses_gpu: bool
    specs: dict[str, EnvSpec]  # the registrations, which workers lack
    files: set[str]  # read now, and perhaps from a cache afterwards


def compare(
    variants: Mapping[str, Callable[..., Agent]],
    steps: float,
    seeds: int | Iterable[int] = 5,
    *,
    env: EnvSource | None = None,
    episodes: int = 20,
    keep_agents: bool = False,
    n_jobs: int = -1,
    progress: bool = True,
    folder: PathLike | None = None,
) -> Comparison:
    """Train and evaluate every variant with every seed.

    The results do not depend on ``n_jobs``, or on joblib's back end. Each
    run has its own copy of any instance that the variants or ``env`` hold,
    and seeds the global streams of ``random``, NumPy and torch.

    Args:
        variants: names, and functions that take ``seed=`` and return an
            agent, such as ``partial(rlbook.VPG, "CartPole-v1", lr=0.01)``.
        steps: the training budget of each run.
        seeds: how many, counted from 0, or the seeds themselves.
        env: where to evaluate, if not in a fresh copy of the training task.
        episodes: evaluation episodes for each run.
        keep_agents: return the trained agents too. They must be picklable.
        n_jobs: worker processes; −1 is one for each core, except that runs
            on a GPU then take turns in this process.
        progress: show a bar that counts runs.
        folder: keep each run there as it finishes, and reuse a stored run
            if its code, files and behaviour are unchanged. A run that fails
            then lets the others finish first.
    """
    steps = whole_number("steps", steps, 1)
    episodes = check_limit("episodes", whole_number("episodes", episodes, 1))
    seeds = checked_seeds(seeds)
    if not isinstance(variants, Mapping) or not variants:
        raise ValueError("variants must be a dict of names and functions")
    tried = {
        name: _try_variant(name, make_agent, seeds, env, folder is not None)
        for name, make_agent in variants.items()
    }
    sweep = None
    if folder is not None:
        sources = {
            name: (variants[name], env, x.kind, x.specs, _creators(x.specs))
            for name, x in tried.items()
        }
        sweep = Sweep(folder, sources, seeds, steps, episodes)
    specs = {k: v for x in tried.values() for k, v in x.specs.items()}

    def task(job: Job) -> Any:
        name, seed = job
        plan = RunPlan(
            make_agent=variants[name],
            seed=seed,
            steps=steps,
            env=env,
            episodes=episodes,
            keep_agent=keep_agents,
            specs=specs,
        )
        work: Callable[[], Any] = plan.make
        if sweep:
            stored = sweep.candidates(name, seed, keep_agents)
            files = tried[name].files | sweep.named_files(name)
            work = partial(plan.reuse_or_make, stored, files)
        return delayed(_attempt)(job, Portable(work), not sweep)

    jobs = [(name, seed) for name in variants for seed in seeds]
    on_gpu = [job for job in jobs if tried[job[0]].uses_gpu]
    finished = _outcomes(task, jobs, on_gpu, n_jobs)
    done: dict[Job, Run] = {}
    failures: dict[Job, Exception] = {}
    bar = progress_bar(progress, total=len(jobs), unit="run")
    # Closing the generator ends the workers, after an interrupt too.
    with closing(finished), bar:
        for job, sent in finished:
            if isinstance(sent, Exception):
                failures[job] = sent
            elif sweep:
                with _ONE_RUN_AT_A_TIME:  # a run replaces some variables
                    sweep.keep(job[0], sent.value)
                done[job] = sent.value.run
            else:
                done[job] = sent.value
            bar.update()
    if sweep:
        print(sweep.summary(len(jobs)))
    if failed := [job for job in jobs if job in failures]:
        names = ", ".join(f"{name!r} with seed {n}" for name, n in failed)
        failures[failed[0]].add_note(
            f"These runs failed: {names}. The other {len(done)} are kept in "
            f"{folder}, and the same call will not repeat them."
        )
        raise failures[failed[0]]
    runs = {name: [done[name, seed] for seed in seeds] for name in variants}
    reused = len(sweep.reused) if sweep else 0
    return Comparison(runs=runs, steps=steps, reused=reused)


def _outcomes(
    task: Callable[[Job], Any], jobs: list[Job], on_gpu: list[Job], n_jobs: int
) -> Generator[tuple[Job, Any], None, None]:
    """Do the jobs, each in a process that suits it."""
    groups: list[tuple[int | None, list[Job]]] = [(n_jobs, jobs)]
    if n_jobs != 1 and (patched := patches()):
        print(
            f"{next(iter(patched))} is patched, which other processes would "
            "not see, so the runs take turns in this one."
        )
        groups = [(1, jobs)]
    elif n_jobs == -1 and on_gpu:
        # Each process would open a context, which takes the GPU's memory.
        # To joblib, None means this process, or all of a chosen cluster.
        groups = [(-1, [x for x in jobs if x not in on_gpu]), (None, on_gpu)]
    options: dict[str, Any] = {"return_as": "generator_unordered"}
    if edits := count_edits():
        # joblib keeps its workers, and their old modules, until this differs.
        options |= {"initializer": int, "initargs": (edits,)}
    for count, group in groups:
        if not group:
            continue
        try:
            yield from Parallel(count, batch_size=1, **options)(
                map(task, group)
            )
        except PicklingError as error:
            error.add_note(
                "Give a function that makes the environment, and that refers "
                "to no open file or connection; or use n_jobs=1."
            )
            raise


def _attempt(job: Job, work: Portable, raises: bool) -> tuple[Job, Any]:
    try:
        with _ONE_RUN_AT_A_TIME:
            return job, Portable(work.value())
    except Exception as error:
        if raises:
            raise
        error.add_note(traceback.format_exc())  # a pickle would lose it
        return job, _portable(error)


def _portable(error: Exception) -> Exception:
    """A picklable form of the error. Any other would end every worker."""
    try:
        cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(error.__notes__[-1])
    return error


def _try_variant(
    name: str,
    make_agent: Callable[..., Agent],
    seeds: list[int],
    env: EnvSource | None,
    watch_files: bool,
) -> _Variant:
    """Build a variant's agent, to find its errors before any training."""
    if not callable(make_agent):
        raise TypeError(
            f"variant {name!r} must be a function that takes seed= and "
            "makes an agent, such as partial(rlbook.VPG, 'CartPole-v1')"
        )
    specs: dict[str, EnvSpec] = {}
    taken = set()
    watch: Any = files_read() if watch_files else nullcontext({})
    with (
        own_copy((make_agent, env)) as (make_agent, env),
        seeded_globals(seeds[0]),
        watch as files,
    ):
        for seed in seeds[:2]:
            agent = make_agent(seed=seed)
            if not isinstance(agent, Agent):
                raise TypeError(
                    f"variant {name!r} must make an agent that plays in an "
                    "environment, a subclass of rlbook.training.Agent, but "
                    f"made a {type(agent).__name__}"
                )
            with closing(agent), borrowed_env(agent, env) as opened:
                specs |= registrations(agent._collector.envs)
                specs |= registrations(opened)
                taken.add(agent.seed)
    if len(taken) < len(seeds[:2]):
        raise ValueError(
            f"variant {name!r} ignores its seed, so every run would be "
            "the same; pass the seed on to a new agent"
        )
    return _Variant(
        kind=type(agent),
        uses_gpu=agent.device.type != "cpu",
        specs=dict(sorted(specs.items())),
        files=set(files),
    )


def _creators(specs: dict[str, EnvSpec]) -> list[Any]:
    """The code that the registrations name by strings."""
    entries = [
        entry
        for spec in specs.values()
        for entry in (
            spec.entry_point,
            spec.vector_entry_point,
            *(wrapper.entry_point for wrapper in spec.additional_wrappers),
        )
    ]
    return [load_env_creator(x) for x in entries if isinstance(x, str)]
