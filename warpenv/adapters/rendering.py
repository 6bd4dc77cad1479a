"""What the unbatched adapters tell their libraries about rendering."""

from typing import Any

from warpenv.declare.environment import Environment


def render_metadata(env: Environment, render_mode: str | None) -> dict[str, Any]:
    """Checkers try every mode that is listed, so an environment that cannot draw lists none."""
    modes = [] if type(env).render is Environment.render else ["rgb_array"]
    if render_mode not in (None, *modes):
        raise ValueError(f"{type(env).__name__} has the render modes {modes}, got {render_mode!r}")
    return {"render_modes": modes, "render_fps": env.render_fps}
