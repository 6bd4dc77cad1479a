import json
import re
import shutil

import pytest
from click.testing import CliRunner

from tests.check import broken
from tests.check.broken import FAULTS, Broken, line_of
from warpenv import Environment, Group, Spec, State
from warpenv.check import CheckError, check, examine
from warpenv.check.findings import CHECKS
from warpenv.check.vectorising import scalar_phases
from warpenv.cli import main
from warpenv.envs import BUILT_IN
from warpenv.runtime.backends import compilers
from warpenv.schema import Continuous, Discrete

SLOW = ("nvcc", "gpu", "vectorising")
QUICK = {"num_envs": 2, "steps": 12, "skip": SLOW}

# For each fault: the checks that must find it, and no others, with what each must say.
EXPECTED = {
    "INDEX": {"faults": [line_of("moves"), "index 32 is out of range for place"]},
    "EMPTY_MASK": {"faults": ["'herders', replica 0, agent 7: the action mask allows nothing"]},
    "FULL_SET": {"faults": [line_of("push"), "obs.herders.sheep is full"]},
    "NESTED": {"faults": [line_of("nested"), "inside a phase"]},
    "NAN_REWARD": {"numbers": ["in step 5, reward.dog[0] of replica 0 is nan"]},
    "INFINITE_OBS": {"numbers": ["at reset, obs.herders[", "is inf"]},
    "STALE_SCRATCH": {"numbers": ["reward.dog", "from scratch"]},
    "OUT_OF_BOUNDS": {"numbers": ["in step 5, obs.dog[0, 0] of replica 0 is 5, outside"]},
    "UNWRITTEN_PART": {"outputs": ["obs.herders.time is never written"]},
    "UNWRITTEN_ENTRY": {"outputs": ["obs.herders.position is never written at [1]"]},
    "UNWRITTEN_AGENT": {"outputs": ["obs.herders is never written for agents [31]"]},
    "UNWRITTEN_IN_SET": {"outputs": ["obs.herders.sheep[].size is never written"]},
    "UNWRITTEN_GLOBAL": {"outputs": ["global_state is never written"]},
    "SURVIVOR": {"resets": ["tally[1] of replica 0 survives a reset"]},
    "OBSERVE_WRITES": {"observing": ["observe changes the state", "data.seen"]},
    "OBSERVE_READS_ACTION": {"observing": ["observe reads an action, a reward", "obs.herders"]},
    "READS_NEIGHBOUR": {"order": ["data.place"], "races": [line_of("neighbour"), line_of("moves"), "reads"]},
    "LAST_WRITER": {"order": ["data.seen"], "races": [line_of("last"), "write the same value"]},
    "READS_ATOMIC": {"order": ["herders"], "races": [line_of("peeks"), line_of("atomic")]},
    "SHARED_STREAM": {"order": ["herders"], "races": [line_of("stream"), "captured"]},
    # On a CPU these three give the right answer in either order.
    "PLAIN_COUNTER": {"races": [line_of("counter"), "env.moves += 1"]},
    "OUTSIDE_PHASE": {"races": [line_of("outside"), "outside a phase"]},
    "CAPTURED": {"races": [line_of("captured"), "captured variable"]},
}


def tiny(step, team_size=None):
    class Tiny(Environment):
        def declare(self):
            return Spec(
                code=f"""__device__ void reset(Env& env, Team& team) {{ team.once([&] {{ env.x = 1; }}); }}
                {step}
                __device__ void observe(Env& env, Team& team) {{
                  team.once([&] {{ env.one[0].obs = env.x; }});
                }}""",
                groups={"one": Group(1, Continuous(1), Discrete(2))},
                fields={"x": State(float)},
                team_size=team_size,
            )

    return Tiny()


def test_the_sound_version_has_no_finding():
    report = check(Broken, reference=broken.reference, **QUICK)
    assert {finding.level for finding in report.findings if finding.check not in SLOW} == {"passed"}


@pytest.mark.parametrize("fault", EXPECTED)
def test_each_mistake_is_found_by_its_own_check(fault):
    mistakes = examine(Broken, fault=FAULTS.index(fault), **QUICK).mistakes
    assert sorted(mistake.check for mistake in mistakes) == sorted(EXPECTED[fault])
    for mistake in mistakes:
        for words in EXPECTED[fault][mistake.check]:
            assert words in mistake.message


@pytest.mark.slow
def test_a_race_on_who_is_alive_names_both_lines():
    class Duel(Environment):
        def declare(self):
            return Spec(
                code="""__device__ void reset(Env& env, Team& team) {}
                __device__ bool step(Env& env, Team& team) {
                  team.each(env.cells, [&](auto cell) {
                    if (!cell.alive) return;
                    env.cells[(cell.index + 1) % 9].alive = false;
                  });
                  return false;
                }
                __device__ void observe(Env& env, Team& team) {}""",
                groups={"cells": Group(9, Continuous(1), Discrete(2), mortal=True)},
            )

    (race,) = (mistake for mistake in examine(Duel, **QUICK).mistakes if mistake.check == "races")
    assert "<code>:4: if (!cell.alive)" in race.message and "<code>:5:" in race.message


def test_a_set_that_stays_empty_is_only_advice():
    (advice,) = check(Broken, fault=FAULTS.index("EMPTY_SET"), **QUICK).advice
    assert "obs.herders.sheep was always empty" in advice.message


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda data: {"moves": data["moves"] + 31}, "in step 1, data.moves of replica 0 is 32 against 31"),
        (lambda data: {"terminated": data["t"] == 9}, "in step 9, terminated of replica 0 is 1 against 0"),
        (lambda data: {"obs": {"dog": 0.01}}, r"obs.dog\[0, 0\] of replica 0 is 0 against 0.01"),
        (lambda data: {"someone_moved": 1.5}, "is 1 against 1.5"),
    ],
)
def test_a_reference_that_disagrees_fails_the_check(wrong, message):
    with pytest.raises(CheckError, match=message):
        check(Broken, reference=lambda env, data, actions: wrong(data), **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": lambda *_: {"plaice": 0}}, "returned 'plaice', which is not one of .* place, tally"),
        ({"reference": lambda *_: {"place": [1, 2]}}, r"place has shape \(2,\), not \(32,\)"),
        ({"reference": lambda *_: None}, "must return a dict"),
        ({"skip": ["race"]}, "no check is named 'race'"),
        ({"require": ["GPU"]}, "no check is named 'GPU'"),
        ({"require": ["gpu"]}, "both skipped and required"),
        ({"steps": 0}, "at least 1"),
        ({"call_timeout": 0}, "call_timeout must be above 0"),
        ({"call_timeout": float("nan")}, "call_timeout must be above 0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        check(Broken, **QUICK | options)


def test_a_compile_error_names_the_line():
    (mistake,) = examine(tiny("__device__ bool step(Env& env, Team& team) { return env.y; }")).findings
    assert "<code>:2:" in mistake.message
    assert "no member named ‘y’" in mistake.message.replace("'y'", "‘y’")


@pytest.mark.parametrize(
    ("preamble", "words"),
    [
        (
            "int made = *(volatile int*)nullptr;",
            "initialiser of a global variable, the rules crashed with SIGSEGV",
        ),
        ("int missing(); int made = missing();", "cannot be loaded: .*undefined symbol: .*missing"),
    ],
)
def test_a_kernel_that_cannot_be_loaded_is_a_mistake(preamble, words):
    (mistake,) = examine(tiny(preamble + "__device__ bool step(Env&, Team&) { return false; }")).findings
    assert mistake.level == "mistake" and re.search(words, mistake.message)


def test_races_are_sought_in_rules_with_virtual_calls_and_static_tables():
    env = tiny(
        """struct Rule { __device__ virtual int apply(int x) const { return x + 1; } };
        __device__ bool step(Env& env, Team& team) {
          team.each(2, [&](int i) { Rule rule; env.x += rule.apply(i); });
          team.once([&] { if (env.t < 0) { static const int first = env.t; env.x = first; } });
          return false;
        }"""
    )
    report = examine(env, steps=2, skip=set(CHECKS) - {"races"})
    assert not report.unfinished
    assert "<code>:4:" in report.mistakes[0].message


def warnings_about(step):
    findings = examine(tiny(step), steps=3, skip=set(CHECKS) - {"warnings"}).findings
    return [finding for finding in findings if finding.check == "warnings"]


def test_warnings_name_the_authors_lines_and_none_of_ours():
    spare, chained, unset, effect = warnings_about(
        """__device__ bool step(Env& env, Team& team) {
          int spare;
          team.once([&] { if (0 < env.x < 3) env.x = 2; });
          team.once([&] { float total; for (int i = 0; i < env.t; ++i) total += 1; env.x = total; });
          return false;
        }"""
    )
    assert spare.level == "advice" and "<code>:3: int spare;" in spare.message
    assert chained.level == "mistake" and "always true" in chained.message and "<code>:4:" in chained.message
    assert re.search(r"total. may be used uninitialized\n  <code>:5:", unset.message)
    assert effect.level == "mistake" and "never set" in effect.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "effect"),
    [
        ("float bonus; if (env.t == 2) bonus = 1; env.x = bonus;", "in step 1, data.x of replica 0 differs"),
        ("int who; if (env.t == 2) who = 0; env.one[who].reward = 1;", "index -16843010 is out of range"),
    ],
)
def test_a_variable_that_is_set_on_one_path_only_is_a_mistake(body, effect):
    *_, found = warnings_about(
        f"__device__ bool step(Env& env, Team& team) {{\n team.once([&] {{ {body} }});\n return false; }}"
    )
    assert found.level == "mistake" and "never set" in found.message
    assert effect in found.message and "<code>:3:" in found.message


def test_an_unset_variable_is_found_without_any_warning():
    (found,) = warnings_about(
        """__device__ bool step(Env& env, Team& team) {
          team.once([&] { float two[2]; two[env.t % 2] = 1; env.x = two[env.t / 2 % 2]; });
          return false;
        }"""
    )
    assert found.level == "mistake" and "never set" in found.message


def test_rules_that_never_repeat_are_not_blamed_on_an_unset_variable():
    (found,) = warnings_about(
        """#include <unistd.h>
        __device__ bool step(Env& env, Team& team) {
          team.once([&] { env.x = getpid() + rand() % 1000; });
          return false;
        }"""
    )
    assert found.level == "passed"


def test_a_compiler_that_cannot_fill_variables_does_not_pass_them(monkeypatch):
    monkeypatch.setattr(compilers, "can_fill_locals", lambda: False)
    (found,) = warnings_about("__device__ bool step(Env& env, Team& team) { return false; }")
    assert found.level == "skipped" and "g++ 12" in found.message


def test_warnings_are_about_divisions_as_they_were_written():
    (by_zero,) = warnings_about("__device__ bool step(Env& env, Team& team) { return env.t / 0; }")
    assert "division by zero\n  <code>:2:" in by_zero.message


def test_a_variable_that_is_set_whenever_it_is_read_is_only_advice():
    (doubt,) = warnings_about(
        """__device__ bool step(Env& env, Team& team) {
          team.once([&] { float half; if (env.t > 0) half = sinf(env.x); env.x = half; });
          return false;
        }"""
    )
    assert doubt.level == "advice" and "may be used uninitialized" in doubt.message


HOST_HELPER = tiny(
    """float halved(float x) { while (x > 1) x /= 2; return x; }
    __device__ bool step(Env& env, Team& team) {
      team.once([&] { env.x = halved(env.x * 3); });
      return false;
    }""",
    team_size=1,
)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_source_that_only_nvcc_rejects():
    report = examine(HOST_HELPER, steps=2, skip=["gpu", "vectorising"])
    (mistake,) = report.mistakes
    assert mistake.check == "nvcc"
    assert "halved" in mistake.message
    assert ("races", "skipped") in [(finding.check, finding.level) for finding in report.findings]


def test_a_scalar_phase_is_advice_that_names_its_line():
    others = set(CHECKS) - {"vectorising"}
    advice = "\n".join(finding.message for finding in check(Broken, skip=others).advice)
    assert line_of("scalar") in advice
    assert line_of("vector") not in advice


def test_a_narrow_team_is_told_which_function_and_which_loop():
    (advice,) = scalar_phases(HOST_HELPER.full_spec())
    assert advice.startswith("step, across replicas")
    assert "<code>:2: float halved" in advice


def crowd(first_phase, size=40, **options):
    """Rules whose second phase has an index that cannot be proved, and whose third has none."""

    class Crowd(Environment):
        def declare(self):
            return Spec(
                code=f"""#include <assert.h>
                __device__ bool step(Env& env, Team& team) {{
                  team.each({size}, [&](int i) {{ {first_phase} }});
                  team.each({size}, [&](int i) {{ env.y[i] = env.x[i + env.t]; }});
                  team.each({size}, [&](int i) {{ env.x[i] += 1; }});
                  return false;
                }}
                __device__ void reset(Env& env, Team& team) {{}}
                __device__ void observe(Env& env, Team& team) {{}}""",
                groups={"all": Group(size, Continuous(1), Discrete(2))},
                fields={"x": State(int, "all"), "y": State(int, "all")},
                **options,
            )

    return Crowd().full_spec()


HALVING = "while (env.x[i] > 1) env.x[i] >>= 1;"


@pytest.mark.slow
def test_an_open_ended_loop_is_named_and_so_are_the_phases_that_its_checks_hold_up():
    looping, checked = sorted(scalar_phases(crowd(HALVING)), key=lambda advice: "<code>:4:" in advice)
    assert "<code>:3:" in looping and "open-ended" not in looping
    assert re.search("(?s)<code>:4:.*open-ended loop.*bound the loop, or set check_indices=False", checked)
    (only,) = scalar_phases(crowd(HALVING, check_indices=False))
    assert "<code>:3:" in only


def test_a_narrow_team_with_an_open_ended_loop_and_unproved_indices_is_told_too():
    (advice,) = scalar_phases(crowd(HALVING, size=2))
    assert advice.startswith("step, across replicas")


def test_a_phase_with_an_assert_is_scalar():
    (advice,) = scalar_phases(crowd("assert(env.x[i] >= 0); env.x[i] *= 3;", check_indices=False))
    assert "<code>:3:" in advice and "any `assert` in it" in advice


def test_many_masked_branches_get_advice_within_a_small_cap(monkeypatch):
    class Branches(Environment):
        def declare(self):
            return Spec(
                code="""__device__ void reset(Env& env, Team& team) {}
                __device__ bool step(Env& env, Team& team) { return false; }
                __device__ void observe(Env& env, Team& team) {
                  team.each(env.pair, [&](auto agent) {
                    for (int k = 0; k < env.t; ++k) agent.mask[k % 57].forbid(1);
                  });
                }""",
                groups={"pair": Group(2, Continuous(1), Discrete(*[3] * 57), masked=True)},
            )

    monkeypatch.setenv("WARPENV_COMPILER_GIB", "0.75")
    (advice,) = check(Branches, skip=set(CHECKS) - {"vectorising"}).advice
    assert advice.message.startswith("observe, across replicas")


@pytest.mark.parametrize(("fault", "status"), [("NONE", 0), ("SURVIVOR", 1)])
def test_the_command(fault, status):
    options = f"--set fault={FAULTS.index(fault)} --steps 3 --skip nvcc --skip gpu --skip vectorising".split()
    arguments = ["check", broken.__file__, "--reference", broken.__file__, *options]
    printed, as_json = (CliRunner().invoke(main, arguments + extra) for extra in ([], ["--json"]))
    assert printed.exit_code == as_json.exit_code == status
    count = ["no mistakes", "1 mistake"][status]
    assert printed.output.endswith(f"Broken: {count} found; not checked: nvcc, gpu, vectorising\n")
    assert "passed     reference    24 replica-steps agree" in printed.output
    assert json.loads(as_json.output)["passed"] == (not status)


@pytest.mark.slow  # each takes four builds of its own
@pytest.mark.parametrize("name", BUILT_IN)
def test_no_false_alarm_on_a_built_in_environment(name):
    assert set(check(name, num_envs=2, steps=30, skip=SLOW).skipped) <= {"reference", *SLOW}
