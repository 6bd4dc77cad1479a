"""The processes of a run under `torchrun`. Without one, everything here acts on a world of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Item = TypeVar("Item")


def in_group() -> bool:
    """Whether this process has joined a process group, even one of itself alone."""
    return dist.is_initialized()


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    """The number of processes."""
    return dist.get_world_size() if dist.is_initialized() else 1


def total(tensor: Tensor) -> Tensor:
    """Sum over the processes, in place."""
    if dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor


def largest(number: int, device: torch.device) -> int:
    """The largest of every process's number."""
    if world_size() == 1:
        return number
    tensor = torch.tensor(number, device=device)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return int(tensor)


def in_any(flags: list[bool], device: torch.device) -> list[bool]:
    """For each flag, whether some process has raised it."""
    if world_size() == 1:
        return flags
    return total(torch.tensor(flags, dtype=torch.int32, device=device)).bool().tolist()


def copy_from_first(tensor: Tensor) -> None:
    """Give every process the first one's values, in place."""
    if dist.is_initialized():
        dist.broadcast(tensor, src=0)


def gather(item: Item) -> list[Item]:
    """Every process's item, in the order of their ranks."""
    items = [item] * world_size()
    if dist.is_initialized():
        dist.all_gather_object(items, item)
    return items


def shard(num_envs: int) -> int:
    """The replicas that each process holds. Raises ValueError unless all can hold as many."""
    if num_envs % world_size():
        raise ValueError(f"{num_envs} replicas cannot be shared equally among {world_size()} processes")
    return num_envs // world_size()


@contextmanager
def joined(device: str) -> Iterator[str]:
    """Join the processes that `torchrun` started, if it did, and yield this one's device.

    Close every trainer before leaving: NCCL hangs if its group is destroyed while a graph holds its calls.
    """
    if dist.is_initialized() or not dist.is_torchelastic_launched():
        yield device
        return
    on_gpu = device != "cpu" and torch.cuda.is_available()
    if on_gpu and device in ("auto", "cuda"):
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()
