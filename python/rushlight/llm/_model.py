"""A language model that is ready to run."""

import functools
import os
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import Error
from .._native import spell_option
from .._program import Program
from .._settings import Path
from . import _options, _rules, _speech
from ._completion import Completion
from ._embedding import Embedder
from ._engine import Constraint, Engine, Request, Source
from ._engine.checks import read_tokens
from ._extra import needed_for
from ._metadata import Metadata
from ._options import Options
from ._text.messages import Message
from ._text.streaming import Detokenizer
from ._text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from ._grammars import Grammars
    from ._text.chat import ChatTemplate

Prompt = str | Sequence[int]


class Model:
    """What `load` gives. Calls from several threads are safe, and are decoded in one batch."""

    def __init__(
        self,
        name: str,
        program: Program,
        metadata: Metadata,
        tokenizer: Tokenizer | None,
        engine: Engine | None,
    ) -> None:
        """An encoder has no `engine`, nor has a model that is only compiled for some GPU."""
        self.name, self.program, self.metadata = name, program, metadata
        self.kind = metadata.description.kind if metadata.description else "decoder"
        self._tokenizer, self._engine = tokenizer, engine
        self.has_tokenizer = tokenizer is not None
        self._config = metadata.generation_config
        self._templates: dict[str, ChatTemplate] = {}
        self._grammars: dict[frozenset[int], Grammars] = {}
        self._grammars_lock = threading.Lock()

    def generate(
        self,
        prompt: Prompt | None = None,
        *,
        audio: ArrayLike | None = None,
        sampling_rate: int | None = None,
        language: str | None = None,
        task: str | None = None,
        **options: Unpack[Options],
    ) -> Completion:
        """Continues the prompt as it is. An encoder-decoder answers the prompt, or the audio."""
        if audio is None:
            if (sampling_rate, language, task) != (None, None, None):
                raise Error("sampling_rate, language and task are only for audio", "usage")
            return self.submit(self.encode(prompt), options)
        source = self._read_source(prompt, audio, sampling_rate)
        return self._submit(self._start_decoder(source, language, task), options, source=source)

    def chat(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        variables: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Completion:
        """Gives the assistant's next turn. `variables` go to the model's template."""
        template = self.get_template(has_tools=tools is not None)
        return self.submit(template.encode(messages, tools, variables), options, template=template)

    def score(
        self,
        tokens: Prompt,
        *,
        source: Prompt | None = None,
        audio: ArrayLike | None = None,
        sampling_rate: int | None = None,
    ) -> NDArray[np.float32]:
        """The logits after each token, as [tokens, vocabulary].

        For an encoder-decoder, `tokens` are the decoder's, and the encoder reads one of the others.
        """
        if source is None and audio is None and self.kind != "encoder-decoder":
            return self.engine.score(self.encode(tokens))
        read = self._read_source(source, audio, sampling_rate)
        if isinstance(tokens, str):
            ids = self.tokenizer.encode(tokens, add_special_tokens=False)
            tokens = self._start_decoder(read) + ids
        return self.engine.score(self.encode(tokens), read)

    def embed(self, text: Prompt | Sequence[str]) -> NDArray[np.float32]:
        """An encoder's vector, pooled and normalised as its files say. Several texts give rows."""
        if isinstance(text, list | tuple) and text and isinstance(text[0], str):
            return np.stack([self.embed(each) for each in text])
        tokens = np.array(self.encode_for_embedding(cast(Prompt, text)), np.int64)
        return self.embedder.pool(self.program["embed"](tokens))

    def save(self, path: Path) -> None:
        """Writes one `.rush` file with all that it takes to generate."""
        if not os.fspath(path).endswith(".rush"):
            raise Error(f"the name of a saved model must end in .rush, unlike '{path}'", "usage")
        self.program.save(path, weights="inline")

    @property
    def context(self) -> int:
        """The most tokens that a sequence may hold."""
        description = self.metadata.description
        return description.context if description and not self._engine else self.engine.context

    def encode(self, prompt: Prompt | None) -> list[int]:
        """The ids that `generate` makes of a prompt."""
        if isinstance(prompt, str):
            ids = self.tokenizer.encode(prompt)
            start = self._config.get("bos_token_id")
            return [start] if not ids and start is not None else ids
        given: Any = prompt
        if hasattr(given, "tolist"):
            given = given.tolist()
        if not isinstance(given, Sequence) or isinstance(given, bytes):
            raise Error(f"a prompt is text or a list of ids, not {type(prompt).__name__}", "usage")
        return list(given)

    # The rest is for the commands and the server.

    @property
    def engine(self) -> Engine:
        if self.kind == "encoder":
            raise Error(f"{self.name} is an encoder, which gives only embeddings", "usage")
        if not self._engine:
            gpu, device = (
                spell_option("--gpu", "gpu="),
                spell_option("--device=cuda", 'device="cuda"'),
            )
            raise Error(f"with {gpu} alone, a model can only be saved; add {device}", "usage")
        return self._engine

    @property
    def tokenizer(self) -> Tokenizer:
        if not self._tokenizer:
            obstacle = self.metadata.tokenizer_obstacle
            lack = f"a tokenizer that cannot be used ({obstacle})" if obstacle else "no tokenizer"
            raise Error(
                f"{self.name} has {lack}; give the prompt as ids, or name a tokenizer", "usage"
            )
        return self._tokenizer

    @functools.cached_property
    def embedder(self) -> Embedder:
        if self.kind != "encoder":
            raise Error(f"{self.name} is no encoder, so it gives no embeddings", "usage")
        return Embedder(self.metadata.embedding, self.context)

    def encode_for_embedding(self, text: Prompt) -> list[int]:
        embedder, description = self.embedder, self.metadata.description
        assert description
        ids = self.encode(embedder.prepare(text) if isinstance(text, str) else text)
        return read_tokens("the input", ids, description.vocabulary, embedder.most_tokens)

    def get_grammars(self, template: "ChatTemplate | None" = None) -> "Grammars":
        with needed_for("a schema"):
            from ._grammars import Grammars
        ends = frozenset(self.list_end_tokens(template))
        with self._grammars_lock:
            if ends not in self._grammars:
                self._grammars[ends] = Grammars(self.tokenizer, self.engine.vocabulary, ends)
            return self._grammars[ends]

    def get_template(self, has_tools: bool = False) -> "ChatTemplate":
        sources = self.metadata.chat_templates
        name = "tool_use" if has_tools and "tool_use" in sources else "default"
        if name not in sources:
            raise Error(
                f"{self.name} has no {'default ' if sources else ''}chat template, so it cannot "
                "chat; use generate, or a model that was tuned on instructions",
                "usage",
            )
        if name not in self._templates:
            with needed_for("chat"):
                from ._text.chat import ChatTemplate
            special_tokens = self.metadata.special_tokens
            self._templates[name] = ChatTemplate(sources[name], self.tokenizer, special_tokens)
        return self._templates[name]

    def list_end_tokens(self, template: "ChatTemplate | None" = None) -> set[int]:
        """Those that end a text, or with a template, a turn."""
        return {*_options.list_end_tokens(self._config), *(template.end_tokens if template else ())}

    def submit(
        self,
        prompt: list[int],
        options: Options,
        *,
        template: "ChatTemplate | None" = None,
        constraint: Constraint | None = None,
        shown: Collection[int] = (),
    ) -> Completion:
        """Queues a request without running any of it.

        With the `template` that made the prompt, the text is a reply and not a continuation.
        Special tokens have no text, but for those that are `shown`.
        """
        source = None
        if self.kind == "encoder-decoder":
            source = self._read_source(prompt, None, None)
            prompt = self._start_decoder(source)
        return self._submit(prompt, options, source, template, constraint, shown)

    def _submit(
        self,
        prompt: list[int],
        options: Options,
        source: Source | None = None,
        template: "ChatTemplate | None" = None,
        constraint: Constraint | None = None,
        shown: Collection[int] = (),
    ) -> Completion:
        config, engine = self._config, self.engine
        sampling = _options.choose_sampling(config, options)
        stop_tokens = set() if options.get("ignore_eos") else self.list_end_tokens(template)
        if stop_strings := _options.list_stop_strings(config, options):
            specials = self.tokenizer.special_tokens.items()
            stop_tokens |= {id for id, text in specials if text in stop_strings}
        max_tokens = options.get("max_tokens")
        if max_tokens is None:
            max_tokens = config.get("max_new_tokens")
        if (schema := options.get("schema")) is not None:
            constraint = self.get_grammars(template).compile_schema(schema)
        if constraint is None and _rules.has_rules(config):
            longest = len(prompt) + max_tokens if isinstance(max_tokens, int) else engine.context
            constraint = _rules.Rules(config, prompt, min(longest, engine.context))
        request = Request(prompt, max_tokens, stop_tokens, sampling, constraint, source)
        generation = engine.submit(request)
        continued = () if template or source is not None else prompt
        detokenizer = Detokenizer(self.tokenizer, continued, shown) if self.has_tokenizer else None
        return Completion(generation, detokenizer, stop_tokens, stop_strings)

    def _read_source(
        self, prompt: Prompt | None, audio: ArrayLike | None, sampling_rate: int | None
    ) -> Source:
        source = self.metadata.description and self.metadata.description.source
        if source and source.feature_sizes:
            if audio is None or prompt is not None:
                raise Error(
                    f"{self.name} takes no prompt but audio, as in generate(audio=...) in Python",
                    "usage",
                )
            return self._feature_extractor.extract(audio, sampling_rate)
        if audio is not None:
            raise Error(f"{self.name} takes no audio", "usage")
        if not source:
            raise Error(f"{self.name} has no encoder, so it takes no source", "usage")
        return self.encode(prompt)

    @functools.cached_property
    def _feature_extractor(self) -> _speech.FeatureExtractor:
        description, settings = self.metadata.description, self.metadata.feature_extractor
        if not (settings and description and description.source):
            raise Error(f"{self.name} has no preprocessor_config.json, which audio needs")
        return _speech.FeatureExtractor(settings, description.source.feature_sizes or ())

    def _start_decoder(
        self, source: Source, language: str | None = None, task: str | None = None
    ) -> list[int]:
        score = functools.partial(self.engine.score, source=source)
        return _speech.make_decoder_prompt(self._config, language, task, score)
