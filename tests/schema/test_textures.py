import numpy as np
import pytest
import torch

from warpenv.runtime.textures import textures_to_tensor


@pytest.mark.parametrize(
    "shape, options",
    [
        ((3, 9, 131, 4), {}),
        ((2, 300, 3, 2, 3), {"flip": False}),
        ((2, 5, 70, 4), {"channels_first": True}),
        ((40, 67, 3), {"grayscale": True, "channels_first": True}),
        ((3, 1, 65, 4), {"grayscale": True}),
    ],
)
def test_conversion_is_exact_and_stays_in_bounds(device, shape, options):
    textures = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    expected = textures[..., :: -1 if options.get("flip", True) else 1, :, :3] / 255
    if options.get("grayscale"):
        expected = expected.mean(-1, keepdims=True)
    if options.get("channels_first"):
        expected = np.moveaxis(expected, -1, -3)
    memory = torch.full((expected.size + 2,), torch.nan, device=device)
    found = textures_to_tensor(
        torch.tensor(textures, device=device), out=memory[1:-1].view(expected.shape), **options
    )
    np.testing.assert_array_equal(found.cpu(), expected.astype(np.float32), strict=True)
    assert memory[[0, -1]].isnan().all()


def test_lists_strided_and_read_only_arrays_are_accepted():
    bottom_red = np.zeros((9, 131, 4), np.uint8)
    bottom_red[0, :, 0] = 255
    bottom_red.flags.writeable = False
    images = textures_to_tensor([bottom_red, bottom_red[::-1]])
    assert images[0, -1, 0].tolist() == images[1, 0, 0].tolist() == [1, 0, 0] and images.sum() == 2 * 131
    assert torch.equal(textures_to_tensor(torch.tensor(bottom_red).expand(2, -1, -1, -1))[1], images[0])
    assert textures_to_tensor(np.zeros((0, 2, 2, 3), np.uint8)).shape == (0, 2, 2, 3)


@pytest.mark.parametrize(
    "textures, out, message",
    [
        (np.zeros((2, 2, 3)), None, "uint8"),
        (np.zeros((3, 2, 2), np.uint8), None, "3 or 4"),
        ([np.zeros((2, 2, 3), np.uint8), np.zeros((2, 1, 3), np.uint8)], None, "one size"),
        (np.zeros((2, 2, 4), np.uint8), torch.zeros(2, 2, 4), r"float32 \(2, 2, 3\)"),
        (np.zeros((2, 2, 4), np.uint8), torch.zeros(2, 2, 4)[..., :3], "contiguous"),
    ],
)
def test_other_input_is_refused(textures, out, message):
    with pytest.raises(ValueError, match=message):
        textures_to_tensor(textures, out=out)
