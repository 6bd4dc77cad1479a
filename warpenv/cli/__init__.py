"""The command line. A command is a module here that defines `command`, or one that an environment brings.

Each imports torch only when it is run.
"""

import pkgutil

import click

from warpenv.catalogue import COMMANDS


def _command_paths() -> dict[str, str]:
    modules = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    return {name: f"{__name__}.{name}:command" for name in modules} | COMMANDS


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_command_paths())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        path = _command_paths().get(cmd_name)
        return None if path is None else pkgutil.resolve_name(path)

    def invoke(self, ctx: click.Context) -> object:
        from warpenv.errors import WarpenvError, naming_flags

        try:
            with naming_flags():
                return super().invoke(ctx)
        except (WarpenvError, ValueError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            raise click.ClickException(f"this needs a module that is not installed: {error.name}") from error


@click.group(cls=_Commands)
@click.version_option(package_name="warpenv")
def main() -> None:
    """Multi-agent reinforcement-learning environments for GPUs and CPUs."""
