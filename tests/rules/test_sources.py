"""Where rules may be written, what they may call things, and what an edit does."""

import linecache
import subprocess
import sys

import pytest

import warpenv
from tests.rules.modules import module_of
from warpenv.errors import RulesError
from warpenv.registry import import_module
from warpenv.rules.specs import compiled_spec
from warpenv.train.runs.fingerprint import Fingerprint

GAME = """
from warpenv import Environment, Group, Size, Spec, State
from warpenv.schema import Continuous, Discrete

PRIZE = 3


def worth(t):
    return PRIZE * t


class Game(Environment):
    def declare(self):
        return Spec(groups={"agent": Group(1, Continuous(1), Discrete(2))})

    def reset(self):
        pass

    def step(self):
        self.agent[0].reward = worth(self.t)

    def observe(self):
        pass
"""


def first_reward(env, **options):
    sim = warpenv.make(env, device="cpu", **options)
    sim.reset(seed=0)
    return sim.step(sim.sample_actions()).reward["agent"].item()


def run_cell(text, name, namespace):
    """As IPython does: the text goes into linecache, under a name that is no file."""
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), namespace)


def test_a_notebook_s_cells_can_be_run_again():
    notebook = {"__name__": "notebook"}
    run_cell(GAME, "<ipython-input-1-a>", notebook)
    assert first_reward(notebook["Game"]) == 3
    before = compiled_spec(notebook["Game"]()).code
    run_cell("PRIZE = 5", "<ipython-input-2-b>", notebook)
    assert compiled_spec(notebook["Game"]()).code == before.replace("3 ", "5 ").replace("(3,", "(5,")
    run_cell("def worth(t):\n    return PRIZE - t", "<ipython-input-3-c>", notebook)
    assert first_reward(notebook["Game"]) == 4


def test_text_that_was_given_to_exec_can_only_be_interpreted():
    namespace = {"__name__": "typed"}
    exec(compile(GAME, "<stdin>", "exec"), namespace)
    assert first_reward(namespace["Game"], interpret=True) == 3
    with pytest.raises(RulesError, match="files, notebooks and IPython"):
        first_reward(namespace["Game"])


def test_a_command_given_to_python_is_read():
    command = GAME + "from warpenv.rules.specs import compiled_spec\nprint(compiled_spec(Game()).code)"
    done = subprocess.run([sys.executable, "-c", command], capture_output=True, text=True, check=True)
    assert "// 20: self.agent[0].reward = worth(self.t)" in done.stdout


def test_helpers_come_from_other_modules_as_people_save_them(tmp_path, monkeypatch):
    helper = "# prices in €\nRATE = 7\n\ndef worth(t):\n\treturn RATE * t  # a line that ends in \\\n"
    (tmp_path / "prices_of_things.py").write_bytes(helper.replace("\n", "\r\n").encode("utf-8-sig"))
    monkeypatch.syspath_prepend(tmp_path)
    text = "import prices_of_things\n" + GAME.replace("= worth(", "= prices_of_things.worth(")
    assert first_reward(module_of(tmp_path, text).Game) == 7


def test_a_file_that_was_edited_since_its_import_is_never_mixed_with_the_old_one(tmp_path):
    path = tmp_path / "game.py"
    path.write_text(GAME)
    translated, untouched = import_module(str(path)).Game, module_of(tmp_path, GAME)
    before = compiled_spec(translated()).code
    for file in (path, type(path)(untouched.__file__)):
        file.write_text("\n\n" + GAME.replace("PRIZE * t", "PRIZE + t + 10"))
    assert compiled_spec(translated()).code == before
    with pytest.raises(RulesError, match="has changed since it was imported"):
        compiled_spec(untouched.Game())
    assert first_reward(str(path)) == 14


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("PRIZE = 3", "PRIZE = 4", ["worth"]),
        ("self.t)", "self.t + 1)", ["step"]),
        ("* t", "* t  # why\n\n", []),
    ],
)
def test_a_run_notices_edited_rules_but_not_comments(tmp_path, old, new, changed):
    before, after = (
        Fingerprint.of(module_of(tmp_path, text).Game()) for text in (GAME, GAME.replace(old, new))
    )
    assert after.changes_since(before) == [f"the rules in {name}" for name in changed]


def test_names_of_c_and_of_the_framework_are_free(tmp_path, back_end):
    text = """
    from warpenv import Environment, Group, Size, Spec, State
    from warpenv.schema import And, Continuous, Discrete

    class Game(Environment):
        gamma: Size = 2
        α: float = 0.5
        β: float = 0.25

        def declare(self):
            names = "step", "sinf", "INT_MAX", "errno", "long", "require"
            group = Group(1, {"int": And({"size": Continuous(1)})}, {"auto": Discrete(1)})
            return Spec(groups={"agent": group}, fields={n: State(float) for n in names}, metrics=["new"])

        def _get(self, env, team):
            return env + team

        def reset(self):
            self.step = self.sinf = self.INT_MAX = self.errno = self.long = self.require = self.gamma

        def step(self):
            double, py, λ = self.step * self.sinf, self.INT_MAX + self.errno, self.long * self.require
            assert double, 'a "quoted" %s {0} \\\\ message'
            self.metrics.new += self.agent[0].action.auto
            self.agent[0].reward = self._get(double, py) + λ + self.α + self.β

        def observe(self):
            self.agent[0].obs.int.size = self.step
    """
    assert first_reward(module_of(tmp_path, text, 'a "quoted" name').Game) == 12.75


def test_a_long_chain_of_branches_is_translated(tmp_path):
    chain = "\n".join(f"    elif t == {k}:\n        prize = {k}" for k in range(1, 400))
    helper = f"if t < 0:\n        prize = 0\n{chain}\n    else:\n        prize = -1\n    return prize"
    assert (
        compiled_spec(module_of(tmp_path, GAME.replace("return PRIZE * t", helper)).Game()).code.count(
            "else if"
        )
        == 399
    )


def test_a_file_imports_the_helpers_beside_it_and_follows_their_edits(tmp_path):
    text = "from tariff import worth\n" + GAME.replace("def worth", "def unused")

    def reward_with(folder, body):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "game.py").write_text(text)
        (tmp_path / folder / "tariff.py").write_text(f"def worth(t):\n    return {body}\n")
        return first_reward(str(tmp_path / folder / "game.py"), interpret=True)

    assert [reward_with("a", "t"), reward_with("b", "t + 1"), reward_with("a", "t + 20")] == [1, 2, 21]
