"""What generation needs beside a program and a tokenizer. A `.rush` file has it attached."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

from .. import _native
from .._errors import Error
from ._description import Description

# The names of the attachments.
_METADATA, TOKENIZER = "llm.json", "tokenizer.json"


@dataclass(frozen=True, kw_only=True)
class Metadata:
    # None for an export from sharktank, whose signatures say it all.
    description: Description | None = None
    # The fields of `transformers`' GenerationConfig that the model sets.
    generation_config: dict[str, Any] = field(default_factory=dict)
    # By name. Most models have only "default".
    chat_templates: dict[str, str] = field(default_factory=dict)
    # The variables that templates know them by, such as "bos_token".
    special_tokens: dict[str, Any] = field(default_factory=dict)
    # The settings of what turns audio into features.
    feature_extractor: dict[str, Any] | None = None
    # How an encoder's hidden states become one embedding.
    embedding: dict[str, Any] = field(default_factory=dict)
    # Why the model's tokenizer cannot be used, if it has one.
    tokenizer_obstacle: str | None = None
    # Whether they were quantised or unpickled, so that the model's own files do not have them.
    has_rewritten_weights: bool = False

    def attach_to(self, session: _native.Session) -> None:
        session.attach(_METADATA, json.dumps(dataclasses.asdict(self)).encode())

    @staticmethod
    def read_from(session: _native.Session) -> "Metadata | None":
        """None if the program was not saved as a language model."""
        if _METADATA not in session.attachments:
            return None
        try:
            saved = json.loads(session.read_attachment(_METADATA))
            # Later releases may add fields.
            names = [each.name for each in dataclasses.fields(Metadata)]
            fields = {name: saved[name] for name in names if name in saved}
            if fields["description"]:
                fields["description"] = Description.from_json(fields["description"])
        except (ValueError, KeyError, TypeError) as error:
            raise Error(
                f"this release cannot read the file's description of its model: {error!r}"
            ) from None
        return Metadata(**fields)
