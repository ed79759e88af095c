"""The route for encoders."""

import asyncio
import base64
from concurrent.futures import Executor
from typing import Any

from .._model import Model
from .errors import ApiError, encode_json
from .preparing import check_characters
from .protocol import EmbeddingRequest


def encode_inputs(model: Model, request: EmbeddingRequest) -> list[list[int]]:
    for each in request.input:
        if isinstance(each, str):
            check_characters(len(each), model.embedder.most_tokens, "input")
    return [model.encode_for_embedding(each) for each in request.input]


def _spell_one(model: Model, request: EmbeddingRequest, index: int, tokens: list[int]) -> bytes:
    vector = model.embed(tokens)
    if request.dimensions not in (None, len(vector)):
        raise ApiError(f"this model gives only {len(vector)} dimensions", param="dimensions")
    embedding: Any = vector.tolist()
    if request.encoding_format == "base64":
        embedding = base64.b64encode(vector.astype("<f4").tobytes()).decode()
    return encode_json({"object": "embedding", "index": index, "embedding": embedding})


async def embed(
    model: Model, name: str, request: EmbeddingRequest, inputs: list[list[int]], runner: Executor
) -> bytes:
    """Requests take turns at the runner, an input at a time, which is also spelled there."""
    loop = asyncio.get_running_loop()
    data = [
        await loop.run_in_executor(runner, _spell_one, model, request, index, tokens)
        for index, tokens in enumerate(inputs)
    ]
    count = sum(map(len, inputs))
    usage = {"prompt_tokens": count, "total_tokens": count}
    head = encode_json({"object": "list", "model": name, "usage": usage})
    return head.removesuffix(b"}") + b',"data":[' + b",".join(data) + b"]}"
