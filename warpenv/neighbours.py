"""The fields that `find_nearest` of warpenv/neighbours.cuh works in."""

from warpenv.declare.spec import Field, Scratch

_SPACE_PER_POINT = 10  # the header checks at compile time that this is enough


def neighbour_fields(num_points: int, /, **results: int) -> dict[str, Field]:
    """Scratch for searches among `num_points`. Each `name=k` adds a result: ids of shape (k, num_points)."""
    return {
        "neighbour_space": Scratch(int, _SPACE_PER_POINT * (num_points + 1)),
        **{name: Scratch(int, k, num_points) for name, k in results.items()},
    }
