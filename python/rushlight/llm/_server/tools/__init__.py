"""Tool calls, with no code for any one model.

How a model writes a call is learnt from its chat template (`formats`). That format then serves to
read its replies (`reading`), and to make the grammar that forces a call (`grammar`). A model whose
template shows no format is told of one in its prompt (`convention`).
"""

from .reading import Call, CallReader
from .use import ToolUse

__all__ = ["Call", "CallReader", "ToolUse"]
