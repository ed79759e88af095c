"""Small programs, each with static sizes or with symbolic ones."""

import torch

from . import Inputs, Tupled, Work, count_bytes, published


def _wrap(
    model: torch.nn.Module, inputs: Inputs, symbols: list[tuple[int, ...]], is_symbolic: bool
) -> Work:
    bytes_read = count_bytes(*model.parameters(), *inputs)
    return Work(model, inputs, bytes_read=bytes_read, symbols=tuple(symbols * is_symbolic))


def mlp(is_tiny: bool, size: int, is_symbolic: bool) -> Work:
    width, inner = (16, 48) if is_tiny else (1536, 6144)
    layers = torch.nn.Linear(width, inner), torch.nn.GELU(), torch.nn.Linear(inner, width)
    model = Tupled(torch.nn.Sequential(*layers))
    return _wrap(model, (torch.randn(size, width),), [(0,)], is_symbolic)


class Attention(torch.nn.Module):
    def forward(self, *operands: torch.Tensor) -> tuple[torch.Tensor]:
        query, keys, values = operands
        attend = torch.nn.functional.scaled_dot_product_attention
        return (attend(query, keys, values, enable_gqa=True),)


def decode_attention(is_tiny: bool, size: int, is_symbolic: bool) -> Work:
    width = 8 if is_tiny else 128
    keys, values = (torch.randn(1, 8, size, width) for _ in range(2))
    inputs = torch.randn(1, 32, 1, width), keys, values
    return _wrap(Attention(), inputs, [(), (2,), (2,)], is_symbolic)


def encoder(is_tiny: bool, size: int, is_symbolic: bool) -> Work:
    model = published.bert(is_tiny, layers=2).model
    return _wrap(model, (torch.randint(1, 99, (1, size)),), [(1,)], is_symbolic)


def convolutions(is_tiny: bool, size: int, is_symbolic: bool) -> Work:
    """A strided convolution, a separable one and a plain one."""
    width, conv, relu = 8 if is_tiny else 128, torch.nn.Conv2d, torch.nn.ReLU()
    strided = conv(width // 2, width, 3, stride=2, padding=1), relu
    separable = conv(width, width, 3, padding=1, groups=width), conv(width, width, 1), relu
    model = Tupled(torch.nn.Sequential(*strided, *separable, conv(width, width, 3, padding=1)))
    return _wrap(model, (torch.randn(1, width // 2, size, size),), [(2, 3)], is_symbolic)
