"""Times one peer: a JSON job comes in, and a line of JSON rows goes out.

This runs as a script under the peer's own Python, which need not have warpenv or torch.
As for warpenv itself, random actions are drawn and code is compiled before the clock starts.
"""

import importlib
import inspect
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace as Job
from typing import Any

TAPE, SHORTEST_TAPE, TAPE_ENV_STEPS = 64, 8, 2**24  # a tape is shorter where the batch is very large
OPENING = 16  # steps of an episode that are replayed where a peer is timed without resets
TIMED_WITH_RESETS = ("MPE_simple_spread_v3", "MPE_simple_tag_v3")
ECONOMY = {
    "components": [
        ("Build", {"skill_dist": "pareto", "payment_max_skill_multiplier": 3}),
        ("ContinuousDoubleAuction", {"max_num_orders": 5}),
        ("Gather", {}),
        ("PeriodicBracketTax", {}),
    ],
    "n_agents": 4,
    "world_size": [25, 25],
    "episode_length": 1000,
    "fixed_four_skill_and_loc": True,
    "planner_gets_spatial_info": False,
}

# An interface, its replicas, and a function that plays on and returns the steps that the mean replica took.
PeerDriver = tuple[str, int, Callable[[], float]]


def tape_length(job: Job) -> int:
    """How many steps' actions are drawn ahead."""
    return max(SHORTEST_TAPE, min(TAPE, TAPE_ENV_STEPS // job.num_envs))


def gymnasium_drivers(job: Job) -> Iterator[PeerDriver]:
    """Gymnasium's own VectorEnv for the task, which resets in next-step mode."""
    import gymnasium
    import numpy

    envs = gymnasium.make_vec(job.task, job.num_envs)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    tape = itertools.cycle([envs.action_space.sample() for _ in range(tape_length(job))])

    waiting = 0  # replicas whose episode is over: the next call only resets them

    def play() -> float:
        nonlocal waiting
        stepping = job.num_envs - waiting
        _, _, terminated, truncated, _ = envs.step(next(tape))
        waiting = int(numpy.count_nonzero(terminated | truncated))
        return stepping / job.num_envs

    looped = isinstance(envs.unwrapped, gymnasium.vector.SyncVectorEnv)
    yield "python loop" if looped else "vector", job.num_envs, play


def jax_drivers(
    job: Job, reset: Callable, sample: Callable, step: Callable, resets: bool = True
) -> Iterator[PeerDriver]:
    """From one replica's functions of a key. A step gives the next state and all that a learner needs.

    JAX libraries work out a reset for every replica at every step. Without `resets`, `step` leaves that
    out, and the start of an episode is replayed: no cheaper way to reset could be faster.
    """
    import jax

    jax.config.update("jax_default_device", jax.devices()[job.gpu or 0])
    start_key, tape_key, step_key = jax.random.split(jax.random.key(0), 3)
    length = tape_length(job) if resets else min(tape_length(job), OPENING)
    tape = jax.jit(jax.vmap(jax.vmap(sample)))(jax.random.split(tape_key, (length, job.num_envs)))
    states = jax.jit(jax.vmap(reset))(jax.random.split(start_key, job.num_envs))
    # With Python's weak types left in the state, the second call would compile again.
    start = step_key, jax.tree.map(lambda leaf: jax.numpy.asarray(leaf, leaf.dtype), states)

    def advance(carry: Any, actions: Any) -> Any:
        key, used = jax.random.split(carry[0])
        state, outputs = jax.vmap(step)(jax.random.split(used, job.num_envs), carry[1], actions)
        return (key, state), outputs

    def scan(carry: Any, tape: Any) -> Any:
        return jax.lax.scan(advance, carry, tape)

    def player(function: Callable, inputs: list[Any], steps: int) -> Callable[[], int]:
        compiled, queue, carry = jax.jit(function), itertools.cycle(inputs), start

        def play() -> int:
            nonlocal carry
            last, outputs = compiled(carry, next(queue))
            jax.block_until_ready(outputs)
            carry = last if resets else start
            return steps

        return play

    if resets:
        rows = [jax.tree.map(lambda actions, t=t: actions[t], tape) for t in range(length)]
        yield "jit", job.num_envs, player(advance, rows, 1)
    yield "scan" if resets else "scan, no reset", job.num_envs, player(scan, [tape], length)


def gymnax_drivers(job: Job) -> Iterator[PeerDriver]:
    """Gymnax's version of the task, with its default parameters."""
    import gymnax

    env, parameters = gymnax.make(job.task)

    def step(key: Any, state: Any, action: Any) -> Any:
        obs, state, *outcome, _ = env.step(key, state, action, parameters)
        return state, (obs, outcome)

    sample = env.action_space(parameters).sample
    return jax_drivers(job, lambda key: env.reset(key, parameters)[1], sample, step)


def allowed_choice(mask: Any, uniform: Any) -> Any:
    """The choice that lies the share `uniform` of the way through those that the last axis allows."""
    allowed_so_far = (mask != 0).cumsum(-1)
    return (allowed_so_far <= uniform[..., None] * allowed_so_far[..., -1:]).sum(-1)


def jaxmarl_drivers(job: Job) -> Iterator[PeerDriver]:
    """JaxMARL's version of the task."""
    import jax
    import jaxmarl

    settings, masks_of = dict(job.shared_settings), None
    if job.task == "HeuristicEnemySMAX":
        settings = {"scenario": jaxmarl.environments.smax.map_name_to_scenario(settings["map"])}
    elif job.task == "overcooked":
        settings = {"layout": jaxmarl.environments.overcooked_layouts[settings["layout"]]}
    elif job.task == "hanabi":
        settings = {"num_agents": settings["num_players"]}
    env: Any = jaxmarl.make(job.task, **settings)
    resets = job.task in TIMED_WITH_RESETS
    advance = env.step if resets else env.step_env
    if job.task in ("HeuristicEnemySMAX", "hanabi"):
        masks_of = env.get_legal_moves if job.task == "hanabi" else env.get_avail_actions

    def sample(key: Any) -> Any:
        keys = dict(zip(env.agents, jax.random.split(key, len(env.agents)), strict=True))
        if masks_of:
            return {agent: jax.random.uniform(own) for agent, own in keys.items()}
        return {agent: env.action_space(agent).sample(own) for agent, own in keys.items()}

    def step(key: Any, state: Any, drawn: Any) -> Any:
        masks = masks_of(state) if masks_of else {}
        actions = drawn | {agent: allowed_choice(masks[agent], drawn[agent]) for agent in drawn if masks}
        obs, state, *outcome, _ = advance(key, state, actions)
        return state, (obs, masks, outcome)

    return jax_drivers(job, lambda key: env.reset(key)[1], sample, step, resets)


def jumanji_drivers(job: Job) -> Iterator[PeerDriver]:
    """Jumanji's version of the task, whose rules are close to those that warpenv follows."""
    import jax

    sizes = Job(**job.sizes)
    if job.task == "LevelBasedForaging":
        module = importlib.import_module("jumanji.environments.routing.lbf")
        board = sizes.rows, sizes.num_players, sizes.num_foods, sizes.sight or sizes.rows
        generator = module.generator.RandomGenerator(*board, force_coop=sizes.force_coop)
    else:
        module = importlib.import_module("jumanji.environments.routing.robot_warehouse")
        shelves = {"shelf_rows": sizes.shelf_rows, "shelf_columns": sizes.shelf_columns, "column_height": 8}
        robots = {"num_agents": sizes.num_robots, "request_queue_size": sizes.num_requests, "sensor_range": 1}
        generator = module.generator.RandomGenerator(**shelves, **robots)
    env = getattr(module, job.task)(generator)

    def reset(key: Any) -> Any:
        state, seen = env.reset(key)
        return state, seen.observation.action_mask

    def step(key: Any, state_and_mask: Any, drawn: Any) -> Any:
        state, mask = state_and_mask
        state, seen = env.step(state, allowed_choice(mask, drawn))
        return (state, seen.observation.action_mask), (seen.observation, seen.reward, seen.last())

    return jax_drivers(job, reset, lambda key: jax.random.uniform(key, (env.num_agents,)), step, resets=False)


def ai_economist_drivers(job: Job) -> Iterator[PeerDriver]:
    """Gather-Trade-Build with four workers and a planner. It has no batches, so one replica is timed."""
    import numpy

    numpy.int = int  # type: ignore[attr-defined]  # the package is older than this alias's removal
    env = importlib.import_module("ai_economist.foundation").make_env_instance(job.task, **ECONOMY)
    random, obs = numpy.random.default_rng(0), env.reset()

    def play() -> int:
        nonlocal obs
        masks = {agent: seen["action_mask"] for agent, seen in obs.items()}
        masks["p"] = masks["p"].reshape(len(env.world.planner.action_spaces), -1)
        actions = {
            agent: allowed_choice(mask, random.random(mask.shape[:-1])).tolist()
            for agent, mask in masks.items()
        }
        obs, _, done, _ = env.step(actions)
        if done["__all__"]:
            obs = env.reset()
        return 1

    yield "python loop", 1, play


def warp_drive_drivers(job: Job) -> Iterator[PeerDriver]:
    """Its CPU version has no batches, so one replica is timed. Steps get cheaper as runners leave."""
    module = {"TagContinuous": "tag_continuous", "TagGridWorld": "tag_gridworld"}[job.task]
    tag = getattr(importlib.import_module(f"example_envs.{module}.{module}"), job.task)
    known = inspect.signature(tag).parameters
    env = tag(**{name: value for name, value in job.settings.items() if name in known}, seed=0)
    if env.num_agents != job.settings["num_taggers"] + job.settings.get("num_runners", 1):
        sys.exit("it does not offer this number of runners")
    spaces = env.action_space
    tape = itertools.cycle([{agent: spaces[agent].sample() for agent in spaces} for _ in range(TAPE)])

    def play_episode() -> int:
        env.reset()
        return next(t for t in itertools.count(1) if env.step(next(tape))[2]["__all__"])

    yield "python loop", 1, play_episode


DRIVERS = {
    "gymnasium": gymnasium_drivers,
    "gymnax": gymnax_drivers,
    "jaxmarl": jaxmarl_drivers,
    "jumanji": jumanji_drivers,
    "ai_economist": ai_economist_drivers,
    "warp_drive": warp_drive_drivers,
}


def steps_per_second(play: Callable[[], float], seconds: float) -> float:
    """The mean replica's rate over about `seconds`, after warming up."""
    play()
    play()  # JAX may compile twice: a state's types settle after its first step
    began, steps, elapsed = time.perf_counter(), 0.0, 0.0
    while elapsed < seconds:
        steps += play()
        elapsed = time.perf_counter() - began
    return steps / elapsed


def main() -> None:
    job = Job(**json.load(sys.stdin))
    if job.gpu is None:  # before the peer is imported and sizes its thread pools
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job.cores])
    rows = [
        {
            "peer": job.peer,
            "interface": interface,
            "num_envs": num_envs,
            "env_steps_per_s": num_envs * steps_per_second(play, job.seconds),
        }
        for interface, num_envs, play in DRIVERS[job.peer](job)
    ]
    print(f"\n{json.dumps(rows)}")


if __name__ == "__main__":
    main()
