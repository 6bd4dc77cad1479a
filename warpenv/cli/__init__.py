"""The command line. Each command is a module here that defines `command` and imports torch only when run."""

import importlib
import pkgutil

import click


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{__name__}.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> object:
        from warpenv.errors import WarpenvError

        try:
            return super().invoke(ctx)
        except (WarpenvError, ValueError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            raise click.ClickException(f"this needs a module that is not installed: {error.name}") from error


@click.group(cls=_Commands)
@click.version_option(package_name="warpenv")
def main() -> None:
    """Multi-agent reinforcement-learning environments for GPUs and CPUs."""
