"""Rules that a test writes as text, and so must put in a file."""

import textwrap

from warpenv.registry import import_module


def module_of(folder, text, name="rules"):
    """The module that `text` is, from a file of its own in `folder`."""
    path = folder / f"{name}_{len(list(folder.iterdir()))}.py"
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return import_module(str(path))
