import pytest
import torch
from scipy import stats
from torch.distributions import Categorical

from warpenv.train.distributions import MaskedMultiCategorical


def problem(batch, branches, device, spread=1.0, allowed=0.5):
    """Random logits, and a mask that allows at least one choice on each branch."""
    torch.manual_seed(0)
    scores = [torch.rand(*batch, size) for size in branches]
    mask = torch.cat([(s < allowed) | (s == s.amin(-1, keepdim=True)) for s in scores], -1)
    return (torch.randn(mask.shape) * spread).to(device), mask.to(device)


def all_allowed(actions, mask, branches):
    actions = actions.reshape(*mask.shape[:-1], len(branches))
    return all(own.gather(-1, actions[..., i, None]).all() for i, own in enumerate(mask.split(branches, -1)))


@pytest.mark.parametrize("batch", [(), (7,), (3, 4)])
@pytest.mark.parametrize("branches", [(5,), (3, 3), (4, 2, 2, 1, 7)])
def test_values_and_gradients_match_torch(device, batch, branches):
    logits, mask = problem(batch, branches, device)
    logits.requires_grad_()
    ours = MaskedMultiCategorical(logits, mask, branches)
    actions = ours.sample()
    assert actions.shape == (batch if len(branches) == 1 else (*batch, len(branches)))
    assert actions.dtype == torch.int64 and actions.is_contiguous()

    theirs = [Categorical(logits=own) for own in logits.masked_fill(~mask, -torch.inf).split(branches, -1)]
    columns = actions.reshape(*batch, -1).unbind(-1)
    log_prob = sum(each.log_prob(column) for each, column in zip(theirs, columns, strict=True))
    for found, expected in (
        (ours.log_prob(actions.int()), log_prob),
        (ours.entropy(), sum(d.entropy() for d in theirs)),
    ):
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(y.sum(), logits, retain_graph=True) for y in (found, expected))
        )
    assert torch.equal(ours.mode().reshape(*batch, -1), torch.stack([each.mode for each in theirs], -1))


def test_ten_million_draws_are_all_allowed(device):
    branches = (6, 6, 3, 5)
    logits, mask = problem((100_000,), branches, device, spread=8)
    distribution = MaskedMultiCategorical(logits + 50 * ~mask, mask, branches)
    for _ in range(25):
        assert all_allowed(distribution.sample(), mask, branches)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("allowed", [0.0, 0.5])
@pytest.mark.parametrize("spread", [1, 1e4])
@pytest.mark.parametrize("batch, branches", [((64,), (2000, 3)), ((1,), (2000,))])
def test_extremes_stay_allowed_and_finite(device, batch, branches, spread, allowed, dtype):
    logits, mask = problem(batch, branches, device, spread, allowed)
    logits = logits.masked_fill(~mask, torch.nan).to(dtype).requires_grad_()
    distribution = MaskedMultiCategorical(logits, mask, branches)
    for end in (0.0, 2**-24, 1 - 2**-24, 1.0):
        actions = distribution.sample(uniform=torch.full(distribution.action_shape, end, device=device))
        assert all_allowed(actions, mask, branches)
        assert (distribution.log_prob(actions) > -250).all()
    log_prob, entropy = distribution.log_prob(actions), distribution.entropy()
    (log_prob + entropy).sum().backward()
    assert entropy.isfinite().all() and logits.grad.isfinite().all() and not logits.grad[~mask].any()
    if not allowed:
        assert not log_prob.any() and not entropy.any()


def test_draws_follow_the_probabilities_and_branches_are_independent(device):
    probs = torch.tensor([0.1, 0.2, 0.7, 0.25, 0.5, 0.25], device=device)
    mask = torch.tensor([True, True, True, True, False, True], device=device)
    distribution = MaskedMultiCategorical(probs.log().expand(60_000, 6), mask, (3, 3))
    first, again = (distribution.sample(torch.Generator(device).manual_seed(1)) for _ in range(2))
    assert torch.equal(first, again)
    counts = (first[:, 0] * 2 + first[:, 1] // 2).bincount().tolist()
    assert stats.chisquare(counts, [3000, 3000, 6000, 6000, 21000, 21000]).pvalue > 1e-4


def test_no_mask_allows_everything():
    distribution = MaskedMultiCategorical(torch.zeros(4, 4), None, [4])
    assert distribution.sample(uniform=torch.tensor([0.1, 0.3, 0.6, 0.9])).tolist() == [0, 1, 2, 3]


def test_nothing_reads_a_value_back():
    logits = torch.empty(8, 9, device="meta")
    distribution = MaskedMultiCategorical(logits, logits > 0, (4, 5))
    assert distribution.log_prob(distribution.sample()).shape == distribution.entropy().shape == (8,)


def test_torch_compile_traces_one_graph():
    def score(logits, mask):
        distribution = MaskedMultiCategorical(logits, mask, (3, 3, 2))
        return distribution.log_prob(distribution.sample(uniform=torch.ones(4, 3))) + distribution.entropy()

    inputs = problem((4,), (3, 3, 2), "cpu")
    assert torch.equal(torch.compile(score, backend="eager", fullgraph=True)(*inputs), score(*inputs))


def test_wrong_shapes_are_named():
    logits = torch.zeros(4, 5)
    with pytest.raises(ValueError, match=r"do not fit the branches \(2, 2\)"):
        MaskedMultiCategorical(logits, None, (2, 2))
    with pytest.raises(ValueError, match="must be bool"):
        MaskedMultiCategorical(logits, logits, (5,))
    with pytest.raises(ValueError, match=r"actions must have shape \(4, 2\)"):
        MaskedMultiCategorical(logits, None, (2, 3)).log_prob(torch.zeros(2, 4))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_captured_graph_draws_afresh():
    logits, mask = problem((256,), (4, 5), "cuda")
    MaskedMultiCategorical(logits, mask, (4, 5)).sample()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actions = MaskedMultiCategorical(logits, mask, (4, 5)).sample()
    graph.replay()
    first = actions.clone()
    graph.replay()
    assert all_allowed(actions, mask, (4, 5)) and not torch.equal(first, actions)
