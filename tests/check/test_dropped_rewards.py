"""`check` points out rewards that are written and then dropped."""

from dataclasses import replace

import pytest

from tests.core.squad import RULES, Squad
from warpenv.check import examine
from warpenv.check.findings import CHECKS


class PaysInReset(Squad):
    def declare(self):
        paying = "Team& team) { team.each(env.squad, [&](auto member) { member.reward = 3; }); }"
        return replace(super().declare(), code=RULES.replace("Team& team) {}", paying))


def advice(env, **settings):
    report = examine(env, steps=12, skip=set(CHECKS) - {"outputs"}, **settings)
    assert report.passed
    return [finding.message for finding in report.advice]


def test_rewards_for_the_dead_name_the_declaration():
    reward, shaped = advice(Squad, dead_earn=False)
    assert reward.startswith("in step 2, reward.squad[") and "dead_earn=True" in reward
    assert shaped.startswith("in step 2, shaped_reward.squad[") and "written as -2 " in shaped


@pytest.mark.slow
def test_with_the_declaration_only_a_reward_outside_a_step_is_dropped():
    assert advice(Squad) == []
    (message,) = advice(PaysInReset)
    assert message.startswith("at reset, reward.squad[0] of replica 0 is written as 3 by reset or observe")
