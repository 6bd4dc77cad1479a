"""A user's own environment, which the first release trained by self-play."""

from warpenv import Environment, Group, Spec, State
from warpenv.schema import Discrete, DiscreteExclusive, Encoding


class Nim(Environment):
    def declare(self):
        sees = Encoding(DiscreteExclusive(12), encoding_size=8, layers=2)
        players = Group(2, sees, Discrete(3), masked=True)
        return Spec(
            source="nim.cu", groups={"players": players}, fields={"heap": State(int), "mover": State(int)}
        )
