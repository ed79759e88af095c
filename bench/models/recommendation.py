"""A DLRM, with the layers of its configuration for Criteo's terabyte of clicks."""

import itertools

import torch

from . import Work

_DENSE_FEATURES, _TABLES, _WIDTH, _BAG_SIZE = 13, 26, 64, 8


def _make_mlp(*widths: int) -> torch.nn.Sequential:
    layers = torch.nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        linear = torch.nn.Linear(inputs, outputs)
        torch.nn.init.kaiming_normal_(linear.weight)
        layers.extend([linear, torch.nn.ReLU()])
    return layers


class Table(torch.nn.EmbeddingBag):
    gathers = False

    def suit_onnx(self) -> None:
        """The exporter makes a slow loop of the bags."""
        self.gathers = True

    def forward(self, bags: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        if self.gathers:
            return torch.nn.functional.embedding(bags, self.weight).sum(1)
        return super().forward(bags)


class Dlrm(torch.nn.Module):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self.tables = torch.nn.ModuleList(Table(rows, _WIDTH, mode="sum") for _ in range(_TABLES))
        for weight in self.tables.parameters():
            weight.mul_(0.1)
        self.pairs = torch.nn.Buffer(torch.tril_indices(_TABLES + 1, _TABLES + 1, -1))
        self.bottom = _make_mlp(_DENSE_FEATURES, 512, 256, _WIDTH)
        self.top = _make_mlp(_WIDTH + self.pairs.shape[1], 512, 512, 256)
        self.click = torch.nn.Linear(256, 1)

    def forward(self, dense: torch.Tensor, bags: torch.Tensor) -> tuple[torch.Tensor]:
        dense = self.bottom(dense)
        sparse = [table(bags[number]) for number, table in enumerate(self.tables)]
        features = torch.stack([dense, *sparse], 1)
        products = (features @ features.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return (self.click(self.top(torch.cat([dense, products], 1))).sigmoid(),)


def dlrm(is_tiny: bool) -> Work:
    rows, batch = (20, 3) if is_tiny else (20_000, 256)
    bags = torch.randint(rows, (_TABLES, batch, _BAG_SIZE))
    return Work(Dlrm(rows), (torch.rand(batch, _DENSE_FEATURES), bags))
