"""An episode as a GIF, for a file or a notebook."""

import base64
import io
import os
from dataclasses import dataclass, field
from pathlib import Path

import torch

from warpenv import registry
from warpenv.declare.environment import Environment
from warpenv.evaluation import seeded_draws, warm_up
from warpenv.files import atomic_path
from warpenv.policies import FixedPolicy, PolicyFunction, find_policy

MAX_FRAMES = 1000


@dataclass(frozen=True)
class Animation:
    """One episode. As the last value of a notebook's cell, it plays there."""

    gif: bytes = field(repr=False)
    frames: int  # the states that it shows, the first included

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the GIF file."""
        with atomic_path(path) as temporary:
            temporary.write_bytes(self.gif)
        return Path(path)

    def _repr_html_(self) -> str:
        return f'<img src="data:image/gif;base64,{base64.b64encode(self.gif).decode()}" alt="an episode">'


@torch.no_grad()
def animate(
    env: registry.EnvironmentLike,
    policy: str | FixedPolicy | PolicyFunction = "random",
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Animation:
    """Play one episode, or its first `MAX_FRAMES` states, in one replica, after any `warm_up_episodes`.

    `policy` is a name that `warpenv eval` takes, a `FixedPolicy` such as `trained_policy(run)`, or a function
    from a `Step` to actions. Raises ValueError if the environment has no `render`.
    """
    from PIL import Image

    env = registry.resolve(env)
    if type(env).render is Environment.render:
        raise ValueError(f"{type(env).__name__} defines no render(), so it cannot be animated")
    chosen = find_policy(env, policy) if isinstance(policy, str) else policy
    settings = chosen.settings if isinstance(chosen, FixedPolicy) else {}
    with registry.make(env, 1, device, "next_step", **settings) as sim:
        play = chosen.build(sim) if isinstance(chosen, FixedPolicy) else chosen
        step = sim.reset(seed=seed)
        with seeded_draws(seed, sim.device):
            step = warm_up(sim, play, step)
            frames = [Image.fromarray(sim.render())]
            while len(frames) < MAX_FRAMES and not (step.terminated | step.truncated):
                step = sim.step(play(step))
                frames.append(Image.fromarray(sim.render()))
    gif = io.BytesIO()
    frames[0].save(
        gif, "GIF", save_all=True, append_images=frames[1:], duration=1000 / env.render_fps, loop=0
    )
    return Animation(gif.getvalue(), len(frames))
