"""A small tensor-parallel model with a cache on each device, as text and in PyTorch."""

import torch

VOCABULARY, WIDTH, HIDDEN = 11, 17, 8


def make_weights(devices):
    torch.manual_seed(0)
    weights = {"table": torch.randn(VOCABULARY, WIDTH)}
    for device in range(devices):
        weights[f"up.{device}"] = torch.randn(WIDTH, HIDDEN) / 4
        weights[f"down.{device}"] = torch.randn(HIDDEN, WIDTH) / 4
        weights[f"out.{device}"] = torch.randn(WIDTH, 5) / 4
    return {key: weight.half() for key, weight in weights.items()}


def compute(weights, ids, *caches):
    x = weights["table"][ids]
    parts = []
    for device, cache in enumerate(caches):
        cache.index_add_(0, ids, x @ weights[f"up.{device}"])
        parts.append(cache[ids].tanh() @ weights[f"down.{device}"])
    x = (x + sum(parts)).tanh()
    return sum(x @ weights[f"out.{device}"] for device in range(len(caches)))


class Writer:
    """Spells ops as exports do: each device repeats the all-reduce, on what all send to it."""

    def __init__(self):
        self.globals, self.lines = [], []

    def emit(self, text):
        self.lines.append(f"  %{len(self.lines)} = {text}")
        return f"%{len(self.lines) - 1}"

    def op(self, name, *operands):
        kinds = {"%zero": "!torch.int", "%one": "!torch.int"}
        types = ", ".join(kinds.get(operand, "!torch.tensor") for operand in operands)
        return self.emit(f"torch.aten.{name} {', '.join(operands)} : {types} -> !torch.tensor")

    def convert(self, builtin, sizes, dtype):
        value = f"!torch.vtensor<[{sizes.replace('x', ',')}],{dtype.replace('i', 'si')}>"
        tensor = self.emit(
            f"torch_c.from_builtin_tensor {builtin} : tensor<{sizes}x{dtype}> -> {value}"
        )
        return self.emit(f"torch.copy.to_tensor {tensor} : {value.replace('vtensor', 'tensor')}")

    def forget_type(self, tensor, type_):
        return self.emit(f"torch.tensor_static_info_cast {tensor} : {type_} to !torch.tensor")

    def receive(self, builtin, sizes, dtype):
        type_ = f"!torch.tensor<[{sizes.replace('x', ',')}],{dtype.replace('i', 'si')}>"
        return self.forget_type(self.convert(builtin, sizes, dtype), type_)

    def weight(self, key, device, sizes):
        name, type_ = f"@weight{len(self.globals)}", f"tensor<{sizes}xf16>"
        source = f'#flow.parameter.named<"model"::"{key}">'
        self.globals.append(f"util.global private {name} {place(device)} = {source} : {type_}")
        return self.receive(self.emit(f"util.global.load {name} : {type_}"), sizes, "f16")

    def transfer(self, tensor, device, sizes, dtype="f16"):
        form = f"<[{sizes.replace('x', ',')}],{dtype.replace('i', 'si')}>"
        type_ = f"tensor<{sizes}x{dtype}>"
        typed = self.emit(
            f"torch.tensor_static_info_cast {tensor} : !torch.tensor to !torch.tensor{form}"
        )
        value = self.emit(f"torch.copy.to_vtensor {typed} : !torch.vtensor{form}")
        builtin = self.emit(f"torch_c.to_builtin_tensor {value} : !torch.vtensor{form} -> {type_}")
        rows = self.emit(f"tensor.dim {builtin}, %first : {type_}")
        target = f"#hal.device.promise<@device_{device}>"
        moved = self.emit(f"flow.tensor.transfer {builtin} : {type_}{{{rows}}} to {target}")
        return self.receive(moved, sizes, dtype)

    def add_on(self, device, parts, sizes):
        parts = [
            part if source == device else self.transfer(part, device, sizes)
            for source, part in enumerate(parts)
        ]
        total = parts[0]
        for part in parts[1:]:
            total = self.op("add.Tensor", total, part, "%one")
        return total


def place(device):
    return f"{{iree.abi.affinity = #hal.device.promise<@device_{device}>}}"


def make_text(devices):
    w, every = Writer(), range(devices)
    types = ["!torch.tensor<[?],si64>", *[f"!torch.tensor<[?,{HIDDEN}],f16>"] * devices]
    ids, *caches = (w.forget_type(f"%arg{number}", type_) for number, type_ in enumerate(types))
    rows, parts = [], []
    for device in every:
        own_ids = w.transfer(ids, device, "?", "i64")
        table = w.weight("table", device, f"{VOCABULARY}x{WIDTH}")
        rows.append(w.op("index_select", table, "%zero", own_ids))
        hidden = w.op("mm", rows[-1], w.weight(f"up.{device}", device, f"{WIDTH}x{HIDDEN}"))
        w.op("index_add_", caches[device], "%zero", own_ids, hidden, "%one")
        hidden = w.op("tanh", w.op("index_select", caches[device], "%zero", own_ids))
        parts.append(w.op("mm", hidden, w.weight(f"down.{device}", device, f"{HIDDEN}x{WIDTH}")))
    rows = [
        w.op(
            "tanh", w.op("add.Tensor", rows[device], w.add_on(device, parts, f"?x{WIDTH}"), "%one")
        )
        for device in every
    ]
    parts = [w.op("mm", rows[d], w.weight(f"out.{d}", d, f"{WIDTH}x5")) for d in every]
    result = w.add_on(0, parts, "?x5")
    parameters = [f"%arg{n}: {type_} {place(max(n - 1, 0))}" for n, type_ in enumerate(types)]
    return "\n".join(
        [
            *w.globals,
            f"func.func @forward({', '.join(parameters)}) -> !torch.tensor {{",
            "  %zero = torch.constant.int 0",
            "  %one = torch.constant.int 1",
            "  %first = arith.constant 0 : index",
            *w.lines,
            f"  return {result} : !torch.tensor\n}}\n",
        ]
    )
