import copy
import math
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.schema.strategies import random_batch, random_schema
from warpenv.schema import (
    And,
    Array,
    Continuous,
    DiscreteExclusive,
    Encoding,
    Image,
    Null,
    OrExclusive,
    OrInclusive,
    Set,
)
from warpenv.train.encoders import Affine, build_encoder
from warpenv.train.layers import compressed

ACTIVATIONS = {
    "elu": lambda x: torch.where(x > 0, x, x.expm1()),
    "relu": lambda x: x.clamp(min=0),
    "tanh": torch.tanh,
    "gelu": lambda x: x / (1 + torch.exp(-1.702 * x)),
}


def perturbed(element, **options):
    """An encoder in float64 whose biases, scales and offsets have left their starting values."""
    torch.manual_seed(0)
    encoder = build_encoder(element, **options).double()
    for parameter in encoder.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return encoder


def pooled(element, projections):
    """Pooling by its definition, one head and one present item at a time."""
    heads, a, v = element.heads, element.attention_size, element.value_size
    items = [
        [part.view(heads, -1) for part in p.split([heads * a, heads * a, heads * v])] for p in projections
    ]
    out = torch.zeros(heads, v, dtype=torch.float64)
    for h in range(heads):
        scores = [q[h] @ k[h] / math.sqrt(a) for q, k, _ in items]
        top = max([0, *scores])
        exps = [(score - top).exp() for score in scores]
        out[h] = sum(e / (1 + sum(exps)) * value[h] for e, (_, _, value) in zip(exps, items, strict=True))
    return out.flatten()


def reference(element, module, value):
    """One value's features, from the value itself and the module's weights."""
    if isinstance(module, Affine):
        return torch.tensor(element.encode(value)) * module.scale + module.offset
    match element:
        case And():
            # Neighbouring flat children share a module, so the children are regrouped to match.
            modules, groups = [], []
            for name, child in element.children.items():
                affine = isinstance(build_encoder(child).inner, Affine)
                if affine and modules and modules[-1]:
                    groups[-1].append(name)
                else:
                    modules.append(affine)
                    groups.append([name])
            if len(element.children) == 1:
                return reference(child, module, value[name])
            return torch.cat(
                [
                    reference(
                        And({n: element.children[n] for n in names}), part, {n: value[n] for n in names}
                    )
                    for names, part in zip(groups, module.parts, strict=True)
                ]
            )
        case Array():
            return torch.cat([reference(element.element, module.item, item) for item in value])
        case Set():
            projections = [module.layer(reference(element.element, module.item, item)) for item in value]
            return F.pad(pooled(element, projections), (0, 1), value=len(value) / element.max_num)
        case OrExclusive() | OrInclusive():
            children = zip(element.children.items(), module.parts, module.layers, strict=True)
            projections = [
                layer(reference(child, part, value[name]))
                for (name, child), part, layer in children
                if name in value
            ]
            data = projections[0] if isinstance(element, OrExclusive) else pooled(element, projections)
            return torch.cat([data, torch.tensor([name in value for name in element.children])])
        case Encoding():
            x = reference(element.element, module.inner, value)
            assert len(module.layers) == element.layers
            for layer in module.layers:
                x = ACTIVATIONS[element.activation](layer(x))
            return x


@pytest.mark.parametrize("seed", range(60))
def test_random_schemas_match_the_definition(device, seed):
    rng = random.Random(seed)
    element = random_schema(rng)
    values, batch = random_batch(rng, element, 6)
    encoder = perturbed(element)
    expected = torch.stack([reference(element, encoder.inner, value) for value in values])
    moved, x = copy.deepcopy(encoder).to(device), torch.tensor(batch, device=device).double()
    found = moved(x.view(2, 3, element.size))
    assert found.shape == (2, 3, element.encoded_size) and encoder.output_size == element.encoded_size
    torch.testing.assert_close(found.flatten(0, 1).cpu(), expected)
    torch.testing.assert_close(moved(x[0]).cpu(), expected[0])
    assert moved(x[:0]).shape == (0, element.encoded_size)

    ours = torch.autograd.grad(found.sin().sum(), list(moved.parameters()), materialize_grads=True)
    if expected.requires_grad:
        theirs = torch.autograd.grad(expected.sin().sum(), list(encoder.parameters()), materialize_grads=True)
        torch.testing.assert_close(ours, theirs, check_device=False)


@pytest.mark.parametrize("seed", range(10))
def test_all_zero_rows_are_finite_in_bf16_and_no_value_is_read_back(device, seed):
    element = random_schema(random.Random(seed))
    encoder = build_encoder(element, hidden=[8]).to(device)
    with torch.autocast(device, torch.bfloat16):
        out = encoder(torch.zeros(3, element.size, device=device))
    out.sum().backward()
    assert out.isfinite().all() and all(p.grad.isfinite().all() for p in encoder.parameters())
    assert encoder.to("meta")(torch.empty(3, element.size, device="meta")).shape == (3, 8)


def test_a_set_ignores_order_and_padding_and_survives_being_empty(device):
    element = Set(Encoding(Continuous(2)), 4)
    encoder = perturbed(element).to(device)
    items = [[1, 2], [-30, 40], [5, 0.5]]
    x = torch.stack([torch.tensor(element.encode(v)) for v in (items, items[::-1], [])]).to(
        device, torch.float64
    )
    x[1, 6:8] = x[2, :8] = torch.nan
    out = encoder(x.requires_grad_())
    torch.testing.assert_close(out[0], out[1])
    assert not out[2].any()
    out.sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (x, *encoder.parameters()))


def test_a_flat_schema_starts_as_the_identity_and_folds_into_the_first_layer():
    element = And({"a": Continuous(2), "b": Array(And({"c": DiscreteExclusive(2), "d": Null()}), 3)})
    x = torch.randn(5, 8, dtype=torch.float64)
    assert torch.equal(build_encoder(element).double()(x), x)
    encoder = perturbed(element, hidden=[7, 4], activation="tanh")
    first, second = encoder.layers
    assert encoder.inner.flat
    torch.testing.assert_close(encoder(x), second(first(encoder.inner(x)).tanh()).tanh())


@pytest.mark.parametrize("init, kurtosis", [("gaussian", 3.0), ("uniform", 1.8)])
def test_weights_start_with_variance_two_over_fan_in(init, kurtosis):
    torch.manual_seed(0)
    [layer] = build_encoder(Continuous(200), hidden=[500], init=init).layers
    weights = layer.weight.detach() / math.sqrt(2 / 200)
    assert weights.square().mean() == pytest.approx(1, rel=0.02)
    assert weights.pow(4).mean() == pytest.approx(kurtosis, rel=0.05)
    assert not layer.bias.any()


def test_compressed_layers_take_half_the_memory_and_barely_change_the_output(device):
    torch.manual_seed(0)
    element = And({"s": Set(Continuous(3), 4), "o": OrExclusive({"none": Null(), "c": Continuous(2)})})
    encoder, blank = (build_encoder(element, hidden=[256, 256]).to(device) for _ in range(2))
    small, loaded = compressed(encoder), compressed(blank)
    loaded.load_state_dict(small.state_dict())
    x = torch.tensor(random_batch(random.Random(0), element, 16)[1], device=device)
    torch.testing.assert_close(loaded(x), encoder(x), atol=5e-3, rtol=1e-3)
    before, after = (sum(t.nbytes for t in net.state_dict().values()) for net in (encoder, small))
    assert after < 0.52 * before


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 5, 2), (33, 20, 3)])
def test_images_and_dicts_of_parts(device, shape):
    encoder = build_encoder({"view": Image(*shape, encoding_size=16), "own.state": Continuous(2)}).to(device)
    view = torch.randint(256, (2, 3, *shape), dtype=torch.uint8, device=device)
    state = torch.randn(2, 3, 2, device=device)
    out = encoder({"own.state": state, "view": view})
    assert out.shape == (2, 3, 18) and encoder.output_size == 18 and torch.equal(out[..., 16:], state)
    alone = encoder({"own.state": state[1, 2], "view": view[1, 2] / 255})
    torch.testing.assert_close(alone, out[1, 2], atol=1e-2, rtol=1e-2)  # a GPU convolves in TF32


def test_misuse_is_named():
    with pytest.raises(ValueError, match=r"ends in \(3,\), got \(4, 1\)"):
        build_encoder(Continuous(3), hidden=[4])(torch.zeros(4, 1))
    with pytest.raises(ValueError, match=r"keys \['a'\], got Tensor"):
        build_encoder({"a": Continuous(3)})(torch.zeros(3))
    with pytest.raises(ValueError, match="init must be one of"):
        build_encoder(Continuous(3), init="xavier")
    with pytest.raises(ValueError, match="no encoder is known for 3"):
        build_encoder(3)


def held_out_error(network, x, y, steps):
    """Squared error as a share of the variance, on the half of the data that was not trained on."""
    half = len(x) // 2
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / steps)
        rows = torch.randint(half, (64,))
        optimizer.zero_grad()
        F.mse_loss(network(x[rows]), y[rows]).backward()
        optimizer.step()
    return (F.mse_loss(network(x[half:]), y[half:]) / y[half:].var(0).mean()).item()


def test_a_set_encoder_finds_the_nearest_item_where_a_flat_network_of_its_size_does_not():
    torch.manual_seed(0)
    points = torch.randn(4000, 16, 3)  # x, y and a worth
    present = torch.arange(16) < torch.randint(8, 17, (4000, 1))
    nearest = points[..., :2].norm(dim=-1).masked_fill(~present, torch.inf).argmin(1)
    x = torch.cat([(points * present[..., None]).flatten(1), present], 1)
    y = points[torch.arange(4000), nearest, 2:]

    def trained(element, hidden):
        network = nn.Sequential(build_encoder(element, hidden), nn.Linear(hidden[-1], 1))
        return sum(p.numel() for p in network.parameters()), held_out_error(network, x, y, 1000)

    size, error = trained(Set(Continuous(3), 16), [32])
    flat_size, flat_error = trained(Continuous(64), [48, 48])
    assert size <= flat_size and error < 0.35 and flat_error > 0.8


def test_the_image_encoder_learns_where_a_dot_is():
    torch.manual_seed(0)
    where = torch.randint(12, (600, 2))
    images = torch.zeros(600, 12, 12, 1, dtype=torch.uint8)
    images[torch.arange(600), where[:, 0], where[:, 1]] = 255
    network = nn.Sequential(build_encoder(Image(12, 12, 1, encoding_size=32)), nn.Linear(32, 2))
    assert held_out_error(network, images, where / 6 - 1, 100) < 0.2
