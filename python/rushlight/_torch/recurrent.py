"""Recurrent layers for `torch.compile`, as scans. PyTorch would unroll them for one length."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._higher_order_ops.scan import scan_op

# Gives the next states from the projections of the input and of the first state.
Cell = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]
_MAX_UNROLLED_STEPS = 32


def _step_lstm(x: Tensor, hidden: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    admit, keep, candidate, show = (x + hidden).chunk(4, 1)
    memory = keep.sigmoid() * states[1] + admit.sigmoid() * candidate.tanh()
    return [show.sigmoid() * memory.tanh(), memory]


def _step_gru(x: Tensor, hidden: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    xs, hs = x.chunk(3, 1), hidden.chunk(3, 1)
    candidate = (xs[2] + (xs[0] + hs[0]).sigmoid() * hs[2]).tanh()
    return [(states[0] - candidate) * (xs[1] + hs[1]).sigmoid() + candidate]


CELLS: dict[str, Cell] = {
    "lstm": _step_lstm,
    "gru": _step_gru,
    "rnn_tanh": lambda x, hidden, _: [(x + hidden).tanh()],
    "rnn_relu": lambda x, hidden, _: [(x + hidden).relu()],
}


def scan(
    step: Callable[..., list[Tensor]],
    states: Sequence[Tensor],
    sequences: Sequence[Tensor],
    others: Sequence[Any],
) -> list[Tensor]:
    """Gives the last states, and then a stack of each further result of `step`."""
    states = [state.clone(memory_format=torch.contiguous_format) for state in states]
    operands = [*states, *sequences, *others]
    if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in operands):
        # PyTorch 2.10 passes no gradient from step to step through a state that starts with none.
        for state in states:
            if state.is_floating_point() or state.is_complex():
                state.requires_grad_()
    return list(scan_op(step, states, sequences, others))


def _run_layer(
    cell: Cell, sequence: Tensor, states: list[Tensor], weights: Sequence[Tensor], has_biases: bool
) -> tuple[Tensor, list[Tensor]]:
    """The `weights` are the input's and the state's, then any biases, then any projection."""
    count = len(states)

    def step(*operands: Tensor) -> list[Tensor]:
        before, (x, weight, *rest) = operands[:count], operands[count:]
        after = cell(x, F.linear(before[0], weight, rest.pop(0) if has_biases else None), before)
        if rest:
            after[0] = F.linear(after[0], rest[0])
        return [*after, after[0].clone()]

    projected = F.linear(sequence, weights[0], weights[2] if has_biases else None)
    others = weights[1], *weights[3 if has_biases else 2 :]
    if isinstance(length := sequence.shape[0], int) and length <= _MAX_UNROLLED_STEPS:
        outputs = []
        for x in projected.unbind():
            *states, output = step(*states, x, *others)
            outputs.append(output)
        return torch.stack(outputs), states
    *states, output = scan(step, states, [projected], others)
    return output, states


def run_layers(
    cell: Cell,
    input: Tensor,
    hx: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """After the cell, the parameters and their names are those of `torch.lstm`."""
    x, initial = (
        input.transpose(0, 1) if batch_first else input,
        [hx] if isinstance(hx, Tensor) else hx,
    )
    directions, finals = 1 + bidirectional, []
    width = len(params) // (num_layers * directions)
    for layer in range(num_layers):
        x, outputs = F.dropout(x, dropout, train) if layer and dropout else x, []
        for index in range(layer * directions, (layer + 1) * directions):
            axes = [0] * (index % directions)
            own, states = params[index * width : (index + 1) * width], [s[index] for s in initial]
            output, states = _run_layer(cell, x.flip(axes) if axes else x, states, own, has_biases)
            outputs.append(output.flip(axes) if axes else output)
            finals.append(states)
        x = torch.cat(outputs, 2)
    stacks = [torch.stack(states) for states in zip(*finals, strict=True)]
    return x.transpose(0, 1) if batch_first else x, *stacks


def make_examples(kernel: Callable[..., Any], input: Tensor, *operands: Any) -> tuple[Tensor, ...]:
    """The results of a layer's `kernel` on fake tensors, for which one step is enough."""
    *others, batch_first = operands
    x = input.transpose(0, 1) if batch_first else input
    first, *states = kernel(x.narrow(0, 0, 1), *others, False)
    output = first.expand(x.shape[0], -1, -1).clone(memory_format=torch.contiguous_format)
    return output.transpose(0, 1) if batch_first else output, *states
