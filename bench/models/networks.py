"""Architectures that no library ships, for export_torch.py. Their weights are seeded."""

import itertools

import torch
from torch import Tensor, nn


@torch.jit.script  # type: ignore[untyped-decorator]
def selective_scan(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Mamba's recurrence. Scripted, it exports as a Loop that appends to a sequence."""
    state = torch.zeros(x.size(0), a.size(0), a.size(1), device=x.device)
    outputs: list[Tensor] = []
    for t in range(x.size(1)):
        step = delta[:, t].unsqueeze(-1)
        state = torch.exp(step * a) * state + step * x[:, t].unsqueeze(-1) * b[:, t].unsqueeze(1)
        outputs.append((state * c[:, t].unsqueeze(1)).sum(-1))
    return torch.stack(outputs, 1)


class MambaBlock(nn.Module):  # type: ignore[misc]
    """A residual selective state-space layer, 128 wide with 16 states."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.widen, self.narrow = (
            nn.LayerNorm(128),
            nn.Linear(128, 512),
            nn.Linear(256, 128),
        )
        self.conv = nn.Conv1d(256, 256, 4, groups=256)
        self.select, self.step = nn.Linear(256, 8 + 16 + 16), nn.Linear(8, 256)
        self.a = nn.Parameter(-torch.arange(1.0, 17.0).repeat(256, 1))

    def forward(self, residual: Tensor) -> Tensor:
        x, gate = self.widen(self.norm(residual)).chunk(2, -1)
        causal = nn.functional.pad(x.transpose(1, 2), (3, 0))
        x = nn.functional.silu(self.conv(causal)).transpose(1, 2)
        low_rank, b, c = self.select(x).split([8, 16, 16], -1)
        y = selective_scan(x, nn.functional.softplus(self.step(low_rank)), self.a, b, c)
        return residual + self.narrow((y + x) * nn.functional.silu(gate))


class WordModel(nn.Module):  # type: ignore[misc]
    """Two recurrent layers of 650 over 10,000 words: the classic medium Penn Treebank model."""

    def __init__(self, layer: type[nn.RNNBase]) -> None:
        super().__init__()
        self.embed, self.recur = nn.Embedding(10000, 650), layer(650, 650, 2)
        self.predict = nn.Linear(650, 10000)

    def forward(self, words: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        """An LSTM has two states and a GRU one."""
        is_lstm = len(states) == 2
        y, last = self.recur(self.embed(words), states if is_lstm else states[0])
        return self.predict(y), *(last if is_lstm else [last])


def double_conv(inputs: int, outputs: int) -> nn.Sequential:
    layers = []
    for channels in inputs, outputs:
        conv = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):  # type: ignore[misc]
    """Four levels from 32 channels to 512, rising again by transposed convolutions."""

    def __init__(self) -> None:
        super().__init__()
        levels = list(itertools.pairwise((32, 64, 128, 256, 512)))
        self.first, self.last = double_conv(3, 32), nn.Conv2d(32, 2, 1)
        self.downs = nn.ModuleList(double_conv(fine, coarse) for fine, coarse in levels)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in levels)
        self.merges = nn.ModuleList(double_conv(coarse, fine) for fine, coarse in levels)

    def forward(self, images: Tensor) -> Tensor:
        x, skips = self.first(images), []
        for down in self.downs:
            skips.append(x)
            x = down(nn.functional.max_pool2d(x, 2))
        for up, merge in zip(self.ups[::-1], self.merges[::-1], strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.last(x)


def perceptron(*widths: int) -> nn.Sequential:
    layers = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class Recommender(nn.Module):  # type: ignore[misc]
    """In the style of DLRM: 13 numbers and 26 bags of categories, and the dot of every pair."""

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(10000, 64) for _ in range(26))
        self.rows, self.columns = torch.tril_indices(27, 27, -1)
        self.bottom = perceptron(13, 512, 256, 64)
        self.top, self.click = perceptron(64 + len(self.rows), 512, 512, 256), nn.Linear(256, 1)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        dense = self.bottom(numbers)
        bags = [table(categories[:, index]).mean(1) for index, table in enumerate(self.tables)]
        features = torch.stack([dense, *bags], 1)
        pairs = (features @ features.transpose(1, 2))[:, self.rows, self.columns]
        return torch.sigmoid(self.click(self.top(torch.cat([dense, pairs], 1))))
