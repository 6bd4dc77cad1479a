import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import warpenv
from warpenv.errors import KernelError
from warpenv.schema import (
    Alphabet,
    And,
    Discrete,
    Names,
    Numbers,
    Segment,
    Tokens,
    compatible,
    from_json,
    to_json,
    views,
)
from warpenv.train.encoders import build_encoder
from warpenv.train.token_encoder import TokenEncoder

SCORE = Alphabet("score", Numbers(5, 9))
SQUARE = Alphabet(
    "square",
    {"piece": Names("none", "mine", "theirs", swap={"mine": "theirs"}), "lead": Numbers(-1, 1, signed=True)},
)
SEGMENTS = {
    "my_score": Segment(SCORE, swap="their_score"),
    "board": Segment(SQUARE, (1, 2)),
    "their_score": SCORE,
}
GAME = Tokens(SEGMENTS)
POSITION = {"my_score": 6, "their_score": 9, "board": {"piece": [["mine", "none"]], "lead": [[1, -1]]}}


def test_offsets_and_sizes_are_derived():
    assert (GAME.shape, GAME.dtype, GAME.vocabulary_size) == ((4,), np.int32, 5 + 9)
    np.testing.assert_array_equal(GAME.encode(POSITION), np.int32([1, 5 + 3 + 2, 5, 4]), strict=True)
    assert views(GAME, GAME.encode(POSITION))["board"].tolist() == [[10, 5]]
    assert "square: tokens 5 to 13" in str(GAME)


def test_flipping_gives_the_other_side():
    other = {"my_score": 9, "their_score": 6, "board": {"piece": [["theirs", "none"]], "lead": [[-1, 1]]}}
    tokens = GAME.encode(POSITION)
    assert GAME.flip(tokens).tolist() == GAME.encode(other).tolist()
    assert GAME.flip_table[tokens[GAME.flip_order]].tolist() == GAME.encode(other).tolist()


@given(st.lists(st.tuples(*(st.integers(*ends) for ends in [(0, 4), (5, 13), (5, 13), (0, 4)])), min_size=1))
def test_decoding_and_flipping_can_be_undone(rows):
    np.testing.assert_array_equal(GAME.encode(GAME.decode(torch.tensor(rows))), rows)
    np.testing.assert_array_equal(GAME.flip(GAME.flip(rows)), rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"my_score": 10}, "my_score holds 5 to 9, got 10"),
        ({"my_score": 5.5}, "takes integers"),
        ({"board": {"piece": [["mine", "zebra"]], "lead": 0}}, "board.piece is one of .* got 'zebra'"),
        ({"board": {"piece": ["mine"], "lead": 0}}, r"ends in \(1, 2\)"),
        ({"extra": 1}, "needs a dict of"),
    ],
)
def test_a_value_without_a_token_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        GAME.encode(POSITION | change)


def test_a_token_from_another_segment_is_refused():
    for read in (GAME.decode, GAME.flip):
        with pytest.raises(ValueError, match="their_score has the tokens 0 to 4, got 5"):
            read([0, 5, 5, 5])


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Tokens({}), "at least 1"),
        (lambda: Tokens({"a": SCORE, "b": Alphabet("score", Numbers(0, 1))}), "share a name"),
        (lambda: Tokens({"a": Segment(SCORE, swap="b"), "b": SQUARE}), "same kind"),
        (lambda: Tokens(SEGMENTS | {"third": Segment(SCORE, swap="their_score")}), "only with each other"),
        (lambda: Tokens({"a": Alphabet("huge", dict.fromkeys("abcd", Numbers(0, 10**6)))}), "limit"),
        (lambda: Tokens(SEGMENTS | {"at": Segment(SCORE, (2,), points_into="board")}), "Numbers from 0"),
        (lambda: Numbers(0, 3, signed=True), "low = -high"),
        (lambda: Names("a", "b", swap={"a": "c"}), "pair off"),
        (lambda: And({"tokens": GAME}), "tensor of its own"),
    ],
)
def test_a_bad_declaration_is_refused(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()


def test_json_and_compatibility():
    tagged = Tokens(dict(reversed(SEGMENTS.items())), embedding_size=3, tag="game")
    assert from_json(to_json(tagged)) == tagged != GAME
    assert hash(from_json(to_json(GAME))) == hash(GAME)
    assert compatible(GAME, tagged)
    assert not compatible(GAME, Tokens(SEGMENTS | {"board": Segment(SQUARE, (2, 1))}))


def test_the_encoder_learns_what_lies_where(device):
    torch.manual_seed(0)
    tokens = torch.cartesian_prod(*(torch.arange(*ends) for ends in [(0, 5), (5, 14), (5, 14), (0, 5)])).int()
    seen = GAME.decode(tokens)
    target = (seen["board"]["piece"][:, 0, 1] == "mine") ^ (seen["my_score"] > 6)
    tokens, target = tokens.to(device), torch.from_numpy(target).long().to(device)
    encoder = build_encoder(GAME)
    network = torch.nn.Sequential(encoder, torch.nn.Linear(encoder.output_size, 2)).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(60):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(tokens[::7]), target[::7]).backward()
        optimiser.step()
    assert (network(tokens.view(5, -1, 4)).argmax(-1).flatten() == target).all()


def test_pointers_carry_what_is_learned_to_other_places(device):
    pointer = Segment(Alphabet("position", Numbers(0, 8)), (2,), points_into="grid")
    schema = Tokens({"me": pointer, "you": pointer, "grid": Segment(SCORE, (8, 9))})
    assert from_json(to_json(schema)) == schema
    encoder, grid = (
        TokenEncoder(schema, pooled=2).to(device),
        np.random.default_rng(0).integers(5, 10, (8, 9)),
    )
    with torch.no_grad():
        encoder.linear.weight[:, : 4 * schema.embedding_size] = 0  # blind to the pointers' own tokens

    def encoded(me, you, cells):
        return encoder(torch.from_numpy(schema.encode({"me": me, "you": you, "grid": cells})).to(device))

    first = encoded([2, 2], [3, 4], grid)
    torch.testing.assert_close(first, encoded([4, 3], [5, 5], np.roll(grid, (2, 1), (0, 1))))
    assert not torch.allclose(first, encoded([4, 3], [5, 5], grid))
    blank = np.full_like(grid, 5)
    assert not torch.allclose(encoded([2, 2], [3, 4], blank), encoded([2, 2], [4, 4], blank))
    assert not torch.allclose(encoded([2, 2], [3, 4], blank), encoded([0, 2], [1, 4], blank))


def test_pooling_forgets_places():
    tokens = torch.tensor([[0, 5, 9, 1], [0, 9, 5, 1], [1, 5, 9, 0]])
    first, moved, other = TokenEncoder(GAME, pooled=1)(tokens)
    torch.testing.assert_close(first, moved)
    assert not torch.allclose(first, other)


RULES = """
__device__ void reset(Env& env, Team& team) {}
__device__ bool step(Env& env, Team& team) { return false; }
__device__ void observe(Env& env, Team& team) {
  team.each(env.players, [&](auto player) {
    player.obs.my_score = env.score;
    player.obs.their_score = 9;
  });
  auto board = env.players[0].obs.board;
  team.once([&] {
    board[0][0].set(board.piece_mine, env.lead);
    board[0][1].set(board.piece_none, -1);
  });
  env.players[1].obs.board.fill(team, [&](int i) { return env.place * (1 - i); });
}
"""


class Writing(warpenv.Environment):
    width: warpenv.Size
    score: int = 6
    lead: int = 1
    place: int = 5

    def declare(self):
        return warpenv.Spec(
            code=RULES, groups={"players": warpenv.Group(2, GAME, Discrete(2))}, team_size=self.width
        )


@pytest.mark.parametrize("team", [1, 32])
def test_a_kernel_writes_what_encode_gives_and_checks_ranges(device, team):
    sim = warpenv.make(Writing, 70, device=device, width=team)
    assert sim.reset(seed=0).obs["players"].tolist() == [[GAME.encode(POSITION).tolist()] * 2] * 70
    for name, value, segment in [("score", 4, "my_score"), ("lead", 2, "board"), ("place", 9, "board")]:
        sim = warpenv.make(Writing, 70, device=device, width=team, **{name: value})
        with pytest.raises(KernelError, match=f"obs.players.{segment} has no token for the value {value}"):
            sim.reset(seed=0)
            sim.check_errors()
