"""The final reports of a batch's runs, whose episodes are played side by side."""

from collections.abc import Mapping, Sequence
from functools import partial

from warpenv import registry
from warpenv.declare.environment import Environment
from warpenv.evaluation import Evaluation, evaluate
from warpenv.policies import FixedPolicy, Player, PolicyFunction, find_policy
from warpenv.recording import Recording
from warpenv.report import Report
from warpenv.runtime.seeding import Blocks
from warpenv.sim.simulator import Simulator
from warpenv.train.collect.actor import Actor
from warpenv.train.networks import ModelFactory
from warpenv.train.runs.checkpoint import Checkpoint
from warpenv.train.runs.playback import MAX_REPORT_STEPS
from warpenv.train.runs.players import fixed_player, load_policy, model_of
from warpenv.train.seeds import SeedBatch


def final_reports(
    env: Environment, checkpoints: Sequence[Checkpoint], device: str, models: Mapping[str, ModelFactory]
) -> list[Report]:
    """Each run's `final_report`, on the episodes that it would play alone."""
    config = checkpoints[0].header.config
    seeds = Blocks(each.header.seed + 1 for each in checkpoints)  # not the episodes of the training
    trained = partial(_trained_policies, checkpoints, seeds, models)
    policies = {
        name: FixedPolicy(partial(trained, greedy), {"stack": config.stack})
        for name, greedy in (("trained", False), ("trained, greedy", True))
    }
    policies |= {name: find_policy(env, name) for name in config.baselines}
    episodes, runs = config.report_episodes, {}
    for name, policy in policies.items():
        settings = {"max_episode_steps": env.max_episode_steps or MAX_REPORT_STEPS, **policy.settings}
        with registry.make(env, episodes * len(seeds), device, "next_step", **settings) as sim:
            runs[name] = evaluate(sim, policy.build(sim), seeds)
    blocks = [slice(first, first + episodes) for first in range(0, episodes * len(seeds), episodes)]
    return [env.report({name: _part(run, block) for name, run in runs.items()}) for block in blocks]


def _trained_policies(
    checkpoints: Sequence[Checkpoint],
    seeds: Sequence[int],
    models: Mapping[str, ModelFactory],
    greedy: bool,
    sim: Simulator,
) -> PolicyFunction:
    """Every group, played in each run's block of replicas as that run played it."""
    batch = SeedBatch(seeds, sim.device)

    def player(name: str) -> Player:
        group = checkpoints[0].header.config.for_group(name)
        if not group.has_network:
            return fixed_player(sim, name, group)
        model = model_of(group, models.get(name))
        policy = batch.built(lambda index: load_policy(sim, name, checkpoints[index], model))
        policy.draws = batch.draws()
        return partial(Actor(policy, sim.num_envs, batch).play, greedy=greedy)

    cast = {name: player(name) for name in sim.groups}
    batch.start_draws([0] * batch.count)
    return lambda step: {name: play(step) for name, play in cast.items()}


def _part(evaluation: Evaluation, replicas: slice) -> Evaluation:
    lengths = evaluation.lengths[replicas]
    recorded = {name: rows[: lengths.max() + 1, replicas] for name, rows in evaluation.recording.items()}
    return Evaluation(
        env=evaluation.env,
        returns={name: values[replicas] for name, values in evaluation.returns.items()},
        lengths=lengths,
        metrics={name: values[replicas] for name, values in evaluation.metrics.items()},
        recording=Recording(recorded, tuple(range(len(lengths)))),
    )
