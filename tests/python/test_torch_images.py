"""Convolution, pooling, upsampling, padding and the norms of images, forward and backward."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch_support import assert_matches, compiled

import andon
import andon.torch

IMAGE = (2, 4, 7, 6)
# Each is a function and the shapes of its arguments.
CASES = {
    "convolutions": [
        (lambda x, w, b: F.conv2d(x, w, b, 2, 1), IMAGE, (5, 4, 3, 3), (5,)),
        (lambda x, w: F.conv2d(x, w, None, 1, 1, 1, 4), IMAGE, (8, 1, 3, 3)),
        (lambda x, w: F.conv1d(x, w, None, 3, 2, 2, 2), (2, 4, 12), (6, 2, 3)),
        (lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1), IMAGE, (4, 3, 3, 2), (3,)),
    ],
    "more convolutions": [
        (lambda x, w: F.conv3d(x, w, None, (1, 2, 3), 1), (1, 2, 4, 5, 6), (3, 2, 2, 3, 1)),
        (lambda x, w: F.conv2d(x, w, padding="same", dilation=2), IMAGE, (3, 4, 2, 3)),
        (lambda x, w: F.conv_transpose1d(x, w, None, 1, 1, 1, 2, 2), (2, 4, 5), (4, 3, 3)),
        (lambda x, w: F.conv2d(x[0], w, None, 2), IMAGE, (3, 4, 1, 1)),
    ],
    "pools": [
        (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE),
        (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), IMAGE),
        (lambda x: F.adaptive_avg_pool2d(x, (3, 4)), IMAGE),
        (lambda x: F.adaptive_max_pool2d(x, (3, 4)), IMAGE),
    ],
    "more pools": [
        (lambda x: F.max_pool1d(x, 2, 1, 1, 2), (2, 3, 9)),
        (lambda x: F.max_pool3d(x.relu(), 2), IMAGE),
        (lambda x: F.avg_pool3d(x, 2, 1, 1, divisor_override=3), IMAGE),
        (lambda x: F.adaptive_avg_pool3d(x, (2, 9, 3)), IMAGE),
        (lambda x: F.lp_pool2d(x, 2, 2), IMAGE),
    ],
    "upsampling": [
        (lambda x: F.interpolate(x, scale_factor=2), IMAGE),
        (lambda x: F.interpolate(x, (9, 4), mode="bilinear"), IMAGE),
        (lambda x: F.interpolate(x, (9, 11), mode="bicubic", align_corners=True), IMAGE),
    ],
    "more upsampling": [
        (lambda x: F.interpolate(x, scale_factor=1.7), IMAGE),
        (lambda x: F.interpolate(x, (5, 9), mode="nearest-exact"), IMAGE),
        (lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear"), IMAGE),
        (lambda x: F.interpolate(x, 11, mode="linear"), (2, 3, 5)),
        (lambda x: F.interpolate(x[None], scale_factor=2, mode="trilinear"), IMAGE),
        (lambda x: F.interpolate(x[None], scale_factor=2), IMAGE),
    ],
    "padding": [
        (lambda x, mode=mode: F.pad(x, (2, 1, 0, 3), mode) * 2, IMAGE)
        for mode in ("constant", "reflect", "replicate", "circular")
    ],
    "more padding": [
        (lambda x, mode=mode, rank=rank: F.pad(x, (2, 1) * rank, mode) * 2, IMAGE[: rank + 1])
        for mode in ("reflect", "replicate")
        for rank in (1, 3)
    ],
    "norms": [
        (lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True), IMAGE, (4,), (4,)),
        (lambda x, w: F.batch_norm(x, torch.zeros(4), torch.full((4,), 2.0), w), IMAGE, (4,)),
        (lambda x, w, b: F.group_norm(x, 2, w, b), IMAGE, (4,), (4,)),
        (lambda x: F.instance_norm(x), IMAGE),
    ],
}


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "device", "dynamic"),
    [
        *(full(name, "cpu", False) if "more" in name else (name, "cpu", False) for name in CASES),
        *(full(name, "vulkan", False) for name in CASES),
        *(full(name, "cpu", True) for name in ("convolutions", "pools", "upsampling")),
    ],
)
def test_results_and_gradients_match_with_no_fallback(name, device, dynamic):
    functions = [function for function, *_ in CASES[name]]
    arguments = [[torch.randn(s, requires_grad=True) for s in shapes] for _, *shapes in CASES[name]]
    leaves = [x for each in arguments for x in each]
    for x, *_ in arguments if dynamic else ():
        torch._dynamo.maybe_mark_dynamic(x, [0, 2])

    def apply(arguments):
        return [function(*each) for function, each in zip(functions, arguments, strict=True)]

    expected, results = apply(arguments), compiled(apply, device=device)(arguments)
    assert_matches(results, expected)
    seeds = [torch.randn_like(y) for y in expected]
    assert_matches(*(torch.autograd.grad(ys, leaves, seeds) for ys in (results, expected)))


def test_a_small_convolutional_net_trains_with_eagers_losses(device):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, stride=2, padding=1, bias=False),
        nn.GroupNorm(2, 8),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 4),
    )
    images, labels = torch.randn(8, 3, 12, 12), torch.arange(8) % 4

    def losses(model, run):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.2)
        for _ in range(8):
            optimiser.zero_grad()
            loss = F.cross_entropy(run(images), labels)
            loss.backward()
            optimiser.step()
            yield loss.detach()

    twin = copy.deepcopy(model)
    expected = list(losses(twin, twin))
    assert_matches(list(losses(model, compiled(model, device=device))), expected)
    assert expected[-1] < expected[0]
    assert_matches(model.state_dict(), twin.state_dict())


@torch.no_grad()
def test_a_small_resnet_matches_and_names_a_bad_pixel(device):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32, 64], depths=[1, 1])
    model = transformers.ResNetForImageClassification(config).eval()
    run = compiled(model, device=device, freeze=True)
    pixel_values = torch.randn(2, 3, 32, 32)
    with andon.torch.explaining() as explanation:
        assert_matches(run(pixel_values).logits, model(pixel_values).logits)
    products = sum(isinstance(layer, nn.Conv2d | nn.Linear) for layer in model.modules())
    assert explanation.skeletons.count("matmul") == products
    pixel_values[1, 2, 17, 5] = torch.nan
    with pytest.raises(andon.GuardError, match=r"at \[1, 2, 17, 5\]"):
        run(pixel_values)
