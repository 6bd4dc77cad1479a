"""Several independent runs in one batch, as members that each own a block of the simulator's replicas.

Whatever a run learns has a leading axis of seeds, and `tensor[i]` is what the run i would hold alone. Code
that learns is written for one run, and `Seeds.each` runs it for all through `torch.vmap`, which keeps them
apart. A rollout has no such axis: a seed reads it through the numbers of its own rows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from warpenv.runtime import seeding
from warpenv.runtime.random_stream import RandomStream
from warpenv.train.draws import TORCH_DRAWS, CountedDraws, Draws
from warpenv.train.members import Members, for_each_member, stacked
from warpenv.train.tracing import mapped

Function = Callable[..., Any]
AnyModule = TypeVar("AnyModule", bound=nn.Module)


class Seeds:
    """A run that is alone. It needs no axis, so every method leaves its argument as it is."""

    count = 1
    axis: tuple[int, ...] = ()

    def built(self, build: Callable[[int], AnyModule]) -> AnyModule:
        """The modules `build(i)` of all seeds as one, which is `own`ed. Each is drawn from its own seed."""
        return build(0)

    def listed(self, values: Sequence[Any]) -> Any:
        """The value of each seed, as `follow` takes schedules."""
        return values[0]

    def tensor(self, numbers: Sequence[float]) -> Any:
        """The number of each seed, in a form that can be `own`ed."""
        return numbers[0]

    def own(self, holder: object, *attributes: str) -> None:
        """Say that a module's weights, or else these attributes of any object, have the axis of seeds."""

    def deal(self, holder: object, *attributes: str) -> None:
        """Say that these attributes, unless they are None, are rows of which each seed has a block."""

    def draws(self) -> Draws:
        """A source of random numbers, for functions that `each` runs."""
        return TORCH_DRAWS

    def each(self, function: Function, shared_from: int | None = None) -> Function:
        """`function`, run for every seed with that seed's part of all that is `own`ed or `deal`t.

        Tensors among its arguments and results have the axis of seeds, except that the arguments from the
        place `shared_from` on are the same for all.
        """
        return function

    def each_on_rows(self, function: Function) -> Function:
        """The same for a function whose arguments and results are rows of one step, which are dealt."""
        return function

    def split(self, rows: Any, steps: int = 1) -> Any:
        """The rows of all replicas at some steps, (rows, ...), as (*axis, rows / count, ...)."""
        return rows

    def join(self, by_seed: Any, steps: int = 1) -> Any:
        """The inverse of `split`."""
        return by_seed

    def one_by_one(self, batches: Tensor) -> Tensor:
        """From (*axis, batches, ...) to (batches, *axis, ...), which can be iterated over."""
        return batches

    def rows(self, alone: Tensor, rows_a_step: int) -> Tensor:
        """The numbers in the whole rollout, (*axis, rows), of rows that are numbered as in a run alone."""
        return alone

    def by_replica(self, setting: Any, envs: int) -> Any:
        """A number of each seed, in a form that broadcasts over (..., envs, agents)."""
        return setting

    def totals(self, values: Tensor) -> Tensor:
        """The sum of (steps, envs, ...) over each seed's replicas: (*axis,)."""
        return values.sum()

    @contextmanager
    def leaving_out(self, seeds: Sequence[bool], tensors: Iterable[Tensor]) -> Iterator[None]:
        """After the block, the seeds that are marked have their draws and their parts of `tensors` back."""
        yield


ONE_SEED = Seeds()


class SeedBatch(Seeds):
    """The runs of these `seeds`, on one device."""

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.seeds, self.device = tuple(seeds), device
        self.count, self.axis = len(seeds), (len(seeds),)
        self._first_weights = [RandomStream(seed, torch.device("cpu")) for seed in seeds]
        self._modules = _Modules()
        self._weights: dict[str, Tensor] = {}
        self._owned: list[tuple[object, str]] = []
        self._dealt: list[tuple[object, str]] = []
        self._draws: list[CountedDraws] = []

    def built(self, build: Callable[[int], AnyModule]) -> AnyModule:
        modules = []
        for index, stream in enumerate(self._first_weights):
            with stream.active():
                modules.append(build(index))
        module = stacked(modules)
        self.own(module)
        return module

    def listed(self, values: Sequence[Any]) -> Any:
        return list(values)

    def tensor(self, numbers: Sequence[float]) -> Any:
        return torch.tensor(numbers, dtype=torch.float32, device=self.device)

    def own(self, holder: object, *attributes: str) -> None:
        if isinstance(holder, nn.Module):
            self._weights = self._modules.append(holder).state_dict(keep_vars=True)
        self._owned += [(holder, name) for name in attributes]

    def deal(self, holder: object, *attributes: str) -> None:
        self._dealt += [(holder, name) for name in attributes]

    def draws(self) -> Draws:
        self._draws.append(CountedDraws(torch.zeros(self.axis, dtype=torch.int64, device=self.device)))
        self.own(self._draws[-1], "state")
        return self._draws[-1]

    def start_draws(self, iterations: Sequence[int]) -> None:
        """Key every stream on its seed and that seed's iteration, so that a checkpoint need not keep it."""
        for stream, draws in enumerate(self._draws):
            draws.state.copy_(torch.from_numpy(seeding.states(self.seeds, iterations, stream)))

    def each(self, function: Function, shared_from: int | None = None) -> Function:
        def for_one(shared: tuple, weights: dict[str, Tensor], attributes: list, own: tuple) -> Any:
            with self._holding(attributes):
                arguments = function, *own, *shared
                return torch.func.functional_call(self._modules, weights, arguments, tie_weights=False)

        def for_all(*arguments: Any) -> Any:
            own = arguments[:shared_from]
            by_seed = self._weights, self._attributes(), own
            # torch's generator is one stream, which seeds must not share.
            return for_each_member(partial(for_one, arguments[len(own) :]), by_seed, randomness="error")

        return for_all

    def each_on_rows(self, function: Function) -> Function:
        for_all = self.each(function)
        return lambda *arguments: self.join(for_all(*self.split(arguments)))

    @contextmanager
    def only(self, index: int) -> Iterator[None]:
        """Within the block, the attributes that are `own`ed or `deal`t are views of one seed's part."""
        with self._holding(mapped(lambda tensor: tensor[index], self._attributes(), Tensor)):
            yield

    def _attributes(self) -> list[Any]:
        owned, dealt = ([getattr(*place) for place in places] for places in (self._owned, self._dealt))
        return owned + self.split(dealt)

    @contextmanager
    def _holding(self, attributes: list[Any]) -> Iterator[None]:
        def put(values: list[Any]) -> None:
            for (holder, name), value in zip(places, values, strict=True):
                vars(holder)[name] = value  # settings are frozen

        places = self._owned + self._dealt
        of_all = [getattr(*place) for place in places]
        put(attributes)
        try:
            yield
        finally:
            put(of_all)

    def split(self, rows: Any, steps: int = 1) -> Any:
        def split(part: Tensor) -> Tensor:
            return Members(self.count, run=len(part) // (steps * self.count)).split(part)

        return mapped(split, rows, Tensor)

    def join(self, by_seed: Any, steps: int = 1) -> Any:
        return mapped(lambda part: Members(self.count, part.shape[1] // steps).join(part), by_seed, Tensor)

    def one_by_one(self, batches: Tensor) -> Tensor:
        return batches.transpose(0, 1).contiguous()

    def rows(self, alone: Tensor, rows_a_step: int) -> Tensor:
        block = rows_a_step // self.count
        first_of_block = torch.arange(self.count, device=alone.device)[:, None] * block
        return alone // block * rows_a_step + first_of_block + alone % block

    def by_replica(self, setting: Any, envs: int) -> Any:
        return setting.repeat_interleave(envs // self.count)[:, None]

    def totals(self, values: Tensor) -> Tensor:
        return values.reshape(len(values), self.count, -1).sum((0, 2))

    @contextmanager
    def leaving_out(self, seeds: Sequence[bool], tensors: Iterable[Tensor]) -> Iterator[None]:
        marked = [index for index, is_marked in enumerate(seeds) if is_marked]
        tensors = [*tensors, *(draws.state for draws in self._draws)]
        kept = [(tensor.data, tensor.data[marked]) for tensor in tensors] if marked else []
        yield
        for tensor, parts in kept:
            tensor[marked] = parts


class _Modules(nn.ModuleList):
    """Lets `functional_call` put weights in place for any function that uses these modules."""

    def forward(self, function: Function, *arguments: Any) -> Any:
        return function(*arguments)
