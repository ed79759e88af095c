"""Branches and loops that are decided at run time, in TorchScript's own graphs."""

import math
import subprocess
from typing import Optional

import pytest
import torch
from harness import EXECUTABLE
from scripted import Script
from torch import Tensor

# ruff: noqa: UP045, RUF005 (TorchScript needs Optional, and cannot unpack into a list)

POSITIVE = torch.arange(1.0, 16).reshape(5, 3) / 8
NEGATIVE = -POSITIVE[:4].flip(0)
EMPTY = POSITIVE[:0]


def branches_nest(x: Tensor):
    if x.sum() > 0:
        y, n, scale = x.sin(), 1, 0.5
    elif x.size(0) > 2:
        y, n, scale = x[:2] @ x.t()[:, :3], x.size(0), float(x.min())
    else:
        y, n, scale = torch.ones(7, 3), -3, -0.0
    return y * scale, n + 1, scale, y.size(0)


def returns_early(x: Tensor):
    if x.numel() == 0:
        return x, False
    if x.max() < 0:
        return x.abs().t(), True
    return x.exp(), bool(x[0, 0] > 1)


def branch_writes_through_views(x: Tensor):
    y = torch.zeros(4, 3)
    row, column = y[1], y.t()[2]
    if x.sum() > 0:
        row += x[0]
        x[:, 1] *= 2
    else:
        column.fill_(7)
    return y, row * 2, column


def write_reaches_what_a_branch_chose(x: Tensor):
    y = x * 2
    first = x if x.sum() > 0 else y
    second = first[:, :2] if x.size(0) > 4 else y[:, 1:]
    second += 100
    before = first.clone()
    y.neg_()
    x.sub_(1)
    return before, first, second, y


def results_share_a_new_tensor(x: Tensor):
    if x.sum() > 0:
        first = x + 1
        second = first
    else:
        first, second = x + 2, x + 3
    first.mul_(5)
    return second


def untaken_branch_may_be_wrong(x: Tensor):
    if x.sum() > 1000:
        x = x @ torch.ones(9, 9)
    return x + 1


def loop_counts_rows(x: Tensor):
    total, a, b, weight = torch.zeros(3), 0, 1, 1.0
    for i in range(x.size(0)):
        total = total.tanh() + x[i] * weight
        a, b, weight = b, a + b, weight / 2
    return total, a, b, weight


def loop_stops_on_data(x: Tensor):
    steps, other, history = 0, x + 1, torch.zeros(0, 3)
    while bool(x.abs().sum() < 500) and steps < 9:
        x, other = other * 2, x
        history = torch.cat([history, x[:1]])
        steps += 1
    return x, other, history, steps


def loop_breaks_and_continues(x: Tensor):
    found, skipped = -1, 0
    for i in range(x.size(0)):
        if x[i, 0] < 0.3:
            skipped += 1
            continue
        if x[i, 0] > 1:
            found = i
            break
    return found, skipped


def loops_nest_and_write(x: Tensor):
    table = torch.zeros(x.size(0), x.size(0))
    for i in range(x.size(0)):
        for j in range(i, -1, -2):
            if x[i, 0] != x[j, 0]:
                table[i, j] = x[i] @ x[j] + table[i - 1, j]
        x[i] += 1
    return table


def first_trip_writes_the_input(x: Tensor):
    first, second = x, x * 3
    for i in range(x.size(0)):
        first += i + 1
        first, second = second, first.cos() if i == 2 else first
    first.mul_(2)
    return first, second


def reads_the_row_it_wrote(x: Tensor):
    out, state = torch.zeros_like(x), torch.ones(3)
    for i in range(x.size(0)):
        out[i] = state * x[i] + 1
        state = out[i]
    return out, state


def state_starts_as_none(x: Tensor):
    state: Optional[Tensor] = None
    for row in x.unbind(0):
        state = row if state is None else state * row + 1
    return torch.zeros(3) if state is None else state


def containers_pass_through(x: Tensor):
    pair, table, sizes = (x, 0), {"sum": torch.zeros(3), "kept": x}, [1, 2]
    for i in range(x.size(0)):
        pair = (pair[0] * 1.5, pair[1] + i)
        table["sum"] = table["sum"] + x[i]
        sizes[1] += 1
    return pair, table["sum"], table["kept"], torch.ones(sizes)


def rows_are_updated_in_place(x: Tensor):
    for i, row in enumerate(x.unbind(0)):
        row.mul_(i)
    return x + 1


def copied_pieces_are_not_views(x: Tensor):
    for row in torch.unbind_copy(x, 0):
        x[-1] += row
    for piece in torch.split_copy(x, 2):
        x[-1:] += piece.sum(0)
    return x + 1, len(torch.unsafe_split(x, 3))


def list_grows(x: Tensor):
    states, marks = [torch.ones(3)], [0]
    for i in range(x.size(0) * 5):
        states.append((states[-1] + x[i // 5]).sin())
        if states[-1][0] > 0.9:
            marks.append(i)
    return torch.stack(states, 1), torch.cat(states[1::2] + [x.sum(0)]), len(marks), marks[-1]


def list_is_edited(x: Tensor):
    rows = list(x.unbind(0))
    rows.extend([torch.zeros(3), torch.ones(3)])
    rows.reverse()
    last = rows.pop()
    rows.insert(1, last * 2)
    rows[x.size(0)] = rows[0] + 5
    del rows[0]
    return torch.stack(rows + rows), last


def pieces_differ_in_size(x: Tensor):
    rows, columns = [], []
    for piece in x.split(2):
        rows.append(piece.softmax(0))
        columns.append(piece.t()[:, : len(rows)])
    return torch.cat(rows), torch.cat(columns, -1), rows[-1]


def data_picks_from_a_list(x: Tensor):
    index = int((x > 1).sum()) % 3
    return [x + 1, torch.ones(2, 2), x.t()][index], [10, 20, 30][index]


def data_gives_sizes(x: Tensor):
    count = int((x.abs() > 1).sum())
    return torch.arange(count), x.flatten()[1:count], torch.ones(count, 2).sum(0)


def lists_come_from_data(x: Tensor):
    numbers: list[float] = x[:, 0].tolist()
    counts: list[int] = (x.abs().sum(0) > 100).long().tolist()
    doubled = [number * 2 for number in numbers]
    doubled.append(0.5)
    return torch.tensor(doubled), torch.ones(5).split([counts[0] + 2, counts[1] + 3])


def long_loop_is_not_unrolled(x: Tensor):
    total = 0
    for i in range(200_000):
        total += i % 7
    return x + total


FUNCTIONS = [
    branches_nest,
    returns_early,
    write_reaches_what_a_branch_chose,
    results_share_a_new_tensor,
    untaken_branch_may_be_wrong,
    branch_writes_through_views,
    loop_counts_rows,
    loop_stops_on_data,
    loop_breaks_and_continues,
    loops_nest_and_write,
    first_trip_writes_the_input,
    reads_the_row_it_wrote,
    state_starts_as_none,
    containers_pass_through,
    rows_are_updated_in_place,
    copied_pieces_are_not_views,
    list_grows,
    list_is_edited,
    pieces_differ_in_size,
    data_picks_from_a_list,
    data_gives_sizes,
    lists_come_from_data,
    long_loop_is_not_unrolled,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_agrees_with_pytorch(function):
    for x in (POSITIVE, NEGATIVE, EMPTY):
        Script(function, x, dynamic=1).check()
    Script(function, POSITIVE).check()


def collatz(n: int):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def least_of(x: Tensor):
    least = 9223372036854775807
    for i in range(x.size(0)):
        least = min(least, int(x[i]))
    return least


def test_ints_stay_exact():
    Script(collatz, 27).check()
    Script(least_of, torch.tensor([2**63 - 2, 2**63 - 5, 2**63 - 3]), dynamic=1).check()


def uses_builtins(n: int, real: float, x: Tensor):
    sizes, table = [4, 2, 4, 7], {"a": 1, "b": 2}
    sizes.remove(2)
    table.update({"c": 3, "a": 5})
    found = table.pop("b"), table.pop("z", 9), table.setdefault("c", 0), table.setdefault("d", 8)
    bits = n & 6, n | 9, n ^ 3, n << 2, n >> 1, len(sizes) << 3, len(sizes) ^ 1
    lists = sum(sizes), sizes.count(4), sizes.index(7), sorted(table.values()), divmod(-n, 4)
    name = "Mean".lower()
    texts = [name.startswith("me"), name.upper().endswith("an")], [name.find("a"), name.find("x")]
    reals = (
        float(round(real)),
        float(round(real + 1)),
        math.isnan(real),
        math.isinf(real * math.inf),
    )
    return found, bits, lists, texts, reals, math.log10(real), x.is_cuda, x.requires_grad


def test_python_builtins():
    Script(uses_builtins, 13, 2.5, POSITIVE).check()


def divides_by_data(x: Tensor):
    return 7 // int((x < 0).sum())


def raises_in_a_loop(x: Tensor):
    for i in range(x.size(0)):
        if x[i, 0] > 1:
            raise ValueError("row is too large")
    return x


def asserts_on_data(x: Tensor):
    assert x.sum() < 0, "sum must be negative"
    return x


def taken_branch_is_wrong(x: Tensor):
    if x.sum() > 0:
        x = x.view(-1, 3, 1)[:, 7]
    return x


def stacks_unequal_sizes(x: Tensor):
    return torch.stack(x.split(2))


def indexes_past_the_end(x: Tensor):
    return x.unbind(0)[4 if x.sum() < 0 else 5].clone()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (raises_in_a_loop, "row is too large"),
        (divides_by_data, "an integer is divided by 0"),
        (asserts_on_data, "sum must be negative"),
        (taken_branch_is_wrong, "index 7 is out of range for dimension 1 of size 3"),
        (stacks_unequal_sizes, "the tensors have sizes 1 and 2 in dimension 0"),
    ],
)
def test_fails_only_where_pytorch_does(function, message):
    Script(function, NEGATIVE, dynamic=1).check()
    assert message in Script(function, POSITIVE, dynamic=1).get_error()


def rank_varies(x: Tensor):
    return x if x.sum() > 0 else x.sum()


def returns_a_growing_list(x: Tensor):
    return x.unbind(0)


def writes_to_a_listed_tensor(x: Tensor):
    state, states = torch.zeros(3), []
    for i in range(x.size(0)):
        state += x[i]
        states.append(state)
    return torch.stack(states)


def changes_a_chosen_list(x: Tensor):
    first, second = [1], [2]
    chosen = first if x.sum() > 0 else second
    chosen.append(3)
    return len(first)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (indexes_past_the_end, "index 5 is out of range for 5 items"),
        (rank_varies, "a value is f32[in0.0, 3] or f32[], depending on what happens at run time"),
        (returns_a_growing_list, "a list whose length is known only at run time"),
        (writes_to_a_listed_tensor, "writes to memory that another tensor shares"),
        (changes_a_chosen_list, "may have given a second name"),
    ],
)
def test_refuses_what_it_cannot_do(function, message):
    assert message in Script(function, POSITIVE, dynamic=1).get_error()


def fills_a_cache(x: Tensor):
    cache = torch.zeros(x.size(0), 3)
    for i in range(x.size(0)):
        if x[i, 0] > 0:
            cache[i] = x[i]
    return cache


def test_carried_tensor_is_updated_in_place():
    done = subprocess.run(
        [f"{EXECUTABLE}-opt", "-", "--rushlight-pipeline=to=kernels"],
        input=Script(fills_a_cache, POSITIVE, dynamic=1).text,
        capture_output=True,
        text=True,
        check=True,
    )
    entry, *bodies = done.stdout.split("func.func private")
    launches = [line for body in bodies for line in body.splitlines() if "core.launch" in line]
    whole = [line for line in launches if line.endswith('-> !core.tensor<["in0.0", 3], f32>')]
    assert "core.loop" in entry and whole and all(" into " in line for line in whole)


def reveals_strides(x: Tensor):
    y = x if x.sum() > 0 else x.t()
    return (y * 2).as_strided([2, 2], [1, 2]).clone()


def reveals_offset(x: Tensor):
    y = x[0] if x.sum() > 0 else x[1]
    return y.as_strided([2], [1], 1).clone()


def writes_what_reshape_may_share(x: Tensor):
    y = x * 2 if x.sum() > 0 else (x * 3).t()
    y.reshape(-1).add_(1)
    return y


@pytest.mark.parametrize(
    "function", [reveals_strides, reveals_offset, writes_what_reshape_may_share]
)
def test_a_layout_that_depends_on_the_path_is_never_guessed(function):
    paths = [Script(function, POSITIVE[:3] * sign) for sign in (1, -1)]
    kept, refused = sorted(paths, key=lambda path: path.run()[0].returncode)
    kept.check()
    assert "on a run-time branch or loop" in refused.get_error()
