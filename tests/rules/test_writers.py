"""What Python rules write is what the schema's own `encode` lays out, compiled and interpreted."""

import numpy as np
import pytest

import warpenv
from tests.rules.comparing import with_team
from warpenv import Environment, Group, Spec, State, schema
from warpenv.schema import And, Array, Continuous, Discrete, Ranges, Set

AGENTS = 9
VECTOR = And(
    {
        "place": Continuous(2, scale=4),
        "row": Continuous(5),
        "one": Continuous(1),
        "kind": schema.DiscreteExclusive(3),
        "colour": schema.NamedDiscreteExclusive(["red", "blue"]),
        "flags": schema.DiscreteInclusive(3),
        "status": schema.NamedDiscreteInclusive(["wet", "burning"]),
        "pairs": Array(Continuous(2, scale=2), 3),
        "hand": schema.OrExclusive({"bag": Set(Continuous(1), 2), "bow": And({"range": Continuous(1)})}),
        "extras": schema.OrInclusive({"hat": schema.Null(), "coins": schema.Encoding(Continuous(1))}),
        "near": Set(And({"offset": Continuous(2), "kind": schema.DiscreteExclusive(2)}), 3),
    }
)
PIECE = schema.Alphabet("piece", {"side": schema.Names("none", "mine"), "rank": schema.Numbers(1, 3)})
TOKENS = schema.Tokens(
    {"score": schema.Alphabet("score", schema.Numbers(-2, 20)), "board": schema.Segment(PIECE, (2, 2))}
)
SEES = {"vector": VECTOR, "map": schema.Grid(2, 3, 2), "picture": schema.Image(2, 2), "tokens": TOKENS}
STATE = And({"all": Array(Continuous(2), AGENTS), "time": Continuous(1)})
ACTIONS = {
    "move": Discrete(40),
    "say": Discrete(2, 2),
    "trade": Discrete(2, 3),
    "push": Ranges([0, 0], [1, 1]),
}


class Showing(Environment):
    def declare(self):
        groups = {
            "agents": Group(AGENTS, SEES, ACTIONS, masked=True),
            "crowd": Group(AGENTS, Continuous(1), Discrete(3), masked=True),
        }
        return Spec(groups=groups, fields={"n": State(int, "agents")}, global_state=STATE)

    def reset(self):
        self.n[:] = np.arange(AGENTS)

    def step(self):
        for agent in self.agents:
            action = agent.action
            agent.reward = action.move + 100 * action.say[1] + 1000 * action.trade.sum() + action.push[1]
        self.crowd.reward = self.agents.action.say[:, 0] + self.crowd.action

    def observe(self):
        self.agents.obs.vector.one = self.n
        self.agents.obs.vector.kind = self.n % 3
        self.agents.obs.tokens.score = self.n - 2
        for agent in self.agents:
            n, vector = self.n[agent.index], agent.obs["vector"]
            vector.place = n, -n
            vector.row[1:4] = np.arange(3) + n
            vector.row[-1] += 2
            vector.colour = "blue"
            if n % 2:
                vector.colour = vector.colour.red
            vector.flags[n % 3] = n
            vector.status.burning = n > 4
            vector.pairs = np.full((3, 2), n)
            vector.pairs[n % 3][1] = 1
            vector.hand.bag.append(7)
            if n % 3:
                vector.hand.bow.range = n
            if n % 3 != 1:
                vector.hand.bag.append(n)
            vector.extras.coins = n
            if n > 6:
                vector.extras.hat = None
            while len(vector.near) < n and not vector.near.full():
                item = vector.near.append(offset=(n, len(vector.near)))
                item.kind = n % 2
            agent.obs.map[1, :, n % 2] = n / 2
            agent.obs.picture[0] = n
            agent.obs.tokens.board = np.eye(2, dtype=int), 1
            agent.obs.tokens.board[1, 0] = "mine", 1 + n % 3
            agent.mask.move[n + 30 :] = False
            agent.mask.say[n % 2][0] = False
            agent.mask.trade[1][:] = np.arange(3) == n % 3
        self.crowd.obs = self.n
        self.crowd.mask = np.arange(3) != self.n[:, None] % 3
        self.global_state.all = np.stack([self.n, -self.n], 1)
        self.global_state.time = self.t + 1


def seen_by(n):
    pairs = np.full((3, 2), n)
    pairs[n % 3, 1] = 1
    grid, picture = np.zeros((2, 3, 2)), np.zeros((2, 2, 3))
    grid[1, :, n % 2], picture[0] = n / 2, n
    vector = {
        "place": [n, -n],
        "row": [0, n, n + 1, n + 2, 2],
        "one": [n],
        "kind": n % 3,
        "colour": "red" if n % 2 else "blue",
        "flags": [n % 3] if n else [],
        "status": ["burning"] if n > 4 else [],
        "pairs": pairs.tolist(),
        "hand": [{"bag": [[7], [n]]}, {"bow": {"range": [n]}}, {"bag": [[n]]}][n % 3],
        "extras": {"coins": [n]} | ({"hat": None} if n > 6 else {}),
        "near": [{"offset": [n, k], "kind": n % 2} for k in range(min(n, 3))],
    }
    board = {"side": [["mine", "none"], ["mine", "mine"]], "rank": [[1, 1], [1 + n % 3, 1]]}
    return {"vector": vector, "map": grid, "picture": picture, "tokens": {"score": n - 2, "board": board}}


def check_all_that_is_written(sim):
    step = sim.reset(seed=0)
    for n in range(AGENTS):
        for key, value in seen_by(n).items():
            np.testing.assert_array_equal(
                step.obs["agents"][key][-1, n].cpu(), SEES[key].encode(value), f"{key} {n}"
            )
        say, trade = [True] * 4, [True, True, *(k == n % 3 for k in range(3))]
        say[2 * (n % 2)] = False
        assert step.action_mask["agents"][-1, n].tolist() == [k < n + 30 for k in range(40)] + say + trade
        assert step.action_mask["crowd"][-1, n].tolist() == [k != n % 3 for k in range(3)]
    assert step.obs["crowd"][-1, :, 0].tolist() == list(range(AGENTS))
    state = {"all": [[n, -n] for n in range(AGENTS)], "time": [1]}
    np.testing.assert_array_equal(step.global_state[-1].cpu(), STATE.encode(state))

    actions = sim.sample_actions()
    own, reward = sim.named_actions(actions)["agents"], sim.step(actions).reward
    expected = own["move"] + 100 * own["say"][..., 1] + 1000 * own["trade"].sum(-1) + own["push"][..., 1]
    np.testing.assert_allclose(reward["agents"].cpu(), expected.cpu(), rtol=1e-6)
    assert (reward["crowd"] == own["say"][..., 0] + actions["crowd"]).all()


def test_interpreted():
    check_all_that_is_written(warpenv.make(Showing, 2, interpret=True))


@pytest.mark.parametrize("team_size", [32, pytest.param(1, marks=pytest.mark.slow)])
def test_compiled(team_size, back_end):
    check_all_that_is_written(warpenv.make(with_team(Showing, team_size), 2, back_end))
