"""Playing a checkpoint's policies: for evaluation, the report and animations."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from warpenv import registry
from warpenv.animation import Animation, animate
from warpenv.declare.environment import Environment
from warpenv.errors import option
from warpenv.evaluation import evaluate
from warpenv.policies import FixedPolicy, Player, find_policy, put_rows
from warpenv.report import Report
from warpenv.runtime.random_stream import RandomStream
from warpenv.sim.inputs import ActionDict
from warpenv.sim.simulator import Simulator
from warpenv.sim.step import Step
from warpenv.train.collect.actor import Actor
from warpenv.train.collect.seated import play_seated
from warpenv.train.networks import ModelFactory
from warpenv.train.runs.checkpoint import Checkpoint, CheckpointLike, as_checkpoint
from warpenv.train.runs.fingerprint import Fingerprint
from warpenv.train.runs.own_code import code_digests
from warpenv.train.runs.players import fixed_player, load_policy, model_of
from warpenv.train.runs.resuming import changes_since

MAX_REPORT_STEPS = 10_000  # of an episode with no time limit, which a greedy policy may never end


def environment_of(checkpoint: Checkpoint, allow_code: bool = False, /, **settings: object) -> Environment:
    """The environment that a checkpoint was trained in, with any other `settings`.

    Raises ValueError if the run names outside code, unless `allow_code` lets it be imported.
    """
    header = checkpoint.header
    if not allow_code and (code := header.named_code()):
        raise ValueError(
            f"this run needs outside code ({', '.join(code)}): "
            f"if you trust it, pass {option('allow_code=True', '--allow-code')}"
        )
    return registry.resolve(header.source, **{**header.settings, **settings})


def edits_since(checkpoint: Checkpoint, env: Environment) -> list[str]:
    """What was edited since the checkpoint in `env`'s rules and files, and in the run's models and scripts.

    It imports the code that the run names. Other settings are not edits.
    """
    try:
        as_trained = type(env)(**checkpoint.header.settings)
    except (ValueError, OSError):  # a file of the training is gone, and `env` was given another
        as_trained = env
    code = code_digests(checkpoint.header.config, env.declare().groups, models={}, players={})
    return changes_since(checkpoint.header, Fingerprint.of(as_trained, code))


def trained_policy(
    checkpoint: CheckpointLike,
    greedy: bool = False,
    seed: int | None = None,
    models: Mapping[str, ModelFactory] | None = None,
    players: Mapping[str, Player] | None = None,
    allow_code: bool = False,
) -> FixedPolicy:
    """Every group, played as it was in training. `models` and `players` are as for a `Trainer`.

    It samples from torch's default generator, which `evaluate` seeds. With a `seed`, each policy that is
    built has a stream of its own. Building raises ValueError for a model or script that the run names, unless
    it is passed in or `allow_code` lets it be imported.
    """
    loaded = as_checkpoint(checkpoint)
    config = loaded.header.config

    def cast(sim: Simulator, name: str) -> Actor | Player:
        if players and name in players:
            return players[name]
        group, model = config.for_group(name), (models or {}).get(name)
        code = group.script or (group.model if model is None else None)
        if code and not allow_code:
            raise ValueError(
                f"the group {name!r} needs {code!r}: "
                f"if you trust it, pass {option('it in, or pass allow_code=True', '--allow-code')}"
            )
        if not group.has_network:
            return fixed_player(sim, name, group)
        return Actor(load_policy(sim, name, loaded, model_of(group, model)), sim.num_envs)

    def cast_of(sim: Simulator, names: Iterable[str]) -> _Cast:
        with RandomStream(0, torch.device("cpu")).active():  # building a network draws its first weights
            return _Cast(sim, {name: cast(sim, name) for name in names}, greedy, seed)

    return FixedPolicy(
        build=lambda sim: cast_of(sim, sim.groups).play,
        settings={"stack": config.stack},
        build_for_rows=lambda sim, names: cast_of(sim, names).play_rows,
    )


class _Cast:
    """The players of some groups of one simulator."""

    def __init__(
        self, sim: Simulator, players: Mapping[str, Actor | Player], greedy: bool, seed: int | None
    ) -> None:
        self.sim, self.players, self.greedy = sim, players, greedy
        self.draws = nullcontext if seed is None else RandomStream(seed, sim.device).active

    def play(self, step: Step) -> ActionDict:
        with self.draws():
            return {
                name: player.play(step, self.greedy) if isinstance(player, Actor) else player(step)
                for name, player in self.players.items()
            }

    def play_rows(self, step: Step, rows: Mapping[str, Tensor], actions: ActionDict) -> None:
        with self.draws():
            for name, player in self.players.items():
                if isinstance(player, Actor):
                    play_seated(player, step, rows[name], actions[name], self.greedy)
                else:
                    put_rows(self.sim, {name: player(step)}, {name: rows[name]}, actions)


def final_report(
    env: Environment,
    checkpoint: Checkpoint,
    device: str,
    models: Mapping[str, ModelFactory] | None,
    players: Mapping[str, Player] | None,
) -> Report:
    """The run's policies, sampled and greedy, beside its baselines."""
    config = checkpoint.header.config
    seed = checkpoint.header.seed + 1  # not the episodes of the training
    trained = partial(trained_policy, checkpoint, models=models, players=players, allow_code=True)
    policies = {"trained": trained(greedy=False), "trained, greedy": trained(greedy=True)}
    policies |= {name: find_policy(env, name) for name in config.baselines}
    runs = {}
    for name, policy in policies.items():
        settings = {"max_episode_steps": env.max_episode_steps or MAX_REPORT_STEPS, **policy.settings}
        with registry.make(env, config.report_episodes, device, "next_step", **settings) as sim:
            runs[name] = evaluate(sim, policy.build(sim), seed)
    return env.report(runs)


def animate_run(
    run: CheckpointLike, greedy: bool = False, seed: int = 0, device: str = "auto", allow_code: bool = False
) -> Animation:
    """One episode of a run's policies, for a notebook or a file. The errors are those of `warpenv eval`."""
    checkpoint = as_checkpoint(run)
    policy = trained_policy(checkpoint, greedy, allow_code=allow_code)
    return animate(environment_of(checkpoint, allow_code), policy, seed, device)
