"""How replicas are shared out among threads.

A team is the threads of one replica, and a tile the replicas that one warp, block or CPU loop works on.
A narrow team is one thread, and its tile has many replicas. A wide team's tile is its one replica.
"""

import math
from dataclasses import dataclass
from typing import Literal

from warpenv.declare.description import EnvDescription

Target = Literal["cpu", "cuda"]

WARP = 32
CPU_TILE = 64  # replicas, so that a vector of bytes is full
SHARED_MEMORY = 47 * 1024  # of the 48 kB that a block gets on any GPU; reductions and faults use the rest
MOST_TILES_PER_BLOCK = 4
MOST_NARROW_AGENTS, MOST_NARROW_VALUES = 8, 256
LARGEST_DEFAULT_TEAM = 256
OBSERVED_PER_THREAD = 48  # values


def observed_values(env: EnvDescription) -> int:
    """In one replica's observations."""
    return sum(group.size * part.size for group in env.groups for part in group.observations.values())


def has_few_values(env: EnvDescription) -> bool:
    """Whether a replica's observations and fields are small enough for many replicas to lie side by side."""
    held = sum(math.prod(field.shape) for field in env.fields if field.writable)
    return observed_values(env) + held <= MOST_NARROW_VALUES


def default_team_size(env: EnvDescription) -> int:
    """GPU threads a replica: 1 for a small environment, else a power of two that grows with its size."""
    if env.num_agents <= MOST_NARROW_AGENTS and has_few_values(env):
        return 1
    # A warp does two rounds of agents more cheaply than two warps meet at barriers.
    for_agents = env.num_agents if env.num_agents > 2 * WARP else WARP
    wanted = max(for_agents, observed_values(env) // OBSERVED_PER_THREAD)
    return min(LARGEST_DEFAULT_TEAM, 2 ** math.ceil(math.log2(wanted)))


@dataclass(frozen=True)
class Tiling:
    """The teams and tiles of one build."""

    target: Target
    team_size: int

    @property
    def narrow(self) -> bool:
        return self.team_size == 1

    @property
    def tile_size(self) -> int:
        """Replicas in a tile."""
        if not self.narrow:
            return 1
        return WARP if self.target == "cuda" else CPU_TILE

    @property
    def work_pitch(self) -> int:
        """Values from one row of a tile's working memory to the next."""
        # One spare column puts a replica's values in different banks of shared memory.
        spare = 1 if self.narrow and self.target == "cuda" else 0
        return self.tile_size + spare

    def tiles_per_block(self, work_bytes: int) -> int:
        """Tiles of one warp each share a block, as far as their `work_bytes` each fit its shared memory."""
        if self.team_size > WARP:
            return 1
        return max(1, min(MOST_TILES_PER_BLOCK, SHARED_MEMORY // work_bytes))

    def launch_shape(self, num_envs: int, work_bytes: int) -> tuple[int, int]:
        """The blocks of a GPU launch, and the threads in each."""
        tiles = self.tiles_per_block(work_bytes)
        return math.ceil(num_envs / (self.tile_size * tiles)), max(WARP, self.team_size) * tiles
