"""What the text holds around its one function: literals, state and embedded weights."""

import itertools
from collections.abc import Collection, Sequence

import torch

from .writer import (
    Value,
    Writer,
    as_mutable,
    quote_if_needed,
    spell_builtin_type,
    spell_bytes,
    spell_type,
)

_MAX_INLINE_ELEMENTS = 16


class ModuleText:
    def __init__(self, writer: Writer, taken_keys: Collection[str]) -> None:
        """The keys of constants avoid the `taken_keys`."""
        self._writer = writer
        keys = (f"constant.{number}" for number in itertools.count())
        self._free_keys = (key for key in keys if key not in taken_keys)
        # The tensors that the text refers to by key, and the keys that were made up for constants.
        self.weights: dict[str, torch.Tensor] = {}
        self.constant_keys: list[str] = []
        # The symbol, first value and type of each tensor that lasts from call to call.
        self._slots: list[tuple[str, str, str]] = []
        # Where the writer's first line stands in the finished text, counted from 1.
        self.first_body_line = 0

    def _spell_literal(self, key: str | None, tensor: torch.Tensor) -> str:
        is_small = 0 < tensor.numel() <= _MAX_INLINE_ELEMENTS and tensor.dtype != torch.bool
        if key is None and is_small:
            data = f'dense<"0x{spell_bytes(tensor)}">'
        else:
            if key is None:
                key = next(self._free_keys)
                self.constant_keys.append(key)
            self.weights[key] = tensor
            data = f"dense_resource<{quote_if_needed(key)}>"
        return f"literal({data} : {spell_builtin_type(tensor)})"

    def add_literal(self, key: str | None, tensor: torch.Tensor) -> Value:
        """A tensor with no key is a constant of the program."""
        type_, literal = spell_type(tensor), self._spell_literal(key, tensor)
        return self._writer.add(f"torch.vtensor.{literal} : {type_}", [type_])[0]

    def add_state(self, key: str | None, tensor: torch.Tensor) -> Value:
        """A mutable tensor that starts as this one, and lasts from call to call."""
        type_, literal = as_mutable(spell_type(tensor)), self._spell_literal(key, tensor)
        slot = f"@state{len(self._slots)}"
        self._slots.append((slot, f"torch.tensor.{literal} : {type_}", type_))
        return self._writer.add(f"torch.global_slot.get {slot} : {type_}", [type_])[0]

    def finish(self, name: str, results: Sequence[Value], embedded: Collection[str] = ()) -> str:
        """The text, which holds the data of the weights with the `embedded` keys."""
        lines = ["module {"]
        lines += (f'  torch.global_slot "private" {slot} : {t}' for slot, _, t in self._slots)
        if self._slots:
            lines.append("  torch.global_slot.module_initializer {")
            lines += (f"    %{slot[1:]} = {literal}" for slot, literal, _ in self._slots)
            entries = " ".join(f"{slot}(%{slot[1:]} : {t})" for slot, _, t in self._slots)
            lines += [f"    torch.initialize.global_slots [{entries}]", "  }"]
        lines += self._writer.spell_function(name, results)
        # The body is followed by the function's last two lines.
        self.first_body_line = len(lines) - self._writer.count_lines() - 1
        lines.append("}")
        if embedded:
            lines += ["{-#", "  dialect_resources: {", "    builtin: {"]
            # The data starts with its alignment, in four bytes.
            lines.append(
                ",\n".join(
                    f'      {quote_if_needed(key)}: "0x10000000{spell_bytes(self.weights[key])}"'
                    for key in embedded
                )
            )
            lines += ["    }", "  }", "#-}"]
        return "\n".join([*lines, ""])
