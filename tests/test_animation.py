"""What a notebook shows. It calls `_repr_html_` on a cell's last value."""

import base64
import io
import re

import numpy as np
import torch
from PIL import Image

import warpenv
from warpenv.animation import animate
from warpenv.envs.classic.cartpole import CartPole
from warpenv.evaluation import evaluate
from warpenv.train import Trainer
from warpenv.train.runs.playback import animate_run


def test_an_episode_shows_inline_from_its_first_state_to_its_last(device):
    def push(step):
        return torch.ones(1, 1, dtype=torch.int64, device=device)

    sim = warpenv.make("cartpole", 1, device, "next_step")
    length = evaluate(sim, push, seed=3).lengths[0]
    episode = animate("cartpole", push, seed=3, device=device)
    assert episode.frames == length + 1 and len(repr(episode)) < 100
    assert episode == animate("cartpole", "constant:1", seed=3, device=device)

    (encoded,) = re.findall(r'<img src="data:image/gif;base64,([^"]+)"', episode._repr_html_())
    picture = Image.open(io.BytesIO(base64.b64decode(encoded)))
    picture.seek(picture.n_frames - 1)
    assert np.abs(np.array(picture.convert("RGB"), int) - sim.render()).mean() < 0.1  # a GIF has few colours


def test_a_run_and_a_report_show_too():
    sim = warpenv.make("cartpole", 4, "cpu")
    assert animate_run(Trainer(sim).checkpoint(), greedy=True).gif.startswith(b"GIF89a")
    report = sim.env.report({"<random>": evaluate(sim, lambda step: sim.sample_actions())})
    assert "<table>" in report._repr_html_() and "&lt;random&gt;" in report._repr_html_()


def test_the_episode_shown_comes_after_the_warm_up():
    class WarmsUp(CartPole):
        def warm_up_episodes(self):
            return 2

    played = []

    def push(step):
        played.append(step.episode["length"].item())
        return torch.ones(1, 1, dtype=torch.int64)

    episode = animate(WarmsUp(max_episode_steps=3), push, device="cpu")
    assert played == [0, 1, 2] * 3 and episode.frames == 4
