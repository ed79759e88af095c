"""Times a call of a one-op program from Python. Inductor needs a C++ compiler."""

import timeit

import torch

import rushlight

CALLS, ROUNDS = 2000, 25


def add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x + y


def add_again(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Dynamo searches all that it has compiled for a function, so each backend gets its own."""
    return x + y


def main() -> None:
    inputs = torch.ones(16), torch.ones(16)
    contenders = {
        "eager": add,
        "rushlight.compile": rushlight.compile(add, inputs),
        "torch.compile, rushlight": torch.compile(add, backend="rushlight"),
        "torch.compile, inductor": torch.compile(add_again),
    }
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(ROUNDS):
        for name, function in contenders.items():
            names = {"function": function, "inputs": inputs}
            best[name] = min(
                best[name], timeit.timeit("function(*inputs)", number=CALLS, globals=names)
            )
    for name, seconds in best.items():
        print(f"{name:26}{seconds / CALLS * 1e6:6.1f} µs")


if __name__ == "__main__":
    main()
