"""The maps, each of which names two armies."""

from typing import NamedTuple

from warpenv.envs.smax.units import HYDRALISK, MARINE, STALKER, ZEALOT


class Armies(NamedTuple):
    """Who fights on a map. Units are numbered with the allies first."""

    num_allies: int
    num_enemies: int
    kinds: tuple[int, ...] | None = None  # None draws kinds and formations for each episode

    @property
    def num_units(self) -> int:
        return self.num_allies + self.num_enemies


def _versus(allies: list[int], enemies: list[int]) -> Armies:
    return Armies(len(allies), len(enemies), (*allies, *enemies))


MAPS = {
    "3m": _versus(3 * [MARINE], 3 * [MARINE]),
    "8m": _versus(8 * [MARINE], 8 * [MARINE]),
    "25m": _versus(25 * [MARINE], 25 * [MARINE]),
    "5m_vs_6m": _versus(5 * [MARINE], 6 * [MARINE]),
    "10m_vs_11m": _versus(10 * [MARINE], 11 * [MARINE]),
    "27m_vs_30m": _versus(27 * [MARINE], 30 * [MARINE]),
    "2s3z": _versus(2 * [STALKER] + 3 * [ZEALOT], 2 * [STALKER] + 3 * [ZEALOT]),
    "3s5z": _versus(3 * [STALKER] + 5 * [ZEALOT], 3 * [STALKER] + 5 * [ZEALOT]),
    "3s5z_vs_3s6z": _versus(3 * [STALKER] + 5 * [ZEALOT], 3 * [STALKER] + 6 * [ZEALOT]),
    "3s_vs_5z": _versus(3 * [STALKER], 5 * [ZEALOT]),
    "6h_vs_8z": _versus(6 * [HYDRALISK], 8 * [ZEALOT]),
    "smacv2_5_units": Armies(5, 5),
    "smacv2_10_units": Armies(10, 10),
    "smacv2_20_units": Armies(20, 20),
}
