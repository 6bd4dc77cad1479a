"""Playing a checkpoint's policies: for evaluation, the report and animations."""

import os
from collections.abc import Mapping
from pathlib import Path

import torch

from warpenv import registry
from warpenv.declare.environment import Environment
from warpenv.evaluation import evaluate
from warpenv.files import atomic_path
from warpenv.policies import FixedPolicy, Policy, find_policy
from warpenv.report import Report
from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step
from warpenv.train.collect.rollout import Player
from warpenv.train.execution import RandomStream
from warpenv.train.policy import ModelFactory
from warpenv.train.runs.checkpoint import Checkpoint
from warpenv.train.runs.players import fixed_player, imported, load_policy

MAX_REPORT_STEPS = 10_000  # of an episode with no time limit, which a greedy policy may never end
MAX_FRAMES = 1000  # of an animation


def environment_of(checkpoint: Checkpoint, allow_code: bool = False, /, **settings: object) -> Environment:
    """The environment that a checkpoint was trained in. Only `allow_code` lets it import what it names."""
    header = checkpoint.header
    if not allow_code and (code := header.named_code()):
        raise ValueError(
            f"this run needs outside code ({', '.join(code)}): if you trust it, pass --allow-code"
        )
    return registry.resolve(header.source, **{**header.settings, **settings})


def trained_policy(
    checkpoint: Checkpoint,
    greedy: bool = False,
    seed: int = 0,
    models: Mapping[str, ModelFactory] | None = None,
    players: Mapping[str, Player] | None = None,
    allow_code: bool = False,
) -> FixedPolicy:
    """Every group, played as it was in training."""
    config = checkpoint.header.config

    def player(sim: Simulator, name: str) -> Player:
        if players and name in players:
            return players[name]
        group, model = config.for_group(name), (models or {}).get(name)
        if not allow_code and (code := group.script or (None if model else group.model)):
            raise ValueError(f"the group {name!r} needs {code!r}: pass it in, or pass allow_code=True")
        if group.mode not in ("train", "frozen"):
            return fixed_player(sim, name, group)
        policy = load_policy(sim, name, checkpoint, model or (imported(group.model) if group.model else None))
        return lambda step: policy.play(step, greedy)

    def build(sim: Simulator) -> Policy:
        random = RandomStream(seed, sim.device)
        with RandomStream(seed, torch.device("cpu")).active():  # building a network draws its first weights
            cast = {name: player(sim, name) for name in sim.groups}

        def play(step: Step) -> ActionDict:
            with random.active():
                return {name: each(step) for name, each in cast.items()}

        return play

    return FixedPolicy(build, {"stack": config.stack})


def final_report(
    env: Environment,
    checkpoint: Checkpoint,
    device: str,
    models: Mapping[str, ModelFactory] | None,
    players: Mapping[str, Player] | None,
) -> Report:
    """The run's policies, sampled and greedy, beside its baselines."""
    config, seed = checkpoint.header.config, checkpoint.header.seed + 1  # not the episodes of the training
    policies = {
        name: trained_policy(checkpoint, greedy, seed, models, players, allow_code=True)
        for name, greedy in (("trained", False), ("trained, greedy", True))
    }
    runs, limit = {}, {"max_episode_steps": env.max_episode_steps or MAX_REPORT_STEPS}
    for name, policy in (policies | {name: find_policy(env, name) for name in config.baselines}).items():
        with registry.make(
            env, config.report_episodes, device, "next_step", **{**limit, **policy.settings}
        ) as sim:
            runs[name] = evaluate(sim, policy.build(sim), seed)
    return env.report(runs)


def save_gif(
    env: Environment, policy: FixedPolicy, path: str | os.PathLike[str], device: str, seed: int
) -> Path:
    """Animate one episode, or its first `MAX_FRAMES` states."""
    from PIL import Image

    if type(env).render is Environment.render:
        raise ValueError(f"{type(env).__name__} defines no render(), so it cannot be animated")
    with registry.make(env, 1, device, "next_step", **policy.settings) as sim:
        play, step = policy.build(sim), sim.reset(seed=seed)
        frames = [Image.fromarray(sim.render())]
        while len(frames) < MAX_FRAMES and not (step.terminated | step.truncated):
            step = sim.step(play(step))
            frames.append(Image.fromarray(sim.render()))
    with atomic_path(path) as temporary:
        options = {
            "save_all": True,
            "append_images": frames[1:],
            "duration": 1000 / env.render_fps,
            "loop": 0,
        }
        frames[0].save(temporary, "GIF", **options)
    return Path(path)
