"""Who plays each group: a policy that is new or loaded, or something fixed."""

from warpenv.policies import Player, constant_player, random_player
from warpenv.schema.packing import pack
from warpenv.sim.simulator import Simulator
from warpenv.train.central import EveryObservation, central_state
from warpenv.train.collect.actor import Policy
from warpenv.train.networks import ModelFactory, NetworkConfig
from warpenv.train.runs.checkpoint import CheckpointLike, PolicyRecord, as_checkpoint, require_same
from warpenv.train.runs.config import GroupConfig
from warpenv.train.runs.own_code import imported


def model_of(config: GroupConfig, given: ModelFactory | None) -> ModelFactory | None:
    """The model that was passed in, or else the one that the settings name. None for the built-in one."""
    if given is not None or config.model is None:
        return given
    return imported(config.model)


def record_of(sim: Simulator, name: str, network: NetworkConfig, own_model: bool) -> PolicyRecord:
    """What a checkpoint must know of a policy of the group `name`, to refuse it to another schema."""
    group = sim.groups[name]
    interface = {"observation": pack(group.observation), "actions": pack(group.actions)}
    if network.agent_embedding or not network.share_weights:
        interface["agents"] = group.size
    if network.central_critic:
        state = central_state(sim)
        interface["state"] = pack(state)
        if isinstance(state, EveryObservation):
            interface["agents_in_state"] = state.agents
    return PolicyRecord(network=network, own_model=own_model, interface=interface)


def load_policy(
    sim: Simulator, name: str, checkpoint: CheckpointLike, model: ModelFactory | None = None
) -> Policy:
    """The policy for the group `name`, from a `Checkpoint`, its file or a run's folder, on `sim`'s device.

    A model of your own is passed in, since a file never imports code. Raises ValueError if the checkpoint has
    no such policy, or one for another schema or model.
    """
    checkpoint = as_checkpoint(checkpoint)
    policies = checkpoint.header.policies
    if name not in policies or name not in sim.groups:
        raise ValueError(
            f"no policy for {name!r}: the checkpoint has policies for {list(policies)}, "
            f"and the environment has the groups {list(sim.groups)}"
        )
    stored = policies[name]
    if stored.own_model and model is None:
        raise ValueError(f"the policy of {name!r} uses a model of its own, which must be given to load it")
    present = record_of(sim, name, stored.network, stored.own_model)
    require_same(stored.interface, present.interface, f"another schema of the group {name!r}")
    policy = Policy(sim, name, stored.network, model)
    try:
        policy.load_state_dict(checkpoint.under(f"policy/{name}"))
    except RuntimeError as error:
        raise ValueError(f"the checkpoint's weights do not fit the model of {name!r}: {error}") from error
    return policy


def fixed_player(sim: Simulator, name: str, config: GroupConfig) -> Player:
    """The player of a group that has no network."""
    if config.script is not None:
        return imported(config.script)
    if config.mode == "constant":
        return constant_player(sim, name, config.action)
    return random_player(sim, name)
