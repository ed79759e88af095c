"""Generates text with language models. docs/generation.md is the manual.

model = llm.load("HuggingFaceTB/SmolLM2-135M-Instruct")
for token in model.generate("Once upon a time", max_tokens=64):
    print(token.text, end="")
"""

from ._completion import Completion, Token
from ._model import Model

__all__ = ["Completion", "Model", "Token"]
