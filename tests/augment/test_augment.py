"""Batched operations against torchvision's, one image at a time, and policies."""

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as reference

from dgutils import UserError, augment
from dgutils.augment import transforms

IMAGES = torch.rand(3, 3, 24, 30, generator=torch.Generator().manual_seed(0))
BOXES = [(0, 0, 24, 30), (3, 5, 12, 20), (10, 1, 14, 9)]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def jittered(image, brightness, contrast, saturation):
    image = reference.adjust_contrast(reference.adjust_brightness(image, brightness), contrast)
    return reference.adjust_saturation(image, saturation)


def blurred(image, sigma):
    return reference.gaussian_blur(image, [2 * int(np.ceil(3 * sigma)) + 1] * 2, [sigma] * 2)


CASES = {
    "crop": (lambda x, *box: reference.resized_crop(x, *box, [24, 30], antialias=False), BOXES),
    "erase": (lambda x, *box: reference.erase(x, *box, torch.tensor(0.5)), BOXES),
    "jitter": (jittered, [(1, 1, 1), (1.4, 0.6, 1.3), (0.5, 1.7, 0.2)]),
    "shift_hue": (reference.adjust_hue, [(0.0,), (0.13,), (-0.5,)]),
    "blur": (blurred, [(0.3,), (1.0,), (2.5,)]),
    "greyscale": (lambda x: reference.rgb_to_grayscale(x, 3), [(), (), ()]),
    "rotate": (
        lambda x, angle: reference.rotate(x, angle, InterpolationMode.BILINEAR),
        [(0.0,), (33.0,), (-120.0,)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operation_matches_torchvision(name):
    one_image, parameters = CASES[name]
    columns = (torch.tensor(column).float() for column in zip(*parameters, strict=True))
    expected = [one_image(x, *values) for x, values in zip(IMAGES, parameters, strict=True)]
    found = getattr(transforms, name)(IMAGES, *columns)
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-4, rtol=0)


def test_flip_matches_torchvision():
    assert torch.equal(augment.at_magnitude(IMAGES, "flip", 1), reference.horizontal_flip(IMAGES))


@pytest.mark.parametrize("name", augment.OPERATIONS)
def test_each_image_has_its_own_draw(name):
    copies = IMAGES[:1].repeat(40, 1, 1, 1)
    copies[-20:] = IMAGES[1]  # fourier needs another image to borrow from
    before, operation = copies.clone(), augment.OPERATIONS[name]
    policy = {name: (operation.limit, 0.5)}
    found = augment.apply(copies, policy, seeded())
    assert torch.equal(copies, before)
    assert torch.equal(found, augment.apply(copies, policy, seeded()))
    assert found.min() >= 0 and found.max() <= 1 + 1e-6
    assert 10 <= (found == copies).flatten(1).all(dim=1).sum() <= 30
    assert len(found[:20].unique(dim=0)) > (3 if operation.unit else 1)


@pytest.mark.parametrize(
    ("policy", "message"), [({"blurr": (1, 1)}, "'blur'"), ({"hue": (0.6, 1)}, "0 to 0.5")]
)
def test_a_wrong_policy_is_refused(policy, message):
    with pytest.raises(UserError, match=message):
        augment.apply(IMAGES, policy)
