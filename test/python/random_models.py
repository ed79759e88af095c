"""Writes a seeded random module, and the arguments of several calls to it.

The calls differ in their sizes, their int, and their data, which may be huge, tiny or infinite.
"""

import contextlib
import random

import opaque_ops  # noqa: F401 (Defines the ops that are left to PyTorch.)
import torch
import torch.nn.functional as F

WIDTH = 6
DTYPES = ["float32"] * 9 + ["float64", "bfloat16", "float16", "int64", "int32", "uint8"]
SCALES = [1.0] * 5 + [0.37, 30.0, 2.0**60, 2.0**-60, 2.0**100, 2.0**-128]

# Each cuts an argument of the given rows out of a larger tensor, which must not change elsewhere.
LAYOUTS = [
    *[lambda make, rows: make(rows, WIDTH)] * 4,
    lambda make, rows: make(WIDTH, rows).T,
    lambda make, rows: make(rows + 3, WIDTH)[2:-1],
    lambda make, rows: make(rows, WIDTH + 3)[:, :WIDTH],
    lambda make, rows: make(rows, WIDTH + 5)[:, rows % 5 :][:, :WIDTH],
    lambda make, rows: make(WIDTH, 20)[:, 1 : rows + 1].T,
    lambda make, rows: make(rows, 2 * WIDTH)[:, 1::2],
]

# In these, X and Y are tensors, D is an axis of X, and n is the int argument.
VIEWS = [
    *["X[n]", "X[:n + 1]", "X[n:]", "X[..., :n + 1]", "X[..., n]", "X[1::2]", "X[..., 1:-1]"],
    *["X.transpose(0, -1)", "X.unsqueeze(D)", "X.flatten()", "X.reshape(-1, 2)", "X[-1:]"],
    *["X.expand(2, *X.shape)", "X.chunk(2, D)[1]", "X.diagonal()", "X.unfold(D, 2, 1)"],
    *["X.contiguous()", "X[: round(X.shape[0] * 0.6)]", "X.narrow(D, n % 2, 1)", "X.detach()"],
]
COMPUTATIONS = [
    *["X + Y", "X * Y", "X - 2 * Y", "X / Y", "X / 7", "X * 0.1", "X + n", "X * (n / 3)", "-X"],
    *["torch.maximum(X, Y)", "torch.where(X > Y, X, 0.3)", "X > 0.5", "X // 3", "X % 3", "X ** 2"],
    *["X.exp()", "X.abs().log()", "X.sigmoid()", "X.tanh()", "X.abs().sqrt()", "X.relu()"],
    *["F.silu(X)", "F.softplus(X)", "X.reciprocal()", "X.clamp(-1, n)", "X.clone()", "X.sign()"],
    *["X.softmax(D)", "X.log_softmax(D)", "X.softmax(D).log()", "X.logsumexp(D)", "X.cumsum(D)"],
    *["X.sum(D)", "X.mean(D, keepdim=True)", "X.amax(D)", "X.std(D)", "X.var()", "X.argmax(D)"],
    *["X.float()", "X.double()", "X.bfloat16()", "X.flip(D)", "X.roll(n, D)", "X.tril(n - 1)"],
    *["torch.cat([X, Y], D)", "torch.stack([X, Y])", "F.pad(X, (1, n))", "X.sort(D).values"],
    *["X * torch.linspace(0.1, 0.7, X.shape[-1])", "X + torch.arange(X.shape[-1]) / 3"],
    *["X + torch.full((), 0.1)", "X * torch.ones(X.shape)", "X[torch.arange(n + 1)]"],
    *["X @ Y.mT", "X @ self.weight", "F.linear(X, self.weight, self.bias)", "X + self.bias"],
    *["torch.einsum('...j,kj->...k', X, Y)", "F.layer_norm(X, X.shape[-1:])"],
    *["F.linear(X, self.weight) * self.bias", "(X * 1j + 1).conj().imag"],
    "F.scaled_dot_product_attention(X[None, None], Y[None, None], Y[None, None])[0, 0]",
]
WRITES = [
    *["X[n] = Y[0]", "X[..., n] = 2", "X[:n + 1] *= 2", "X.add_(Y)", "X.mul_(0.5)", "X.copy_(Y)"],
    *["X[n:].zero_()", "X.masked_fill_(Y > 0, n)", "X.relu_()", "X.transpose(0, -1)[n].sub_(1)"],
    *["X.index_copy_(0, torch.arange(n, n + 1), Y[:1])", "X[torch.arange(n + 1)] += 1"],
    *["self.cache[n] = X[0]", "self.cache.add_(X[-1])", "self.cache[: X.shape[0]] = X"],
]
# Only `torch.compile` takes these.
LEFT_TO_PYTORCH = [f"torch.ops.tests.{name}(X)" for name in ("lgamma", "digamma")] * 2
GRAPH_BREAK = "torch._dynamo.graph_break()"


def make_values(generator, sizes, dtype, scale=1.0, has_infinity=False):
    values = torch.randint(-4, 5, sizes, generator=generator)
    if not dtype.is_floating_point:
        return (values.abs() if dtype == torch.uint8 else values).to(dtype)
    values = values.double() * scale
    if has_infinity:
        values.view(-1)[torch.randint(values.numel(), (2,), generator=generator)] *= torch.inf
    return values.to(dtype)


class RandomModel:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        pick = self.random.choice
        self.front_end = pick(["torch.compile"] * 4 + ["frozen", "training"] + ["export"] * 3)
        self.is_dynamic = self.random.random() < 0.5
        self.default_dtype = pick([torch.float32] * 7 + [torch.float64] * 2 + [torch.bfloat16])
        self.autocast = pick([None] * 6 + ["outside", "inside"])
        self.dtypes = [getattr(torch, pick(DTYPES))] * 2
        if self.random.random() < 0.2:
            self.dtypes[1] = getattr(torch, pick(DTYPES))
        self.layouts = [pick(LAYOUTS), pick(LAYOUTS)]
        self.calls = [
            (self.random.randint(5, 12), n, pick(SCALES), self.random.random() < 0.15)
            for n in self.random.sample([2, 3, 4], 3)
        ]
        self.lines, self.names = [], ["a", "b", "self.cache"]
        with self.settings(), self.cast(), torch.no_grad():
            self.write_body()
        extras = self.random.sample(self.names, self.random.randint(0, 2))
        used = " ".join(line.partition(" = ")[2] for line in self.lines)
        self.results = [name for name in self.names[3:] if name not in used] + extras

    @contextlib.contextmanager
    def settings(self):
        torch.set_default_dtype(self.default_dtype)
        try:
            with torch.autocast("cpu", enabled=self.autocast == "outside"):
                yield
        finally:
            torch.set_default_dtype(torch.float32)

    def cast(self):
        return torch.autocast("cpu", enabled=self.autocast is not None)

    def make_arguments(self, call):
        """The arguments, and the whole tensors that they are cut from."""
        rows, n, scale, has_infinity = self.calls[call]
        generator, wholes = torch.Generator().manual_seed(self.seed * 3 + call), []

        def make(*sizes):
            dtype = self.dtypes[len(wholes)]
            wholes.append(make_values(generator, sizes, dtype, scale, has_infinity))
            return wholes[-1]

        return (*[cut(make, rows) for cut in self.layouts], n), wholes

    def make_module(self, kind=torch.nn.Module):
        generator, module = torch.Generator().manual_seed(self.seed), kind()
        dtype = self.dtypes[0] if self.dtypes[0].is_floating_point else torch.float32
        module.weight = torch.nn.Parameter(make_values(generator, (WIDTH, WIDTH), dtype, 0.25))
        module.bias = torch.nn.Parameter(make_values(generator, (WIDTH,), dtype, 0.5))
        module.register_buffer("cache", make_values(generator, (12, WIDTH), dtype))
        return module

    def write_body(self):
        """Tries each statement on every call's arguments, and keeps those that PyTorch takes."""
        scopes = [
            dict(zip("abn", self.make_arguments(call)[0], strict=True), self=self.make_module())
            for call in range(len(self.calls))
        ]
        length = self.random.randint(2, 7)
        for _ in range(10 * length):
            line, name = self.pick_statement(scopes[0])
            try:
                for scope in scopes:
                    exec(line, {"torch": torch, "F": F}, scope)
                    if name and not 0 < scope[name].numel() < 5000:
                        raise ValueError("too large, or empty")
            except (RuntimeError, IndexError, ValueError, TypeError):
                continue
            self.lines.append(line)
            self.names += [name] if name else []
            if self.front_end != "export" and self.random.random() < 0.04:
                self.lines.append(GRAPH_BREAK)
            if len(self.lines) >= length:
                return

    def pick_statement(self, scope):
        pick = self.random.choice
        kinds = [VIEWS] * 7 + [COMPUTATIONS] * 10 + [WRITES] * 5
        kind = pick(kinds + [LEFT_TO_PYTORCH] * (self.front_end != "export"))
        x, y = pick([self.names[-1], pick(self.names)]), pick(self.names)
        tensor, other = eval(x, {}, scope), eval(y, {}, scope)
        line = pick(kind).replace("D", str(self.random.randrange(max(tensor.ndim, 1))))
        if kind is WRITES:
            # PyTorch leaves the result open if elements overlap, among themselves or the source's.
            if tensor.untyped_storage().data_ptr() == other.untyped_storage().data_ptr():
                y += ".clone()"
            if "self.cache" in line:
                x += ".clone()"
            elif repeats_elements(tensor):
                line = "raise ValueError"
        name = None if kind is WRITES else f"t{len(self.names)}"
        line = line.replace("X", x).replace("Y", y)
        return (f"{name} = {line}" if name else line), name

    def spell(self):
        indent = " " * (12 if self.autocast == "inside" else 8)
        return "\n".join(
            [
                "class Model(torch.nn.Module):",
                "    def forward(self, a, b, n):",
                *["        with torch.autocast('cpu'):"] * (self.autocast == "inside"),
                *(indent + line for line in self.lines),
                f"{indent}return [{', '.join(self.results or ['b + 1'])}]",
            ]
        )

    def build(self):
        scope = {"torch": torch, "F": F, "__name__": __name__}
        exec(compile(self.spell(), f"<seed {self.seed}>", "exec"), scope)
        return self.make_module(scope["Model"])

    def describe(self):
        facts = self.front_end, self.is_dynamic, self.default_dtype, self.autocast, self.dtypes
        strides = [x.stride() for x in self.make_arguments(0)[0][:2]]
        return f"{facts}, strides {strides}, calls {self.calls}\n{self.spell()}"


def repeats_elements(tensor):
    places = torch.arange(tensor.untyped_storage().nbytes())
    return places.as_strided(tensor.shape, tensor.stride()).unique().numel() < tensor.numel()
