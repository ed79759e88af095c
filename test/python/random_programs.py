"""Seeded random programs, compared in PyTorch, the optimised build and -O0.

    python test/python/random_programs.py FIRST_SEED COUNT

A program is a list of Python statements. A failure shrinks to the statements that it needs, and is
saved as `random-SEED.mlir`. Inputs are small whole numbers, so most results are exact in any order
of summation; steps that would magnify a rounding error only take operands that are still exact.
"""

import math
import random
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from harness import Program, argument

SIZES = [1, 1, 2, 2, 3, 4, 5, 7, 8, 12, 16, 17, 33, 64, 70, 130, 300]
DTYPES = ["float32"] * 8 + ["float16", "bfloat16", "float64", "int64", "int32", "uint8", "bool"]
MOST_ELEMENTS = 120_000


def make_tensor(sizes, dtype, seed):
    values = torch.randint(-3, 4, sizes, generator=torch.Generator().manual_seed(seed))
    return (values.abs() if dtype == torch.uint8 else values).to(dtype)


def make_scope(add_input, add_weight):
    return {"torch": torch, "F": F, "given": add_input, "weight": add_weight}


class Generator:
    """Tries each statement in PyTorch as it goes, and keeps those that work."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sizes = self.random.choice(["static", "static", "symbolic", "unknown"])
        self.lines, self.names, self.inexact, self.read_only = [], [], set(), set()
        self.scope = make_scope(make_tensor, self.make_weight)
        kinds = [self.view] * 6 + [self.elementwise] * 5 + [self.write, self.reduce] * 3
        kinds += [self.matmul] * 3 + [self.index, self.join, self.mask, self.attend, self.smooth]
        self.assign(self.fresh(self.pick_sizes(), self.random.choice(DTYPES)))
        length = self.random.randint(4, 22)
        for _ in range(10 * length):
            if len(self.lines) >= length:
                break
            try:
                self.random.choice(kinds)(*self.pick())
            except (RuntimeError, IndexError, ValueError, TypeError):
                continue
        others = self.random.sample(self.names, min(len(self.names), self.random.randint(0, 3)))
        used = "\n".join(line.partition(" = ")[2] or line for line in self.lines)
        self.results = sorted({*others, *(name for name in self.names if name not in used)})

    def make_weight(self, *arguments):
        tensor = make_tensor(*arguments)
        self.read_only.add(tensor.untyped_storage()._cdata)
        self.scope.setdefault("weights", []).append(tensor)
        return tensor

    def get_storage(self, name):
        return self.scope[name].untyped_storage()._cdata

    def is_exact(self, expression):
        return all(self.get_storage(n) not in self.inexact for n in self.names if n in expression)

    def pick(self):
        name = self.random.choice(self.names[-2:] if self.random.random() < 0.7 else self.names)
        return name, self.scope[name]

    def pick_sizes(self):
        while True:
            sizes = self.random.choices(SIZES, k=self.random.randint(1, 4))
            if math.prod(sizes) <= MOST_ELEMENTS:
                return sizes

    def pick_axis(self, x):
        return self.random.randrange(x.dim())

    def fresh(self, sizes, dtype):
        if math.prod(sizes) > MOST_ELEMENTS:
            raise ValueError("too large")
        kind = self.random.choice(["given", "given", "weight"])
        dtype = str(dtype).removeprefix("torch.")
        return f"{kind}({list(sizes)}, torch.{dtype}, {self.random.randrange(1000)})"

    def partner(self, x, dtype=None):
        """An operand that broadcasts to `x`."""

        def fits(other):
            pairs = zip(reversed(other.shape), reversed(x.shape), strict=False)
            return other.dim() <= x.dim() and all(a in (1, b) for a, b in pairs)

        known = [name for name in self.names if fits(self.scope[name])]
        if known and self.random.random() < 0.6:
            return self.random.choice(known)
        sizes = [size if self.random.random() < 0.75 else 1 for size in x.shape]
        sizes = sizes[self.random.choice([0, 0, self.random.randint(0, x.dim())]) :]
        return self.fresh(sizes, dtype or self.random.choice([x.dtype, x.dtype, *DTYPES[-7:]]))

    def check_range(self, value, is_exact):
        limit = 250 if is_exact else 50
        is_narrow = value.dtype in (torch.float16, torch.bfloat16)
        if value.numel() > MOST_ELEMENTS or (is_narrow and not is_exact):
            raise ValueError("too large, or too coarse")
        if value.numel() and not value.double().abs().max() <= limit:
            raise ValueError("no longer exact")

    def assign(self, expression, rounds=False):
        value, is_exact = eval(expression, self.scope), self.is_exact(expression) and not rounds
        if not is_exact and not value.is_floating_point():
            raise ValueError("a rounding error could flip it")
        self.check_range(value, is_exact)
        name = f"t{len(self.names):02}"
        self.scope[name] = value
        self.names.append(name)
        self.lines.append(f"{name} = {expression}")
        if not is_exact:
            self.inexact.add(self.get_storage(name))

    def pick_slices(self, x):
        def one(size):
            start = self.random.randrange(size)
            end, step = self.random.randint(start + 1, size), self.random.choice([1, 1, 2, 3])
            return self.random.choice([":", ":", ":", f"{start}:{end}:{step}", f"{start - size}"])

        return ", ".join(map(one, x.shape)) or "..."

    def pick_indices(self, size):
        return (
            f"torch.tensor({self.random.sample(range(size), self.random.randint(1, min(size, 9)))})"
        )

    def view(self, name, x):
        axis, order = self.pick_axis(x), self.random.sample(range(x.dim()), x.dim())
        factor = self.random.choice([n for n in range(1, 17) if x.shape[axis] % n == 0])
        # Whether a reshape aliases is only certain for static sizes.
        merged = f"flatten({axis}, {min(axis + 1, x.dim() - 1)})"
        merged += ".clone()" * (self.sizes != "static")
        repeats = [*[-1] * axis, self.random.choice([2, 3, 20]), *[-1] * (x.dim() - axis)]
        forms = [f"[{self.pick_slices(x)}]"] * 3 + [f".permute({order})"] * 2 + [f".{merged}"] * 2
        forms += [f".unflatten({axis}, ({factor}, -1))", f".unsqueeze({axis}).expand({repeats})"]
        forms += [f".unfold({axis}, 2, {self.random.randint(1, 3)}).clone()", ".clone()"]
        self.assign(name + self.random.choice(forms))

    def elementwise(self, name, x):
        other, dtype = self.partner(x), self.random.choice(DTYPES)
        forms = [f"{name} {sign} {other}" for sign in "+-*+-*>"]
        forms += [f"torch.maximum({name}, {other})", f"{name}.relu()", f"{name} * 2", f"1 - {name}"]
        if self.is_exact(name):
            forms += [
                f"torch.where({name} > 0, {other}, {name})",
                f"{name}.abs().to(torch.{dtype})",
            ]
        self.assign(self.random.choice(forms))

    def smooth(self, name, x):
        forms = [f"{name}.tanh()", f"{name}.softmax({self.pick_axis(x)})", f"F.gelu({name})"]
        self.assign(self.random.choice([*forms, f"{name}.mean({self.pick_axis(x)})"]), rounds=True)

    def reduce(self, name, x):
        axes = sorted({self.pick_axis(x) for _ in range(self.random.randint(1, 2))})
        kind = self.random.choice(["sum", "sum", "amax"])
        forms = [f"{name}.{kind}({axes})", f"{name} - {name}.{kind}({axes}, True)"]
        forms += [f"{name}.{kind}({axes}, True)", f"{name}.float().cumsum({axes[0]})"]
        self.assign(self.random.choice(forms))

    def matmul(self, name, x):
        size, batch = self.random.choice(SIZES), self.random.choice([[], list(x.shape[:-2])])
        forms = [f"{name} @ {self.fresh([*batch, x.shape[-1], size], x.dtype)}"]
        forms += [f"{name} @ {self.fresh([*batch, size, x.shape[-1]], x.dtype)}.mT"]
        forms += [f"{self.fresh([*batch, size, x.shape[-2]], x.dtype)} @ {name}"]
        self.assign(self.random.choice([*forms, f"{name} @ {name}.mT"]))

    def attend(self, name, x):
        keys, width = self.random.choice(SIZES), self.random.choice(SIZES)
        batch = [size if self.random.random() < 0.7 else 1 for size in x.shape[:-2]]
        self.assign(f"{name} @ {self.fresh([*batch, keys, x.shape[-1]], x.dtype)}.mT")
        for _ in range(self.random.randint(0, 2)):
            self.random.choice([self.elementwise, self.mask])(*self.pick())
        values = self.fresh([*batch, keys, width], x.dtype)
        self.assign(f"({self.names[-1]} / 8).softmax(-1) @ {values}", rounds=True)

    def mask(self, name, x):
        rows, columns = x.shape[-2:]
        shift = self.random.randint(-2, 9)
        keep = f"torch.arange({rows})[:, None] + {shift} < torch.arange({columns})"
        self.assign(self.random.choice([f"{name}.masked_fill({keep}, 3)", f"{name}.tril(1)"]))

    def index(self, name, x):
        axis = self.pick_axis(x)
        self.assign(f"{name}[{':, ' * axis}{self.pick_indices(x.shape[axis])}]")

    def join(self, name, x):
        axis, sizes = self.pick_axis(x), list(x.shape)
        sizes[axis] = self.random.choice(SIZES[:8])
        self.assign(f"torch.cat([{name}, {self.fresh(sizes, x.dtype)}, {name}], {axis})")

    def write(self, name, x):
        axis = self.pick_axis(x)
        place = f"{':, ' * axis}{self.pick_indices(x.shape[axis])}"
        target = f"{name}[{self.random.choice([place, self.pick_slices(x), '...'])}]"
        source = self.partner(eval(target, self.scope), x.dtype)
        is_repeated = any(stride == 0 for stride in x.stride())
        if is_repeated or self.get_storage(name) in self.read_only or not self.is_exact(source):
            raise ValueError("cannot be written")
        # PyTorch leaves the result open if the source overlaps the target.
        statement = f"{target} {self.random.choice(['=', '=', '+='])} {source}.abs().to({x.dtype})"
        trial = {**self.scope, name: x.clone()}
        exec(statement, trial)
        self.check_range(trial[name], self.is_exact(name))
        exec(statement, self.scope)
        self.lines.append(statement)


def record(lines, results, sizes):
    def add_weight(*arguments):
        with Program.current.paused():
            return make_tensor(*arguments)

    def function():
        scope = make_scope(lambda *arguments: argument(make_tensor, *arguments), add_weight)
        exec("\n".join(lines), scope)
        return [scope[name] for name in results]

    return Program(function, sizes=sizes)


def find_fault(program):
    for optimize in (True, False):
        try:
            faults = program.list_faults(program.run_here(optimize), rtol=1e-4, atol=2e-3)
        except RuntimeError as error:
            faults = [str(error)]
        if faults:
            return "\n".join([f"with optimize={optimize}:", *faults])
    return None


def shrink(lines, results, sizes):
    """Drops each result and statement that the failure does not need."""

    def still_fails(lines, results):
        try:
            return find_fault(record(lines, results, sizes))
        except NameError:
            return False

    for name in list(results):
        if still_fails(lines, fewer := [other for other in results if other != name]):
            results = fewer
    for number in reversed(range(len(lines))):
        if still_fails(fewer := lines[:number] + lines[number + 1 :], results):
            lines = fewer
    return lines, results


def try_seed(seed, folder):
    """What is wrong with the program of this seed, or None."""
    made = Generator(seed)
    if not find_fault(record(made.lines, made.results, made.sizes)):
        return None
    lines, results = shrink(made.lines, made.results, made.sizes)
    program, path = record(lines, results, made.sizes), folder / f"random-{seed}.mlir"
    source = [*lines, f"return {', '.join(results)}"]
    path.write_text(program.text + "".join(f"// {line}\n" for line in source))
    return "\n  ".join([f"{path}, with {made.sizes} sizes:", *source, str(find_fault(program))])


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    failed = 0
    for seed in range(first, first + count):
        if fault := try_seed(seed, Path()):
            print(fault, flush=True)
            failed += 1
    print(f"{count - failed} passed, {failed} failed")
    sys.exit(failed > 0)
