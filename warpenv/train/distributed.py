"""The processes of a run under `torchrun`. Without one, everything here acts on a world of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Item = TypeVar("Item")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def total(tensor: Tensor) -> Tensor:
    """Sum over the processes, in place."""
    if dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor


def copy_from_first(tensor: Tensor) -> None:
    if dist.is_initialized():
        dist.broadcast(tensor, src=0)


def gather(item: Item) -> list[Item]:
    """Every process's item, in the order of their ranks."""
    items = [item] * world_size()
    if dist.is_initialized():
        dist.all_gather_object(items, item)
    return items


def shard(num_envs: int) -> int:
    """The replicas that each process holds."""
    if num_envs % world_size():
        raise ValueError(f"{num_envs} replicas cannot be shared equally among {world_size()} processes")
    return num_envs // world_size()


@contextmanager
def joined(device: str) -> Iterator[str]:
    """Join the processes that `torchrun` started, if it did, and yield this one's device."""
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
