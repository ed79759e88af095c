"""Serves a model by OpenAI's protocol. docs/serving.md is the manual.

A request passes the `guard`, is checked against the `protocol`, and is made into sequences by
`preparing`, in a thread of its own. The `driver` steps the engine in another thread, and the event
loop spells the tokens as `replies`.
"""

from .server import Server

__all__ = ["Server"]
