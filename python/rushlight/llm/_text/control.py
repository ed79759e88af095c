"""Keeps the tokens that steer a model, such as those that end a turn, out of its users' hands.

Searching the messages for them is not enough, as a template may join, trim or cut its strings into
one. So the conversation is rendered a second time in *disguise*, with stand-ins for the characters
that such tokens begin and end with. Those that still appear are the template's own. If the plain
text has just those, it is encoded as it is. If not, the second rendering is, with them as aliases.
"""

import json
import re
import secrets
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import tokenizers

from ..._errors import Error
from .tokenizer import Tokenizer

# A character that sets a control token apart from a word.
MARK = re.compile(r"[^\w\s]")
# Rare ideographs. They have no case and are printable, so a template's filters leave them alone.
_STAND_INS = range(0x20000, 0x2A6E0)


def _match_any(strings: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(strings, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


class ControlTokens:
    def __init__(self, tokenizer: Tokenizer, ids: Iterable[int], template_source: str) -> None:
        self._tokenizer = tokenizer
        self._ids = {tokenizer.added_tokens[id].content: id for id in ids}
        self._pattern = _match_any(self._ids)
        # Letters must stay as they are, or the template would not know the roles.
        edges: set[str] = set()
        for text in self._ids:
            marks = MARK.findall(text)
            edges.update((marks[0], marks[-1]) if marks else [text])
        self._edges = edges
        # A template may look for these in a message, as for the end of some reasoning.
        sought = {
            token.content
            for token in tokenizer.added_tokens.values()
            if token.content in template_source
            and not any(token.content in text or text in token.content for text in self._ids)
        }
        self._edge_pattern = _match_any(edges | sought)

    def make_disguise(self, rendered: str) -> "Disguise":
        return Disguise(self._edges, self._edge_pattern, rendered)

    def encode(self, rendered: str, disguised: str, disguise: "Disguise") -> list[int]:
        """The ids of a rendered conversation, in which only the template's own tokens steer."""
        own = [self._ids[text] for text in self._pattern.findall(disguised)]
        ids = self._tokenizer.encode(rendered, add_special_tokens=False)
        controls = set(self._ids.values())
        if [id for id in ids if id in controls] == own:
            return ids
        return self._encode_by_aliases(disguised, disguise)

    def _encode_by_aliases(self, disguised: str, disguise: "Disguise") -> list[int]:
        backend, aliases, true_ids = self._aliased
        text = disguise.take_off(self._pattern.sub(lambda match: aliases[match[0]], disguised))
        (encoding,) = backend.encode_batch([text], add_special_tokens=False)
        ids = []
        for id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if id in true_ids:
                ids.append(true_ids[id])
            elif (name := backend.id_to_token(id)) in self._ids and self._spells(
                text[start:end], name
            ):
                ids += self._spell_out(name)
            else:
                ids.append(id)
        return ids

    def _spells(self, text: str, name: str) -> bool:
        """False where the token stands for characters that the vocabulary lacks."""
        normalizer = self._tokenizer.backend.normalizer
        return name in (normalizer.normalize_str(text) if normalizer else text)

    def _spell_out(self, name: str) -> list[int]:
        """Some vocabularies also hold the control tokens as ordinary pieces."""
        if len(name) == 1:
            raise Error(f"this model's tokenizer cannot take {name!r} as text", "usage")
        model = self._tokenizer.backend.model
        return [token.id for character in name for token in model.tokenize(character)]

    @cached_property
    def _aliased(self) -> tuple[tokenizers.Tokenizer, dict[str, str], dict[int | None, int]]:
        """A tokenizer that knows the control tokens only by secret names, and shares the model.

        It takes the text in one piece, so spaces next to those tokens fare as they always do.
        """
        original = self._tokenizer.backend
        backend = tokenizers.Tokenizer(original.model)
        backend.normalizer, backend.pre_tokenizer = original.normalizer, original.pre_tokenizer
        secret = secrets.token_hex(8)
        aliases = {text: f"<{secret}-{id}>" for text, id in self._ids.items()}
        added = {
            id: tokenizers.AddedToken(
                aliases.get(token.content, token.content),
                single_word=token.single_word,
                lstrip=token.lstrip,
                rstrip=token.rstrip,
                normalized=token.normalized,
            )
            for id, token in self._tokenizer.added_tokens.items()
        }
        backend.add_tokens(list(added.values()))
        true_ids = {backend.token_to_id(token.content): id for id, token in added.items()}
        return backend, aliases, true_ids


class Disguise:
    """Swaps some strings for characters that the rendered conversation does not hold."""

    def __init__(self, strings: set[str], pattern: re.Pattern[str], rendered: str) -> None:
        taken = set(rendered)
        free = (
            character
            for character in map(chr, _STAND_INS)
            if character not in taken and _escape(character) not in rendered
        )
        self._stand_ins = dict(zip(strings, free, strict=False))
        if len(self._stand_ins) < len(strings):
            raise Error("the messages hold too many distinct rare characters", "usage")
        self._pattern = pattern

    def put_on(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._pattern.sub(lambda match: self._stand_ins.get(match[0], match[0]), value)
        if isinstance(value, Mapping):
            return {self.put_on(key): self.put_on(item) for key, item in value.items()}
        return [self.put_on(item) for item in value] if isinstance(value, list) else value

    def take_off(self, text: str) -> str:
        for string, stand_in in self._stand_ins.items():
            text = text.replace(stand_in, string).replace(_escape(stand_in), _escape(string))
        return text


def _escape(text: str) -> str:
    """As a template writes it in JSON that is all ASCII."""
    return json.dumps(text)[1:-1]
