"""Agents who must tell each other where to go, as mpe2's simple_speaker_listener and simple_reference."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from warpenv import Group, Spec, State
from warpenv.envs.canvas import INK
from warpenv.envs.mpe.particles import Particles, Share, arena, pairs
from warpenv.schema import And, Continuous

NUM_AGENTS, NUM_LANDMARKS = 2, 3
STAY, LEFT, RIGHT, DOWN, UP = range(5)
NUM_MOVES = 5
LANDMARK_COLOURS = "#d6302b", "#2e9962", "#2f6fc4"


class Talking(Particles):
    """The base of both games: two agents and three landmarks, none of which collide.

    The first `num_speakers` agents each know the landmark that the other agent should reach.
    """

    num_speakers: ClassVar[int]
    num_words: ClassVar[int]

    acceleration: float = 5.0

    def _spec(self, **groups: Group) -> Spec:
        return Spec(
            groups=groups,
            fields={
                "position": State(float, NUM_AGENTS + NUM_LANDMARKS, 2),
                "velocity": State(float, NUM_AGENTS, 2),
                "goal": State(int, self.num_speakers),
                "message": State(float, self.num_speakers, self.num_words),
            },
        )

    def reset(self) -> None:
        self.position = self.random.uniform(-1, 1, size=self.position.shape)
        self.goal = self.random.integer(NUM_LANDMARKS, size=self.num_speakers)
        self.velocity[:] = self.message[:] = 0

    def _strengths(self, action: Any, count: int) -> np.ndarray:
        """A choice as a one-hot, which is what the continuous action is to begin with."""
        return action if self.continuous_actions else np.where(np.arange(count) == action, 1.0, 0.0)

    def _move(self, agent: int, action: Any) -> None:
        strength, seconds = self._strengths(action, NUM_MOVES), self.seconds_per_step
        thrust = np.array([strength[RIGHT] - strength[LEFT], strength[UP] - strength[DOWN]])
        self.position[agent] += seconds * self.velocity[agent]
        self.velocity[agent] = (1 - self.damping) * self.velocity[
            agent
        ] + seconds * self.acceleration * thrust

    def _landmarks_from(self, agent: int) -> np.ndarray:
        return self.position[NUM_AGENTS:] - self.position[agent]

    def _is_goal(self, speaker: int) -> np.ndarray:
        return np.arange(NUM_LANDMARKS) == self.goal[speaker]

    def _squared_gap(self, speaker: int) -> float:
        """From the speaker's partner to the speaker's goal."""
        to_each = (self._landmarks_from(1 - speaker) ** 2).sum(axis=1)
        return np.where(self._is_goal(speaker), to_each, 0).sum()

    def render(self, data: Mapping[str, np.ndarray]) -> np.ndarray:
        position = data["position"]
        canvas = arena(position)
        for centre, colour in zip(position[NUM_AGENTS:], LANDMARK_COLOURS, strict=True):
            canvas.square(centre, 0.1, colour)
        for agent, centre in enumerate(position[:NUM_AGENTS]):
            has_goal = 1 - agent < self.num_speakers
            canvas.disc(centre, 0.075, LANDMARK_COLOURS[data["goal"][1 - agent]] if has_goal else INK)
            if agent < self.num_speakers and data["message"][agent].any():
                canvas.text(centre, str(data["message"][agent].argmax()), 0.1, "white")
        return canvas.pixels()


class MpeSpeakerListener(Talking):
    """The `speaker` sees the goal and cannot move. The `listener` can move, and hears one of three words."""

    num_speakers = 1
    num_words = 3

    def declare(self) -> Spec:
        words = self.num_words
        hears = And(
            {"velocity": Continuous(2), "landmarks": pairs(NUM_LANDMARKS), "message": Continuous(words)}
        )
        return self._spec(
            speaker=Group(1, And({"goal_colour": Continuous(3)}), self.action(words, words)),
            listener=Group(1, hears, self.action(NUM_MOVES, NUM_MOVES)),
        )

    def step(self) -> None:
        speaker, listener = self.speaker[0], self.listener[0]
        self.message[0] = self._strengths(speaker.action, self.num_words)
        self._move(listener.id, listener.action)
        speaker.reward = listener.reward = -self._squared_gap(speaker.id)

    def observe(self) -> None:
        speaker, listener = self.speaker[0], self.listener[0]
        speaker.obs.goal_colour = np.where(self._is_goal(speaker.id), 0.65, 0.15)
        listener.obs.velocity = self.velocity[listener.id]
        listener.obs.landmarks = self._landmarks_from(listener.id)
        listener.obs.message = self.message[0]


class MpeReference(Talking):
    """Each of the two `agents` sees the other's goal, and both move and say one of ten words."""

    num_speakers = 2
    num_words = 10

    local_ratio: Share = 0.5

    def declare(self) -> Spec:
        words = self.num_words
        around = {"velocity": Continuous(2), "landmarks": pairs(NUM_LANDMARKS)}
        sees = And({**around, "goal_colour": Continuous(3), "message": Continuous(words)})
        return self._spec(agents=Group(NUM_AGENTS, sees, self.action(NUM_MOVES * words, NUM_MOVES + words)))

    def step(self) -> None:
        for agent in self.agents:
            if self.continuous_actions:
                move, word = agent.action[:NUM_MOVES], agent.action[NUM_MOVES:]
            else:
                word, move = divmod(agent.action, NUM_MOVES)
            self._move(agent.index, move)
            self.message[agent.index] = self._strengths(word, self.num_words)
        gap = np.sqrt(np.array([self._squared_gap(speaker) for speaker in range(NUM_AGENTS)]))
        self.agents.reward = -(self.local_ratio * gap + (1 - self.local_ratio) * gap.mean())

    def observe(self) -> None:
        for agent in self.agents:
            i = agent.index
            agent.obs.velocity = self.velocity[i]
            agent.obs.landmarks = self._landmarks_from(i)
            agent.obs.goal_colour = np.where(self._is_goal(i), 0.75, 0.25)
            agent.obs.message = self.message[1 - i]
