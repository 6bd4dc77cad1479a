"""Built-in environments with one choice of their Spec changed, for gpu_checks.py to time or sanitize."""

import dataclasses
from typing import Any

from warpenv import Environment, Spec
from warpenv.registry import resolve


def variant(name: str, **changes: Any) -> type[Environment]:
    original: Any = type(resolve(name))

    class Variant(original):
        def declare(self) -> Spec:
            return dataclasses.replace(super().declare(), **changes)

    return Variant


unchecked_covid = variant("covid", check_indices=False)
unchecked_paint = variant("paint", check_indices=False)
unchecked_mpe_spread = variant("mpe_spread", check_indices=False)
unchecked_tag_continuous = variant("tag_continuous", check_indices=False)
unchecked_hanabi = variant("hanabi", check_indices=False)

# Python rules whose team is a whole block.
block_warehouse = variant("warehouse", team_size=64)
block_hanabi = variant("hanabi", team_size=128)
