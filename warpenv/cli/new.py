"""`warpenv new`."""

import re
import shlex
import sys
import tempfile
from importlib import resources
from pathlib import Path
from string import Template

import click

from warpenv.catalogue import BUILT_IN


def _check_name(ctx: click.Context, param: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
        raise click.BadParameter(
            f"{name!r} must be a letter, then up to 63 letters, digits or underscores; --out names the folder"
        )
    if name in BUILT_IN:
        raise click.BadParameter(f"{name!r} is a built-in environment")
    if name in sys.stdlib_module_names or name in sys.modules or name == "torch":
        raise click.BadParameter(f"{name!r} would hide the Python module of that name")
    return name


@click.command()
@click.argument("name", callback=_check_name)
@click.option("--out", type=click.Path(path_type=Path), help="The new folder.  [default: NAME]")
@click.option("--cuda", is_flag=True, help="Write the rules in CUDA C++, and not in Python.")
def command(name: str, out: Path | None, cuda: bool) -> None:
    """Write a small working environment to start from: its declaration, rules, run file and test."""
    folder = out or Path(name)
    if folder.exists() or folder.is_symlink():
        raise click.ClickException(f"{folder} already exists; choose another NAME or --out")
    words = {"name": name, "Class": f"{name.title().replace('_', '')}Env"}
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as temporary:
        draft = Path(temporary, name)
        draft.mkdir()
        templates = resources.files("warpenv") / "templates"
        for template in (
            templates / "NAME.yaml.template",
            *(templates / ("cuda" if cuda else "python")).iterdir(),
        ):
            file = draft / template.name.removesuffix(".template").replace("NAME", name)
            file.write_text(Template(template.read_text("utf-8")).substitute(words), "utf-8")
        draft.rename(folder)  # all of it or none, and never over a folder that holds anything
    config = shlex.quote(str(folder / f"{name}.yaml"))
    click.echo(f"{folder} holds {', '.join(sorted(file.name for file in folder.iterdir()))}. Next:")
    for action in ("check", "bench", "train"):
        click.echo(f"  warpenv {action} {config}")
    click.echo(f"  pytest {shlex.quote(str(folder))}")
