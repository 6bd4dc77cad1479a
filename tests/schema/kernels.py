"""Environments made on the spot, for tests of what kernels write."""

import torch

import warpenv

POISON = 77
IDLE = """
__device__ void reset(Env& env, Team& team) {}
__device__ bool step(Env& env, Team& team) { return false; }
"""


def simulator(spec, num_envs, device, **options):
    class Declared(warpenv.Environment):
        def declare(self):
            return spec

    return warpenv.make(Declared, num_envs, device, **options)


def observing(body):
    """Rules that only observe."""
    return f"{IDLE}__device__ void observe(Env& env, Team& team) {{\n{body}\n}}"


def poisoned(step):
    """The same Step with its observations and masks spoilt, to be given as `out`."""

    def spoil(entry):
        if isinstance(entry, torch.Tensor):
            entry.logical_not_() if entry.dtype == torch.bool else entry.fill_(POISON)
        elif entry is not None:
            for part in entry.values():
                spoil(part)

    for entry in (step.obs, step.action_mask, step.global_state):
        spoil(entry)
    return step
