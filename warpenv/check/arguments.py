"""Keywords that may be meant for a check or for the environment."""

from collections.abc import Collection

from warpenv.declare.environment import Environment
from warpenv.registry import EnvironmentLike


def refuse_ambiguous(options: Collection[str], env: EnvironmentLike, resolved: Environment) -> None:
    """Raise ValueError if one of the `options` given beside `env` could be a setting of it too."""
    name = type(resolved).__name__
    ambiguous = set(options) & set(type(resolved).model_fields)
    if ambiguous and not isinstance(env, Environment):
        raise ValueError(
            f"{min(ambiguous)!r} is both an option of the check and a setting of {name}. "
            f"Pass an instance, {name}(...), which holds its own settings."
        )
