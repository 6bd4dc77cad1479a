"""The network of one group's policy: normalisers, a model, and the distribution over its actions."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from warpenv.policies import GroupActions
from warpenv.sim.simulator import Simulator
from warpenv.train.agent_models import AgentModels
from warpenv.train.central import central_state, repeated
from warpenv.train.distributions import Action, ActionDistribution
from warpenv.train.draws import TORCH_DRAWS
from warpenv.train.heads import ActionValues, SquashedGaussian
from warpenv.train.layers import Dense
from warpenv.train.members import ONE_MEMBER, Members
from warpenv.train.networks import ActorCritic, Inputs, ModelFactory, ModelSpec, NetworkConfig
from warpenv.train.normalisers import Normaliser, RunningMoments
from warpenv.train.own_models import hides_memory, recur_step_by_step


class PolicyNetwork(nn.Module):
    """The weights and normalisers of the group `name`. Its methods work on rows, and draw nothing.

    `model` builds a model in place of `ActorCritic`. A mask is (rows, choices), or None to allow everything.
    Outputs of the wrong shape from the model are a ValueError. With several `members`, every weight and
    statistic has their axis in front, except those of the state, which is the same for all.
    """

    centre: Tensor  # of each continuous action's range
    half_width: Tensor
    draws = TORCH_DRAWS  # what its distributions, and the algorithm that trains it, sample with

    def __init__(
        self, sim: Simulator, name: str, config: NetworkConfig, model: ModelFactory | None = None
    ) -> None:
        super().__init__()
        group = sim.groups[name]
        self.name, self.config, self.group = name, config, group
        self.actions, self.agents = group.actions, group.size
        # Whether a mask or a death can leave an agent a single action.
        self.may_be_forced = (group.masked or group.mortal) and not self.actions.num_continuous
        self.outputs = self.actions.num_choices + self.actions.num_continuous
        if config.head == "squashed_gaussian":  # a log standard deviation for each mean
            self.outputs += self.actions.num_continuous

        self.state_schema = state = central_state(sim) if config.central_critic else None
        spec = ModelSpec(group.observation, group.size, self.outputs, state, config)
        self.own_model = model is not None
        self.members = ONE_MEMBER if config.share_weights else Members(group.size, run=1)
        build = partial(ActorCritic if model is None else model, spec)
        self.model: Any = AgentModels(build, self.members) if self.members.axis else build()
        built: Any = self.model.module if self.members.axis else self.model
        self._model_class = type(built)
        self._denies_memory = getattr(built, "memory_size", None) == 0
        if self._model_has("recur") and not hasattr(built, "memory_size"):
            raise ValueError(f"the model of {name!r} has `recur`, and so needs a `memory_size`")
        # SAC's critics are built in, and follow the setting whatever the model.
        if config.memory != "none" and not self._model_has("recur") and config.head != "squashed_gaussian":
            raise ValueError(
                f"`memory: {config.memory}` would have no effect on your own model of {name!r}: give that "
                "model `memory_size` and `recur`, or leave the setting out"
            )
        self.memory_size: int = built.memory_size if self._model_has("recur") else 0
        self.critic_memory_size: int = built.critic_memory_size if self._model_has("recur_critic") else 0

        normalised = group.observation if config.normalise_observations else None
        self.observation_normaliser = Normaliser(normalised, self.members)
        self.state_normaliser = Normaliser(state if config.normalise_observations else None)
        self.value_moments = RunningMoments(members=self.members)

        low, high = torch.tensor(self.actions.low), torch.tensor(self.actions.high)
        log_std = torch.full((*self.members.axis, len(low)), math.log(config.initial_std))
        self.log_std = nn.Parameter(log_std) if len(low) else None
        self.register_buffer("centre", low / 2 + high / 2, persistent=False)
        self.register_buffer("half_width", high / 2 - low / 2, persistent=False)
        self.autocasts = False
        self.to(sim.device).eval()

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.centre.device

    def use_bfloat16(self, pad_layers: bool) -> None:
        """Run the model's products in bfloat16. Weights, distributions and losses stay in float32."""
        self.autocasts = True
        for layer in self.modules():
            if isinstance(layer, Dense):
                layer.padded = pad_layers

    def forward(self, inputs: Inputs, mask: Tensor | None) -> tuple[ActionDistribution, Tensor]:
        """The distribution over actions, and the (rows,) values in the critic's own, normalised, units."""
        with self.precision():
            outputs, values, *_ = self._outputs_and_values(self._for_model(inputs))
        return self._distribution(outputs, mask, inputs), values.float().reshape(inputs.agent.shape)

    def decide(
        self, inputs: Inputs, mask: Tensor | None, in_update: bool = False
    ) -> tuple[ActionDistribution, Tensor | None]:
        """The distribution over actions, and the memory after each row: (rows, memory_size), or None.

        `in_update` says that the rows are a minibatch, for which the products take the update's precision.
        """
        inputs, memory = self._for_model(inputs), None
        with self.precision(acting=inputs.starts is None and not in_update):
            if self.memory_size:
                outputs, *_, memory = self._recur(inputs)
            elif self._model_has("actor"):
                outputs = self._call("actor", inputs)
            else:
                outputs, _ = self._call("__call__", inputs)
        return self._distribution(outputs, mask, inputs), memory

    def value(self, inputs: Inputs) -> Tensor:
        """Expected discounted returns, (rows,), in the units of the reward."""
        return self.value_and_memory(inputs)[0]

    def value_and_memory(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        """The `value`, and the memory that the critic reads, after each row: (rows, size), or None."""
        if self.config.head != "actor_critic":
            raise ValueError(f"the policy of {self.name!r} has the head {self.config.head!r}, and no critic")
        inputs, memory = self._for_model(inputs), None
        with self.precision():
            if self._model_has("recur_critic"):
                values, memory = self._call("recur_critic", inputs)
            elif self.memory_size:
                _, values, memory = self._outputs_and_values(inputs)
            elif self._model_has("critic"):
                values = self._call("critic", inputs)
            else:
                _, values = self._call("__call__", inputs)
        values = values.float().reshape(inputs.agent.shape)
        return self.value_moments.restore(values, self.member_of(inputs)), memory

    def member_of(self, inputs: Inputs) -> Tensor | None:
        """The member that owns each row, (rows,), or None if there is only one."""
        return self.members.of(inputs.agent)

    def for_simulator(self, action: Action) -> GroupActions:
        """An action with any leading axes, laid out and scaled as `Simulator.step` takes it."""
        parts = dict(action)
        if len(self.actions.branches) == 1:
            parts["discrete"] = action["discrete"].squeeze(-1)
        if "continuous" in action:
            parts["continuous"] = torch.addcmul(self.centre, action["continuous"], self.half_width)
        return parts if len(parts) > 1 else next(iter(parts.values()))

    def refuse_hidden_memory(self, inputs_at: Callable[[Tensor], Inputs], rows: Tensor) -> None:
        """Raise ValueError if a user's model remembers without saying so, when it is tried on these rows."""
        if self.memory_size or self._denies_memory:
            return
        method = "actor" if self._model_class.forward is nn.Module.forward else "__call__"

        def call(rows: Tensor) -> list[Tensor]:
            results = self._call(method, self._for_model(inputs_at(rows)))
            results = results if isinstance(results, tuple | list) else [results]
            return [each for each in results if isinstance(each, Tensor) and each.shape[:1] == rows.shape]

        if hides_memory(self.model, call, rows):
            raise ValueError(
                f"the model of {self.name!r} seems to have memory: a row's results depend on earlier calls "
                "or on other rows, and it would be trained on shuffled rows. Give it a `memory_size` and a "
                "method `recur(inputs)`, or `memory_size = 0` if it has no memory"
            )

    def _outputs_and_values(self, inputs: Inputs) -> tuple[Tensor, ...]:
        """From a user's recurrent model, the memory follows them."""
        if not self.memory_size or self._model_has("recur_critic"):
            return self._call("__call__", inputs)
        results = self._recur(inputs)
        if len(results) != 3 or results[1] is None:
            raise ValueError(
                f"`recur` of the model of {self.name!r} must return the outputs, the values and the next "
                f"memory for its critic to be used; it returned {sum(r is not None for r in results)}"
            )
        return results

    def _recur(self, inputs: Inputs) -> tuple[Tensor, ...]:
        if inputs.memory is None:
            raise ValueError(f"the model of {self.name!r} has memory, and was given rows without any")
        recur = partial(self._call, "recur")
        if inputs.starts is None or self._model_has("takes_sequences"):
            results = recur(inputs)
        elif torch.compiler.is_compiling():  # compiling the loop would write out every one of its steps
            results = torch.compiler.disable(recur_step_by_step)(recur, inputs)
        else:
            results = recur_step_by_step(recur, inputs)
        if results[-1].shape != (inputs.agent.shape[0], self.memory_size):
            raise ValueError(
                f"`recur` of the model of {self.name!r} must end with memory of shape (rows, "
                f"{self.memory_size}); for {len(inputs.agent)} rows it gave {tuple(results[-1].shape)}"
            )
        return results

    def _call(self, method: str, inputs: Inputs) -> Any:
        return self.model.run(method, inputs) if self.members.axis else getattr(self.model, method)(inputs)

    def _model_has(self, method: str) -> bool:
        # On the class, since a layer may be called `actor` too.
        return bool(getattr(self._model_class, method, False))

    def precision(self, acting: bool = False) -> AbstractContextManager:
        """The context in which this policy's products run, and those of a critic that an algorithm keeps."""
        # On a CPU, the casts cost more than they save on the rows of one step.
        if not self.autocasts or (acting and not self.centre.is_cuda):
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def _for_model(self, inputs: Inputs) -> Inputs:
        """Normalised, and with a state for each row unless the model `takes_whole_replicas`."""
        state = None if inputs.state is None else self.state_normaliser(inputs.state)
        if inputs.whole_replicas and not (self.members.axis or self._model_has("takes_whole_replicas")):
            state = None if state is None else repeated(state, self.agents)
            inputs = inputs._replace(whole_replicas=False)
        return inputs._replace(
            obs=self.observation_normaliser(inputs.obs, self.member_of(inputs)), state=state
        )

    def _distribution(self, outputs: Tensor, mask: Tensor | None, inputs: Inputs) -> ActionDistribution:
        rows, member = inputs.agent.shape[0], self.member_of(inputs)
        log_std: Tensor | None = self.log_std
        if outputs.shape != (rows, self.outputs):
            raise ValueError(
                f"the model of {self.name!r} must give outputs of shape (rows, {self.outputs}); "
                f"for {rows} rows it gave {tuple(outputs.shape)}"
            )
        if log_std is not None and member is not None:
            log_std = log_std.index_select(0, member)
        distribution: ActionDistribution
        if self.config.head == "q_values":
            distribution = ActionValues(outputs.float(), mask, self.actions.branches)
        elif self.config.head == "squashed_gaussian" and log_std is not None:
            distribution = SquashedGaussian(outputs.float(), log_std)
        else:
            distribution = ActionDistribution(outputs.float(), mask, log_std, self.actions)
        distribution.draws = self.draws
        return distribution
