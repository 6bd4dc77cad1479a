"""A run knows its rules and data by content, and finds them again when the project moves."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import warpenv
from tests.train.commands import SMALL, refusal, succeeds
from tests.train.toys import Game, trainer_for
from warpenv import Constant, Environment, Group, Parameter, Spec
from warpenv.schema import Continuous, Discrete
from warpenv.train import Checkpoint, Trainer
from warpenv.train.runs import fingerprint
from warpenv.train.runs.own_code import imported
from warpenv.train.runs.playback import edits_since

RELEASED = Path(__file__).parents[1] / "released"
FILES = {
    "pay.cu": """#include "bonus.cuh"
__device__ void reset(Env& env, Team& team) {}
__device__ bool step(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) { agent.reward = env.wage + bonus; });
  return true;
}
__device__ void observe(Env& env, Team& team) {
  team.each(env.agent, [&](auto agent) { agent.obs = 1.f; });
}
""",
    "bonus.cuh": "constexpr float bonus = 10;\n",
    "wage.txt": "1",
    "pay.py": """from pathlib import Path
from tests.train.toys import Game, trainer_for
from warpenv import Constant, Environment, Group, Spec
from warpenv.schema import Continuous, Discrete

class Pay(Environment):
    table: Path

    def declare(self):
        wage = Constant(float, value=1 * float(self.table.read_text()))
        agent = Group(1, Continuous(1), Discrete(2))
        return Spec(source="pay.cu", groups={"agent": agent}, fields={"wage": wage})
""",
    "model.py": "from tests.train.test_learning import Linear\n",
}
RESUME = ["--resume", "--steps", 128, "--device", "cpu", "--json"]

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project with a run, in which every episode earns 11."""
    folder = tmp_path / "project"
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    options = [
        "--set",
        "table=wage.txt",
        "--set",
        "train.model=model.py:Linear",
        "--set",
        "train.report_episodes=0",
    ]
    succeeds("train", "pay.py", *SMALL, *options, "--steps", 64, "--out", "runs/a")
    monkeypatch.chdir(tmp_path)
    return folder


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def evaluated(run):
    result = succeeds("eval", run, "--allow-code", "--json", "--device", "cpu", "--num-envs", 2)
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize(
    ("name", "old", "new", "told", "earned"),
    [
        ("pay.cu", "wage + bonus", "wage - bonus", "the rules in pay.cu", -9),
        ("bonus.cuh", "10", "20", "the rules in bonus.cuh", 21),
        ("wage.txt", "1", "3", "the file of the setting table; what is declared for wage", 13),
        ("pay.py", "1 * ", "5 * ", "what is declared for wage", 15),
    ],
)
def test_an_edit_is_named_and_takes_effect_when_allowed(project, name, old, new, told, earned):
    edit(project / name, old, new)
    run = project / "runs" / "a"
    report, said = evaluated(run)
    assert told in said and told in report["note"] and report["mean_return"] == {"agent": earned}
    before = (run / "checkpoint.safetensors").read_bytes()
    assert f"since the checkpoint: {told}. " in refusal("train", run / "config.yaml", *RESUME)
    assert (run / "checkpoint.safetensors").read_bytes() == before

    result = succeeds("train", run / "config.yaml", *RESUME, "--allow-changes")
    assert json.loads(result.stdout)["mean_return"] == {"agent": earned}
    assert "changed" not in evaluated(run)[1]


@pytest.mark.slow
def test_what_leaves_the_game_as_it_was_is_no_edit(project):
    (project / "pay.cu").write_text(FILES["pay.cu"], newline="\r\n")
    edit(project / "pay.py", "    table: Path\n", "    table: Path\n    unused: int = 1  # a new setting\n")
    assert "changed" not in evaluated(project / "runs" / "a")[1]
    with pytest.warns(UserWarning, match="new episodes"):
        succeeds("train", project / "runs" / "a" / "config.yaml", *RESUME)


@pytest.mark.slow
def test_a_moved_project_evaluates_resumes_and_trains_again(project, tmp_path):
    run = project.rename(tmp_path / "elsewhere") / "runs" / "a"
    report, said = evaluated(run)
    assert report["mean_return"] == {"agent": 11} and "changed" not in said
    succeeds("train", run / "config.yaml", "--out", "again", "--device", "cpu")
    succeeds("train", run / "config.yaml", *RESUME)
    assert Checkpoint.load(run).header.iteration == 2


def test_a_copied_project_uses_its_own_files_and_a_lone_run_the_old_ones(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    copy = shutil.copytree(project, tmp_path / "copy")
    (copy / "wage.txt").write_text("2")
    assert evaluated(copy / "runs" / "a")[0]["mean_return"] == {"agent": 12}
    alone = shutil.move(project / "runs" / "a", tmp_path / "alone")
    assert evaluated(alone)[0]["mean_return"] == {"agent": 11}


def test_a_moved_project_of_the_first_release_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(RELEASED / "project", tmp_path / "mine") / "run"
    assert str(tmp_path / "mine" / "nim.py") in refusal("eval", run)
    assert evaluated(run)[0]["environment"] == "Nim"
    succeeds("train", run / "config.yaml", "--resume", "--steps", 320, "--device", "cpu")
    assert Checkpoint.load(run).header.iteration == 5


def test_an_edited_calibration_is_refused(tmp_path):
    calibration = Path(shutil.copy(RELEASED / "calibration.json", tmp_path))

    def trainer(**options):
        return Trainer(warpenv.make("covid", 1, "cpu", calibration=calibration), {"hidden": [2]}, **options)

    checkpoint = trainer().checkpoint()
    edit(calibration, '"mortality": 0.02', '"mortality": 0.04')
    with pytest.raises(
        ValueError, match="the file of the setting calibration; what is declared for mortality"
    ):
        trainer(resume=checkpoint)
    assert trainer(resume=checkpoint, allow_changes=True).sim.data["mortality"] == pytest.approx(0.04)


def test_an_upgrade_of_a_built_in_environment_locks_nobody_out(monkeypatch):
    """The checkpoint is made to look like one from a release with other kernels, settings and fields."""
    old = Trainer(warpenv.make("cartpole", 4, "cpu"), {"hidden": [2], "rollout_length": 4})
    old.sim.data["gravity"] = 5.5
    old.iterate()
    checkpoint = old.checkpoint()
    assert checkpoint.header.fingerprint.rules == {}
    checkpoint.header.fingerprint.declared["retired"] = "0"
    checkpoint.tensors["simulator/0/retired"] = torch.zeros(4)
    del checkpoint.header.settings["max_episode_steps"]
    monkeypatch.setattr(fingerprint, "_shipped_code_digest", lambda env: "a later release")
    with pytest.warns(UserWarning, match="new episodes"):
        new = Trainer(warpenv.make("cartpole", 4, "cpu"), resume=checkpoint)
    assert new.sim.env.gravity == 5.5
    torch.testing.assert_close(new.checkpoint().under("policy"), checkpoint.under("policy"), rtol=0, atol=0)
    assert new.iterate()["iteration"] == 2


def test_a_curriculum_outlives_an_allowed_change():
    def trainer(wage, **options):
        class Pay(Environment):
            level: int = 1

            def declare(self):
                code = FILES["pay.cu"].replace('#include "bonus.cuh"', FILES["bonus.cuh"])
                fields = {"wage": Constant(float, value=wage), "luck": Parameter(float)}
                return Spec(code=code, groups={"agent": Group(1, Continuous(1), Discrete(2))}, fields=fields)

        return Trainer(warpenv.make(Pay, 2, "cpu"), **options)

    old = trainer(1)
    old.sim.data["level"], old.sim.data["luck"] = 3, [4, 5]
    new = trainer(2, resume=old.checkpoint(), allow_changes=True)
    assert (new.sim.env.level, new.sim.data["luck"].tolist(), new.sim.data["wage"]) == (3, [4, 5], 2)


OWN_CODE = """import torch

class Model(torch.nn.Linear):
    def __init__(self, spec):
        super().__init__(3, 4)

    def forward(self, inputs):
        outputs = super().forward(1 * inputs.obs)
        return outputs[:, 1:], outputs[:, 0]

def play(step):
    return torch.full_like(step.alive["rival"], 1, dtype=torch.int32)
"""


@pytest.mark.parametrize(
    ("name", "old", "new", "told"),
    [
        ("model.py", "1 * ", "-1 * ", "the code of model.py:Model for the group 'pair'"),
        ("script.py", "], 1, ", "], 2, ", "the code of script.py:play for the group 'rival'"),
    ],
)
def test_an_edited_model_or_script_is_named(name, old, new, told, tmp_path):
    for each in "model.py", "script.py":
        (tmp_path / each).write_text(OWN_CODE)
    groups = {
        "pair": {"model": f"{tmp_path}/model.py:Model"},
        "rival": {"mode": "scripted", "script": f"{tmp_path}/script.py:play"},
    }
    options = {"env": Game(), "num_envs": 2, "groups": groups, "rollout_length": 3}
    first = trainer_for(**options)
    first.iterate()
    checkpoint = first.checkpoint()
    edit(tmp_path / name, old, new)
    with pytest.raises(ValueError, match=f"since the checkpoint: {told}. "):
        trainer_for(resume=checkpoint, **options)
    assert edits_since(checkpoint, Game()) == [told]
    allowed = Trainer(warpenv.make(Game(), 2, "cpu"), first.config, resume=checkpoint, allow_changes=True)
    torch.testing.assert_close(allowed.checkpoint().tensors, checkpoint.tensors)

    checkpoint.header.fingerprint.code.clear()  # as a checkpoint without these digests reads
    assert trainer_for(resume=checkpoint, **options).iteration == 1


def test_a_passed_model_is_known_by_its_own_definition(tmp_path):
    def trainer(text, **options):
        (tmp_path / "program.py").write_text(text)
        model = imported(f"{tmp_path}/program.py:Model")
        return trainer_for(Game(), num_envs=2, models={"pair": model}, **options)

    checkpoint = trainer(OWN_CODE).checkpoint()
    assert trainer(OWN_CODE + "steps = 5\n", resume=checkpoint).iteration == 0
    with pytest.raises(ValueError, match="the code of Model for the group 'pair'"):
        trainer(OWN_CODE.replace("1 * ", "-1 * "), resume=checkpoint)
