"""Generates text with language models. docs/generation.md is the manual."""

from ._completion import Completion, Token
from ._loading import load
from ._model import Model

__all__ = ["Completion", "Model", "Token", "load"]
