import pickle

import numpy as np
import pytest
import torch

from warpenv.schema import (
    Actions,
    Discrete,
    MaskWriter,
    Ranges,
    from_json,
    from_mlagents,
    to_json,
    to_mlagents,
)

ACTIONS = Actions(
    {"walk": Discrete(3, 2), "turn": Ranges(-1, [1, 2]), "arm": Discrete(4), "aim": Ranges(0, 5)}
)


def test_actuators_are_joined_in_the_order_of_their_names():
    assert list(ACTIONS.actuators) == ["aim", "arm", "turn", "walk"]
    assert (ACTIONS.branches, ACTIONS.starts, ACTIONS.num_choices) == ((4, 3, 2), (0, 4, 7, 9), 9)
    assert (ACTIONS.low, ACTIONS.high, ACTIONS.num_continuous) == ((0, -1, -1), (5, 1, 2), 3)
    assert (ACTIONS.branch_offset("walk"), ACTIONS.continuous_offset("turn")) == (1, 1)
    for actions in (ACTIONS, Actions(Discrete(2))):
        assert (
            pickle.loads(pickle.dumps(actions)) == from_json(to_json(actions)) == Actions(actions) == actions
        )


@pytest.mark.parametrize(
    "declare, message",
    [
        (Discrete, "at least one branch"),
        (lambda: Discrete(3, 0), "at least 1"),
        (lambda: Discrete([3, 2]), "whole number"),
        (lambda: Ranges(1, 1), "low below high"),
        (lambda: Ranges(0, np.inf), "finite"),
        (lambda: Ranges([0, 0], [1, 1, 1]), "one length"),
        (lambda: Ranges("0", "1"), "takes numbers"),
        (lambda: Actions({}), "at least 1 name"),
        (lambda: Actions({"a": 5}), "'a' must be a Discrete or a Ranges"),
        (lambda: MaskWriter(ACTIONS).actuator("aim"), "continuous"),
        (lambda: MaskWriter(ACTIONS).actuator("leg"), "no actuator is named 'leg'"),
    ],
)
def test_bad_declarations_are_refused(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()


def test_the_last_write_wins_and_reset_allows_everything():
    writer = MaskWriter(ACTIONS, (2,))
    walk = writer.actuator("walk")
    walk.set_enabled(0, 2, False)
    walk.set_enabled(0, 2, True)
    walk.set_enabled(1, 0, [True, False])
    writer.actuator("arm").set_enabled(0, 3, False)
    mask = writer.mask()
    writer.reset()
    assert np.argwhere(~mask).tolist() == [[0, 3], [1, 3], [1, 7]] and writer.mask().all()


@pytest.mark.parametrize("branch, choice", [(1, 0), (-1, 0), (0, 4), (0, -1), (0, 1.0)])
def test_an_actuator_cannot_reach_its_neighbour(branch, choice):
    writer = MaskWriter(ACTIONS)
    with pytest.raises(ValueError, match="of arm: expected an index"):
        writer.actuator("arm").set_enabled(branch, choice, False)
    assert writer.mask().all()


@pytest.mark.parametrize("batch_shape", [(), (3,)])
def test_a_branch_with_nothing_allowed_is_named(batch_shape):
    writer = MaskWriter(ACTIONS, batch_shape)
    for choice in (0, 1):
        writer.actuator("walk").set_enabled(1, choice, False)
    with pytest.raises(ValueError, match="nothing is allowed on branch 1 of walk"):
        writer.mask()


def test_mlagents_masks_have_the_opposite_polarity(device):
    mask = np.array([[1, 0, 1, 1, 0, 0, 1, 1, 1]], bool)
    theirs = to_mlagents(torch.tensor(mask, device=device), ACTIONS)
    assert [branch.tolist() for branch in theirs] == [[[0, 1, 0, 0]], [[1, 1, 0]], [[0, 0]]]
    for form in (theirs, ~mask, (~mask[0]).tolist()):
        assert (from_mlagents(form, ACTIONS) == mask).all()
    assert from_mlagents(None, ACTIONS, (2,)).tolist() == [[True] * 9] * 2
    with pytest.raises(ValueError, match=r"sizes \(4, 3, 2\), got \(2, 3, 4\)"):
        from_mlagents(theirs[::-1], ACTIONS)
    with pytest.raises(ValueError, match="only true and false"):
        to_mlagents(mask * 0.5, ACTIONS)
