"""Seeded PyTorch models for gpu_timing.py: three that are bound by a loop, and two that are not."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from networks import MambaBlock


@dataclass(frozen=True)
class Workload:
    module: nn.Module
    example: Tensor
    precision: str = "f32"
    can_capture: bool = True
    """Its control flow does not depend on its data, so PyTorch can record it as a CUDA graph."""


class Recurrence(nn.Module):  # type: ignore[misc]
    """A counted loop around one small product."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Linear(128, 128)

    def forward(self, steps: Tensor) -> Tensor:
        state = torch.zeros_like(steps[0])
        for index in range(steps.size(0)):
            state = torch.tanh(self.mix(state) + steps[index])
        return state


class FixedPoint(nn.Module):  # type: ignore[misc]
    """A loop that runs until its state settles."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Linear(256, 256)

    def forward(self, x: Tensor) -> Tensor:
        state = torch.zeros_like(x)
        change = torch.ones_like(x)
        while bool(change.abs().max() > 1e-5):
            change = 0.1 * (torch.tanh(self.mix(state) + x) - state)
            state = state + change
        return state


def normalised_conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *normalised_conv(inputs, width, 1),
            nn.ReLU(),
            *normalised_conv(width, width, 3, stride),
            nn.ReLU(),
            *normalised_conv(width, 4 * width, 1),
        )
        is_same = inputs == 4 * width
        self.skip = nn.Identity() if is_same else normalised_conv(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.path(x) + self.skip(x))


def resnet(depths: tuple[int, ...]) -> nn.Sequential:
    layers = [*normalised_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for stage, depth in enumerate(depths):
        for block in range(depth):
            layers.append(Bottleneck(channels, 64 << stage, 2 if stage > 0 and block == 0 else 1))
            channels = 256 << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


class EncoderLayer(nn.Module):  # type: ignore[misc]
    """As in BERT-base."""

    def __init__(self) -> None:
        super().__init__()
        self.heads, self.merge = nn.Linear(768, 3 * 768), nn.Linear(768, 768)
        self.feed = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
        self.first_norm, self.second_norm = nn.LayerNorm(768), nn.LayerNorm(768)

    def forward(self, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        heads = self.heads(x).view(batch, length, 3, 12, 64).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(heads[0], heads[1], heads[2])
        x = self.first_norm(x + self.merge(mixed.transpose(1, 2).reshape(batch, length, 768)))
        return self.second_norm(x + self.feed(x))


def workloads(small: bool) -> dict[str, Callable[[], Workload]]:
    """`small` keeps each architecture but shrinks it, for a device that is really a processor."""
    steps, batch, side = (20, 1, 32) if small else (1000, 8, 224)

    def stack(layer: Callable[[], nn.Module], count: int) -> nn.Sequential:
        return nn.Sequential(*(layer() for _ in range(1 if small else count)))

    def bert() -> Workload:
        module = nn.Sequential(nn.Embedding(30522, 768), *stack(EncoderLayer, 12))
        return Workload(module, torch.randint(30522, (batch, 8 if small else 128)), "f16")

    def resnet50() -> Workload:
        depths = (1, 1) if small else (3, 4, 6, 3)
        return Workload(resnet(depths), torch.randn(batch, 3, side, side), "f16")

    return {
        "recurrence": lambda: Workload(torch.jit.script(Recurrence()), torch.randn(steps, 1, 128)),
        "fixed-point": lambda: Workload(
            torch.jit.script(FixedPoint()), torch.randn(4, 256), can_capture=False
        ),
        "mamba": lambda: Workload(stack(MambaBlock, 4), torch.randn(1, steps, 128)),
        "resnet50": resnet50,
        "bert": bert,
    }
