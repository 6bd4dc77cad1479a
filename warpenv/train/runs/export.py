"""A policy as a file that runs without warpenv: ONNX, or a program of `torch.export`."""

import copy
import json
import logging
import os
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from warpenv import registry
from warpenv.errors import require_extra
from warpenv.files import atomic_path
from warpenv.runtime.memory import torch_dtype
from warpenv.runtime.random_stream import RandomStream
from warpenv.schema import Element
from warpenv.sim.trees import flattened
from warpenv.train.agent_models import AgentModels
from warpenv.train.collect.assessment import assessment_of_rows
from warpenv.train.collect.rows import each_part, tensors_of
from warpenv.train.layers import Dense
from warpenv.train.networks import Inputs
from warpenv.train.policy import PolicyNetwork
from warpenv.train.runs.checkpoint import CheckpointLike, as_checkpoint
from warpenv.train.runs.playback import environment_of
from warpenv.train.runs.players import load_policy, model_of

FORMAT_VERSION = 1
DESCRIPTION_KEY = "warpenv"  # in ONNX's metadata, and among the extra files of a .pt2
SUFFIXES = (".onnx", ".pt2")
TRACED_ROWS = 2  # torch would take a single row for a fixed size


class _ModelsApart(nn.Module):
    """Stands for `AgentModels`, with a plain model for each agent: vmap would fix the number of rows."""

    def __init__(self, stacked: AgentModels) -> None:
        super().__init__()
        self.models = nn.ModuleList()
        for agent in range(stacked.members.count):
            model = copy.deepcopy(stacked.module)
            for tensor in model.state_dict(keep_vars=True).values():
                tensor.data = tensor[agent].clone()
            self.models.append(model)

    def run(self, method: str, inputs: Inputs) -> Any:
        """Every agent's model runs on every row, and each row keeps the results of its own."""
        rows = torch.arange(inputs.agent.shape[0])

        def own(by_agent: Sequence[Any]) -> Tensor | None:
            return None if by_agent[0] is None else torch.stack(list(by_agent))[inputs.agent, rows]

        results = [getattr(model, method)(inputs) for model in self.models]
        return own(results) if isinstance(results[0], Tensor) else tuple(map(own, zip(*results, strict=True)))


class GreedyPolicy(nn.Module):
    """A copy of a policy as a pure function of rows, in float32 on the CPU. It is what gets exported."""

    def __init__(self, network: PolicyNetwork) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).cpu().eval().requires_grad_(False)
        self.network.autocasts = False
        for layer in self.network.modules():
            if isinstance(layer, Dense):
                layer.padded = False
        if isinstance(self.network.model, AgentModels):
            self.network.model = _ModelsApart(self.network.model)

    def forward(
        self,
        obs: Any,
        action_mask: Tensor | None = None,
        memory: Tensor | None = None,
        agent: Tensor | None = None,
    ) -> dict[str, Any]:
        """The outputs that apply, by name. Every tensor is (rows, ...), and `agent` is (rows,)."""
        network = self.network
        rows = tensors_of(obs)[0].shape[0]
        inputs = Inputs(obs, torch.zeros(rows, dtype=torch.int64) if agent is None else agent, memory=memory)
        distribution, next_memory = network.decide(inputs, action_mask)
        action = distribution.draw(greedy=True)
        seen = assessment_of_rows(network, action, distribution, None, network.member_of(inputs))
        outputs = {
            "action": seen.action,
            "probabilities": seen.probabilities,
            "q_values": seen.q_values,
            "std": seen.std,
            "next_memory": next_memory,
        }
        return {name: output for name, output in outputs.items() if output is not None}


def export_policy(policy: PolicyNetwork, path: str | os.PathLike[str]) -> dict[str, Any]:
    """Write a policy, with its normaliser, mask and memory inside, to a file that ends in .onnx or .pt2.

    Returns the description that the file carries, with the shapes of its `inputs` and `outputs`. Raises
    ValueError for another suffix, a file there that is no export, or a model that cannot be exported, and
    WarpenvError if ONNX is missing.
    """
    path = _checked_path(path)
    _require_room(path)
    function, inputs = GreedyPolicy(policy), _example_inputs(policy)
    program = _traced(function, inputs)
    if "agent" in inputs and not _reads_agent(program):  # a user's model need not
        del inputs["agent"]
        program = _traced(function, inputs)
    description = {
        "version": FORMAT_VERSION,
        "group": policy.name,
        "branches": list(policy.actions.branches),
        "low": list(policy.actions.low),
        "high": list(policy.actions.high),
        "inputs": _shapes(inputs),
        "outputs": _shapes(function(**inputs)),
    }
    with atomic_path(path) as temporary:
        if path.suffix == ".onnx":
            _save_onnx(program, description, temporary)
        else:
            torch.export.save(program, temporary, extra_files={DESCRIPTION_KEY: json.dumps(description)})
    return description


def export_run(
    run: CheckpointLike, path: str | os.PathLike[str], group: str | None = None, allow_code: bool = False
) -> dict[Path, dict[str, Any]]:
    """Export a run's policy for `group`, or all its policies, and return each file's description.

    Several policies go to `NAME-GROUP.SUFFIX` beside `path`. Raises ValueError as `export_policy` does, for
    a group without a policy, and if the run names outside code, unless `allow_code` lets it be imported.
    """
    path, checkpoint = _checked_path(path), as_checkpoint(run)
    config = checkpoint.header.config
    names = list(checkpoint.header.policies) if group is None else [group]
    with (
        registry.make(environment_of(checkpoint, allow_code), 1, "cpu", stack=config.stack) as sim,
        RandomStream(0, sim.device).active(),  # building a network draws its first weights
    ):
        policies = [
            load_policy(sim, name, checkpoint, model_of(config.for_group(name), None)) for name in names
        ]
    paths = [path] if len(names) == 1 else [path.with_stem(f"{path.stem}-{name}") for name in names]
    for file in paths:  # before any is written
        _require_room(file)
    return {file: export_policy(policy, file) for file, policy in zip(paths, policies, strict=True)}


def _checked_path(path: str | os.PathLike[str]) -> Path:
    path = Path(path)
    if path.suffix not in SUFFIXES:
        raise ValueError(f"an exported policy's file ends in {' or '.join(SUFFIXES)}, got {path}")
    if path.suffix == ".onnx":
        require_extra("onnx", "exporting to ONNX", "onnx", "onnxscript")
    return path


def _require_room(path: Path) -> None:
    if path.exists() and not _is_export(path):
        raise ValueError(f"{path} is not a policy that warpenv exported: move it, or choose another name")


def _is_export(path: Path) -> bool:
    """Whether the file carries our description. A .pt2 is not loaded, since that could run code."""
    if path.suffix == ".pt2":
        if not zipfile.is_zipfile(path):
            return False
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(f"/extra/{DESCRIPTION_KEY}") for name in archive.namelist())
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, load_external_data=False)
    except DecodeError:
        return False
    return any(entry.key == DESCRIPTION_KEY for entry in model.metadata_props)


def _example_inputs(policy: PolicyNetwork) -> dict[str, Any]:
    """The inputs that apply to this policy, filled with anything that is valid."""

    def zeros(element: Element) -> Tensor:
        return torch.zeros(TRACED_ROWS, *element.shape, dtype=torch_dtype(element.dtype))

    group, config = policy.group, policy.config
    inputs: dict[str, Any] = {}
    if isinstance(group.observation, Mapping):
        inputs["obs"] = {name: zeros(element) for name, element in group.observation.items()}
    else:
        inputs["obs"] = zeros(group.observation)
    if group.actions.branches and (group.masked or group.mortal):
        inputs["action_mask"] = torch.ones(TRACED_ROWS, group.actions.num_choices, dtype=torch.bool)
    if policy.memory_size:
        inputs["memory"] = torch.zeros(TRACED_ROWS, policy.memory_size)
    if group.size > 1 and (config.agent_embedding or not config.share_weights or policy.own_model):
        inputs["agent"] = torch.zeros(TRACED_ROWS, dtype=torch.int64)
    return inputs


def _any_rows(inputs: dict[str, Any]) -> dict[str, Any]:
    """torch's `dynamic_shapes` for these inputs."""
    shape: Any = {0: Dim("rows")}
    return {name: each_part(parts, lambda _: shape) for name, parts in inputs.items()}


def _traced(function: GreedyPolicy, inputs: dict[str, Any]) -> ExportedProgram:
    try:
        with torch.no_grad():
            program = torch.export.export(function, (), inputs, dynamic_shapes=_any_rows(inputs))
    except RuntimeError as error:
        raise ValueError(
            f"the model of {function.network.name!r} cannot be exported for any number of rows. It must not "
            f"branch on a tensor's values, and must count rows with `x.shape[0]`, not `len(x)`: {error}"
        ) from error
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds the paths of this machine
    return program


def _reads_agent(program: ExportedProgram) -> bool:
    (agent,) = program.graph.find_nodes(op="placeholder", target="agent")
    return any(user.target != torch.ops.aten.sym_size.int for user in agent.users)


def _shapes(tensors: dict[str, Any]) -> dict[str, Any]:
    """Each tensor's type and the shape of one row. The parts of a dict are named `NAME.PART`."""
    return {
        name: {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape[1:])}
        for name, tensor in flattened(tensors)
    }


def _save_onnx(program: ExportedProgram, description: dict[str, Any], path: Path) -> None:
    with _quiet_exporter():
        converted = torch.onnx.export(
            program,
            input_names=list(description["inputs"]),
            output_names=list(description["outputs"]),
            dynamic_shapes=_any_rows(program.example_inputs[1]),
            verbose=False,
        )
    assert converted is not None
    converted.model.metadata_props[DESCRIPTION_KEY] = json.dumps(description)
    converted.save(path, external_data=False)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """torch's exporter warns of its own internals, and of optional packages that no policy uses."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
