"""`warpenv translate`."""

from typing import Any

import click

from warpenv.cli import _options


@click.command()
@click.argument("env")
@_options.settings
def command(env: str, settings: dict[str, Any]) -> None:
    """Print the C++ that the Python rules of ENV become, with each Python line as a comment."""
    from warpenv.declare.spec import TranslatedSpec
    from warpenv.registry import resolve
    from warpenv.rules.specs import compiled_spec

    spec = compiled_spec(resolve(env, **settings))
    if not isinstance(spec, TranslatedSpec) or spec.code is None:
        raise click.ClickException(f"the rules of {env} are in C++ already")
    click.echo(f"// GPU threads a replica: {spec.team_size}")
    click.echo("\n".join(line for line in spec.code.splitlines() if not line.startswith("#line ")))
