"""The networks and the convolutions that vision.py times. All have seeded random weights."""

import dataclasses
import random
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import nn

SIDE = 224


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x).logits


class UNet(nn.Module):
    """Three halvings. It doubles by a transposed convolution, and last by interpolation."""

    def __init__(self) -> None:
        super().__init__()
        widths = [16, 32, 64, 128]
        self.down = nn.ModuleList(map(self._block, [3, *widths], widths))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in (64, 32))
        self.up = nn.ModuleList(map(self._block, [128, 64, 48], [64, 32, 16]))
        self.classes = nn.Conv2d(16, 2, 1)

    @staticmethod
    def _block(given: int, made: int) -> nn.Module:
        def layer(channels: int) -> list[nn.Module]:
            return [nn.Conv2d(channels, made, 3, padding=1), nn.BatchNorm2d(made), nn.ReLU()]

        return nn.Sequential(*layer(given), *layer(made))

    def forward(self, x: torch.Tensor) -> Any:
        skipped: list[torch.Tensor] = []
        for block in self.down:
            x = block(F.max_pool2d(x, 2) if skipped else x)
            skipped.append(x)
        for level, block in enumerate(self.up):
            if level < len(self.widen):
                x = self.widen[level](x)
            else:
                x = F.interpolate(x, scale_factor=2, mode="bilinear")
            x = block(torch.cat([skipped[-2 - level], x], 1))
        return self.classes(x)


def _resnet() -> nn.Module:
    config = transformers.ResNetConfig(num_labels=1000)
    return Logits(transformers.ResNetForImageClassification(config))


def _mobilenet() -> nn.Module:
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return Logits(transformers.MobileNetV2ForImageClassification(config))


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "ResNet-50": _resnet,
    "MobileNetV2": _mobilenet,
    "U-Net": UNet,
}


@torch.no_grad()
def network(name: str) -> nn.Module:
    """Its batch norms have seen one batch, so its activations have a trained network's range."""
    torch.manual_seed(0)
    model = NETWORKS[name]().train()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.uniform_(0.2, 0.6)
            layer.bias.uniform_(-0.1, 0.3)
    model(torch.randn(2, 3, SIDE, SIDE))
    return model.eval()


@dataclasses.dataclass(frozen=True)
class Convolution:
    batch: int
    channels: int
    side: int
    filters: int
    taps: int
    stride: int
    groups: int

    def __str__(self) -> str:
        image = f"{self.batch}x{self.channels}x{self.side}x{self.side}"
        grouped = f", {self.groups} groups" * (self.groups > 1)
        return f"{image} to {self.filters}, {self.taps}x{self.taps}, stride {self.stride}{grouped}"

    @property
    def attributes(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.taps // 2, "groups": self.groups}

    def operands(self) -> tuple[torch.Tensor, torch.Tensor]:
        depth = self.channels // self.groups
        w = torch.randn(self.filters, depth, self.taps, self.taps) / (self.taps * depth**0.5)
        return torch.randn(self.batch, self.channels, self.side, self.side), w


def random_convolutions(seed: int, batch: int, count: int = 10) -> list[Convolution]:
    """As in a real network, an image has the more channels the smaller it is."""
    rng, drawn = random.Random(seed), []
    for _ in range(count):
        side = rng.randint(10, 100)
        channels, filters = (8 * max(2, round(rng.uniform(200, 900) / side)) for _ in range(2))
        taps, stride = rng.choice([1, 3, 3, 3, 5]), rng.choice([1, 1, 2])
        kind = rng.choice(["dense"] * 5 + ["grouped", "depthwise", "colour"])
        groups = {"grouped": 2, "depthwise": channels}.get(kind, 1)
        if kind == "depthwise":
            filters, taps = channels, max(taps, 3)
        if kind == "colour":
            channels, side, taps = 3, 2 * side, max(taps, 3)
        drawn.append(Convolution(batch, channels, side, filters, taps, stride, groups))
    return drawn
