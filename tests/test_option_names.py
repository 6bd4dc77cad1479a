"""An error names arguments in Python, and flags on the command line."""

import ast
import re
from pathlib import Path

import pytest

import warpenv
from tests.train.commands import refusal
from warpenv.policies import find_policy
from warpenv.train import train

PACKAGE = Path(warpenv.__file__).parent
RELEASED_RUN = Path(__file__).parent / "released/cartpole"
FLAG = re.compile(r"(?<![\w-])--[a-z]")


def message_of(function, *arguments, **options):
    with pytest.raises(ValueError) as raised:
        function(*arguments, **options)
    assert not FLAG.search(re.sub("`.*?`", "", str(raised.value)))
    return str(raised.value)


def test_a_folder_that_holds_a_run(tmp_path):
    (tmp_path / "checkpoint.safetensors").write_bytes((RELEASED_RUN / "checkpoint.safetensors").read_bytes())
    told = refusal("train", "cartpole", "--out", tmp_path, "--device", "cpu")
    assert "with --resume, replace it with --overwrite" in told
    told = message_of(train, "cartpole", out=tmp_path, device="cpu")  # after a command has failed
    assert "with resume=True, replace it with overwrite=True" in told


def test_options_that_contradict_each_other(tmp_path):
    assert "allow_changes=True applies" in message_of(train, "cartpole", out=tmp_path, allow_changes=True)
    assert "--allow-changes applies" in refusal("train", "cartpole", "--out", tmp_path, "--allow-changes")


def test_an_environments_own_message():
    sim = warpenv.make("covid", device="cpu")
    assert "give data= a folder" in message_of(find_policy(sim.env, "recorded").build, sim)


def texts_outside_option(node):
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Call) and ast.unparse(node.func) == "option"):
        for child in ast.iter_child_nodes(node):
            yield from texts_outside_option(child)


def test_only_commands_raise_errors_that_always_name_a_flag():
    """A whole command may be quoted, in backticks."""
    found = []
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text()
        is_command = path.parent.name in ("cli", "bench") or path.name == "command.py"
        if is_command or not FLAG.search(source):
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Raise):
                text = re.sub("`.*?`", "", "".join(texts_outside_option(node)))
                found += [f"{path.name}:{node.lineno}"] if FLAG.search(text) else []
    assert found == []
