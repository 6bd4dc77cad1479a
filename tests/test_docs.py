"""Each page's Python blocks run as they stand, its links lead somewhere, and the API reference is whole."""

import inspect
import pkgutil
import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OPTIONAL = "pettingzoo|stable_baselines3|sb3_contrib|torchrl|tensordict|onnxruntime"
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


def quick_or_slow(page):
    """Each page starts a Python of its own, so all but the first that a reader meets are left to CI."""
    return (
        page if page.name in ("README.md", "python-rules.md") else pytest.param(page, marks=pytest.mark.slow)
    )


@pytest.mark.parametrize(
    "page", [quick_or_slow(each) for each in PAGES if BLOCK.search(each.read_text())], ids=name
)
def test_code_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(BLOCK.findall(page.read_text())))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    if missing := re.search(rf"No module named '({OPTIONAL})'|needs (\w+).*: pip install", done.stderr):
        pytest.skip(f"needs {missing[1] or missing[2]}")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def api_names():
    pages = (ROOT / "docs/api").glob("*.md")
    return [name for page in pages for name in re.findall(r"^::: (\S+)", page.read_text(), re.MULTILINE)]


@pytest.mark.parametrize("package", ["warpenv", "warpenv.check", "warpenv.schema", "warpenv.train"])
def test_the_api_reference_has_every_exported_name(package):
    exported = {f"{package}.{name}" for name in pkgutil.resolve_name(package).__all__}
    assert exported - set(api_names()) == set()


def test_the_names_of_the_api_reference_have_docstrings():
    """An override may leave its docstring to the base class. The adapters need optional packages."""
    lacking = []
    for name in api_names():
        if re.search("pettingzoo|sb3|torchrl", name):
            continue
        found = pkgutil.resolve_name(name)
        members = vars(found) if inspect.isclass(found) else {}
        lacking += [] if found.__doc__ else [name]
        lacking += [
            f"{name}.{key}"
            for key, member in members.items()
            if not key.startswith("_")
            and (inspect.isroutine(member) or isinstance(member, property | cached_property))
            and not any(getattr(base, key).__doc__ for base in found.__mro__ if hasattr(base, key))
        ]
    assert lacking == []
