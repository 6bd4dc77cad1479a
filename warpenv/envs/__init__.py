"""The built-in environments."""

from typing import NamedTuple


class BuiltIn(NamedTuple):
    path: str  # module:Class
    gymnasium_id: str


BUILT_IN = {
    "covid": BuiltIn("warpenv.envs.covid.environment:Covid", "warpenv/Covid-v0"),
    "cartpole": BuiltIn("warpenv.envs.classic.cartpole:CartPole", "warpenv/CartPole-v1"),
}
