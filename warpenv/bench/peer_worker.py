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


def jax_drivers(job: Job, reset: Callable, step: Callable, sample: Callable) -> Iterator[PeerDriver]:
    """From one replica's functions of a key. `step` gives the next state and all that a learner needs."""
    import jax

    jax.config.update("jax_default_device", jax.devices()[job.gpu or 0])
    start_key, tape_key, step_key = jax.random.split(jax.random.key(0), 3)
    length = tape_length(job)
    tape = jax.jit(jax.vmap(jax.vmap(sample)))(jax.random.split(tape_key, (length, job.num_envs)))
    carry = step_key, jax.jit(jax.vmap(reset))(jax.random.split(start_key, job.num_envs))

    def advance(carry: Any, actions: Any) -> Any:
        key, used = jax.random.split(carry[0])
        state, outputs = jax.vmap(step)(jax.random.split(used, job.num_envs), carry[1], actions)
        return (key, state), outputs

    def player(function: Callable, inputs: list[Any], steps: int) -> Callable[[], int]:
        compiled, queue = jax.jit(function), itertools.cycle(inputs)

        def play() -> int:
            nonlocal carry
            carry, outputs = compiled(carry, next(queue))
            jax.block_until_ready(outputs)
            return steps

        return play

    rows = [jax.tree.map(lambda actions, t=t: actions[t], tape) for t in range(length)]
    yield "jit", job.num_envs, player(advance, rows, 1)
    yield "scan", job.num_envs, player(lambda *given: jax.lax.scan(advance, *given), [tape], length)


def gymnax_drivers(job: Job) -> Iterator[PeerDriver]:
    """Gymnax's version of the task, with its default parameters."""
    import gymnax

    env, parameters = gymnax.make(job.task)

    def step(key: Any, state: Any, action: Any) -> Any:
        obs, state, *outcome, _ = env.step(key, state, action, parameters)
        return state, (obs, outcome)

    return jax_drivers(
        job, lambda key: env.reset(key, parameters)[1], step, env.action_space(parameters).sample
    )


def jaxmarl_drivers(job: Job) -> Iterator[PeerDriver]:
    """JaxMARL's version of the task, with its default settings."""
    import jax
    import jaxmarl

    env = jaxmarl.make(job.task)

    def step(key: Any, state: Any, actions: Any) -> Any:
        obs, state, *outcome, _ = env.step(key, state, actions)
        return state, (obs, outcome)

    def sample(key: Any) -> Any:
        keys = jax.random.split(key, len(env.agents))
        return {agent: env.action_space(agent).sample(keys[i]) for i, agent in enumerate(env.agents)}

    return jax_drivers(job, lambda key: env.reset(key)[1], step, sample)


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
