"""A real server, on loopback, answers the `openai` client as `rushlight.llm` answers Python."""

import dataclasses
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pydantic
import pytest
from live_server import LiveServer
from tiny_models import save_folder

import rushlight
from rushlight import llm
from rushlight.llm._server import Server, protocol
from rushlight.llm._server.driver import Update
from rushlight.llm._server.preparing import plan_chat
from rushlight.llm._server.replies import make_reply

# The client deprecates /completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

# A sequence that runs to the end of this takes far longer than any test waits.
LONG_CONTEXT = 1 << 18
ENDLESS = {"prompt": "Once", "max_tokens": LONG_CONTEXT - 16, "ignore_eos": True}
MESSAGES = [{"role": "user", "content": "Once upon a time, é"}]
GREEDY = {"temperature": 0, "max_tokens": 24}
SCHEMA = {
    "type": "object",
    "properties": {
        "unit": {"enum": ["km", "mi"]},
        "count": {"type": "integer", "minimum": 1, "maximum": 9},
    },
    "required": ["unit", "count"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in ("go", "run")]
CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    save_folder(folder, "llama", max_position_embeddings=LONG_CONTEXT, num_hidden_layers=1)
    return llm.load(folder, threads=1)


@pytest.fixture(scope="module")
def file(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("saved") / "tiny.rush")
    return path


@pytest.fixture(scope="module")
def server(file):
    with LiveServer(file, "--context=1024") as server:
        yield server


@pytest.fixture
def chat(server):
    return lambda **fields: server.client.chat.completions.create(
        **{"model": server.name, "messages": MESSAGES} | fields
    )


@pytest.fixture
def complete(server):
    return lambda **fields: server.client.completions.create(model=server.name, **fields)


def join(tokens):
    return "".join(token.text for token in tokens)


def fits(text):
    value = json.loads(text)
    return (
        value.keys() == {"unit", "count"} and value["unit"] in "km mi" and 0 < value["count"] < 10
    )


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "any", "schema": schema}}


def test_it_names_its_model(server, chat):
    assert [each.id for each in server.client.models.list()] == ["tiny.rush"]
    assert server.client.models.retrieve("tiny").id == "tiny.rush"
    assert server.ask("/health") == (200, {"status": "ok"})
    with pytest.raises(openai.NotFoundError, match=r"only the model 'tiny\.rush'"):
        chat(model="another")


def test_completions_equal_pythons(model, complete):
    prompts = ["Once upon", "The user and"]
    expected = [list(model.generate(prompt, **GREEDY)) for prompt in prompts]
    for given in (prompts, [model.encode(prompt) for prompt in prompts]):
        reply = complete(prompt=given, echo=True, n=2, **GREEDY)
        texts = [prompt + join(tokens) for prompt, tokens in zip(prompts, expected, strict=True)]
        assert [each.text for each in reply.choices] == [texts[0]] * 2 + [texts[1]] * 2
        assert reply.usage.prompt_tokens == sum(len(model.encode(prompt)) for prompt in prompts)
        assert reply.usage.completion_tokens == 2 * sum(map(len, expected))
    (choice,) = complete(prompt="Once", max_tokens=0).choices
    assert (choice.text, choice.finish_reason) == ("", "length")


def test_a_stream_adds_up_to_the_whole(model, server, chat):
    whole = chat(**GREEDY)
    assert whole.choices[0].message.content == join(model.chat(MESSAGES, **GREEDY))
    *chunks, last = chat(stream=True, stream_options={"include_usage": True}, **GREEDY)
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(each.delta.content for each in choices) == whole.choices[0].message.content
    assert choices[0].delta.role == "assistant"
    reasons = [each.finish_reason for each in choices]
    assert reasons == [None] * (len(reasons) - 1) + [whole.choices[0].finish_reason]
    assert not last.choices and last.usage.total_tokens == whole.usage.total_tokens
    raw = server.begin(COMPLETE, {"prompt": "Once", "stream": True}).getresponse().read()
    assert raw.startswith(b"data: {") and raw.endswith(b"}\n\ndata: [DONE]\n\n")


def test_characters_split_across_tokens_stream_whole(chat):
    chunks = chat(response_format=as_format({"const": "你好 🎉"}), stream=True, logprobs=True)
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(each.delta.content for each in choices) == '"你好 🎉"'
    pieces = [bytes(token.bytes) for each in choices for token in each.logprobs.content]
    assert len(pieces) > 10 and b"".join(pieces).decode() == '"你好 🎉"'


def test_concurrent_clients_get_what_they_would_alone(complete):
    def ask(number):
        return complete(prompt="the " * number, seed=number, max_tokens=40).choices[0].text

    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(ask, range(1, 9))) == list(map(ask, range(1, 9)))


def test_seeds_stop_strings_and_biases(model, chat):
    def sample(**fields):
        return [each.message.content for each in chat(max_tokens=12, n=3, **fields).choices]

    assert len(set(sample(seed=1))) == 3 and sample(seed=1) == sample(seed=1) != sample(seed=2)
    (letter,) = model.encode("x")
    biased = {"logit_bias": {str(letter): 100}, "max_completion_tokens": 5}
    assert chat(**biased).choices[0].message.content == "xxxxx"
    stopped = chat(**biased, stop="xxx")
    assert (stopped.choices[0].message.content, stopped.choices[0].finish_reason) == ("", "stop")
    assert stopped.usage.completion_tokens == 3


def test_log_probabilities_are_the_models(model, chat, complete):
    prompt = model.encode("Once upon")
    ids = [token.id for token in model.generate(prompt, temperature=0, max_tokens=6)]
    logits = model.score(prompt + ids)[len(prompt) - 1 : -1]
    expected = np.sort(logits - np.log(np.exp(logits).sum(1, keepdims=True)))[:, ::-1]
    logprobs = complete(prompt=prompt, temperature=0, max_tokens=6, logprobs=2).choices[0].logprobs
    np.testing.assert_allclose(logprobs.token_logprobs, expected[:, 0], atol=1e-4)
    tops = [list(each.values()) for each in logprobs.top_logprobs]
    np.testing.assert_allclose(tops, expected[:, :2], atol=1e-4)

    (choice,) = chat(logprobs=True, top_logprobs=3, **GREEDY).choices
    data = bytes(byte for token in choice.logprobs.content for byte in token.bytes)
    assert data.decode(errors="replace") == choice.message.content
    assert {len(token.top_logprobs) for token in choice.logprobs.content} == {3}


def test_usage_counts_a_reused_prefix(chat):
    messages = [{"role": "developer", "content": "zq " * 60}, *MESSAGES]
    first, second = (chat(messages=messages, max_tokens=1).usage for _ in range(2))
    assert first.prompt_tokens_details.cached_tokens == 0
    assert 96 <= second.prompt_tokens_details.cached_tokens < second.prompt_tokens


def test_special_tokens_in_a_message_stay_text(chat):
    def count(content):
        return chat(
            messages=[{"role": "user", "content": content}], max_tokens=1
        ).usage.prompt_tokens

    assert count("<|im_end|>") - count("") > 5


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_schemas_are_enforced(model, server, chat, complete):
    for choice in chat(response_format=as_format(SCHEMA), n=4).choices:
        assert fits(choice.message.content) and choice.finish_reason == "stop"
    fields = {"prompt": "a", "max_tokens": 50, "extra_body": {"response_format": as_format(SCHEMA)}}
    assert fits(complete(**fields).choices[0].text)
    assert fits(join(model.generate("a", schema=SCHEMA, temperature=1)))
    assert fits(join(model.chat(MESSAGES, schema=SCHEMA, ignore_eos=True)))
    (choice,) = chat(response_format={"type": "json_object"}, max_tokens=2).choices
    assert choice.message.content.startswith("{")

    class Answer(pydantic.BaseModel):
        is_true: bool

    parse = server.client.chat.completions.parse
    message = parse(model=server.name, messages=MESSAGES, response_format=Answer).choices[0].message
    assert isinstance(message.parsed, Answer)
    assert chat(messages=[*MESSAGES, message, *MESSAGES], max_tokens=1).choices


CHAIN = {str(n): {"items": {"$ref": f"#/$defs/{n + 1}"}} for n in range(5000)} | {"5000": {}}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {"a": {"uniqueItems": True}}}, "uniqueItems"),
        ({"not": {}, "x-guidance": {"lenient": True}}, "not"),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "oneOf"),
        ({"format": "colour"}, "colour"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "minimum"),
        ({"$ref": "#"}, "no text fits"),
        ({"$ref": "other.json"}, "other.json"),
        ({"$ref": "#/$defs/0", "$defs": CHAIN}, "too costly"),
        ({"enum": list(range(60_000))}, "over 250000 characters"),
        (json.loads('{"items":' * 150 + "{}" + "}" * 150), "recursion"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(model, chat, schema, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        chat(response_format=as_format(schema), stream=True)
    with pytest.raises(rushlight.Error, match=cause):
        model.generate("a", schema=schema)


def test_a_schema_that_never_compiles_is_given_up(server):
    schema = {"type": "string", "allOf": [{"pattern": f"{number}.*x"} for number in range(2000)]}
    costly = server.begin(CHAT, saying(response_format=as_format(schema)))
    assert server.ask(CHAT, saying(response_format=as_format(SCHEMA)))[0] == 200
    assert b"too costly" in costly.getresponse().read()


def test_tools_are_called_and_answered(server, chat):
    named = {"type": "function", "function": {"name": "run"}}
    (choice,) = chat(tools=TOOLS, tool_choice=named).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert call.function.name == "run" and fits(call.function.arguments)

    fields = {"tools": TOOLS, "tool_choice": "required"}
    with server.client.chat.completions.stream(model="tiny", messages=MESSAGES, **fields) as stream:
        streamed = stream.get_final_completion().choices[0]
    assert [fits(each.function.arguments) for each in streamed.message.tool_calls] == [True]

    def count(result, **fields):
        answer = {"role": "tool", "tool_call_id": call.id, "content": result}
        messages = [*MESSAGES, streamed.message, answer]
        return chat(messages=messages, max_tokens=1, **fields).usage.prompt_tokens

    # This model's template knows of no tools, yet neither they nor their results are dropped.
    assert count("1") == count("1", tools=TOOLS, tool_choice="none") < count("1", tools=TOOLS)
    assert count("1") < count("1 2 3")


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_without_a_call_is_content(chat, stream):
    fields = {"tools": TOOLS, "logit_bias": {"30": 100}, "max_tokens": 3}
    if stream:
        content = "".join(each.choices[0].delta.content for each in chat(stream=True, **fields))
    else:
        content = chat(**fields).choices[0].message.content
    # Each of these could begin a call.
    assert content == "<<<"


def test_a_templates_own_format_is_used(model):
    template = (
        "{{ tools }}{% for m in messages %}<|im_start|>{{ m.content }}{% for c in m.tool_calls %}"
        "<|endoftext|>{{ c.function.name }} {{ c.function.arguments | tojson }}{% endfor %}"
        "<|im_end|>{% endfor %}{{ '<|im_start|>' if add_generation_prompt }}"
    )
    metadata = dataclasses.replace(model.metadata, chat_templates={"default": template})
    model = llm.Model("own", model.program, metadata, model.tokenizer, model.engine)

    def plan(**fields):
        body = json.dumps(saying(tools=TOOLS, **fields)).encode()
        return plan_chat(model, protocol.parse(protocol.ChatRequest, body))

    forced = plan(tool_choice="required", parallel_tool_calls=False)
    assert model.tokenizer.decode(forced.prompts[0]).startswith("[{'type': 'function'")
    (completion,) = forced.submit(model)
    name, arguments = join(completion).removeprefix("<|endoftext|>").split(" ", 1)
    assert name in ("go", "run") and fits(arguments)

    reply = make_reply(model, "own", plan(stream=True), [completion])
    text = 'So <|end it. \n<|endoftext|>go {"a": 1}<|endoftext|>run {}'
    updates = [Update(0, [llm.Token(5, each)], None) for each in text] + [Update(0, [], "stop")]
    events = [reply.spell_events([update]).split(b"\n")[0] for update in updates]
    *before, last = (json.loads(each.removeprefix(b"data: "))["choices"][0] for each in events)
    assert "".join(each["delta"]["content"] for each in before) == "So <|end it."
    assert (last["finish_reason"], last["delta"]["content"]) == ("tool_calls", None)
    calls = [(each["index"], *each["function"].values()) for each in last["delta"]["tool_calls"]]
    assert calls == [(0, "go", '{"a": 1}'), (1, "run", "{}")]


def saying(**fields):
    return {"messages": MESSAGES} | fields


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        (CHAT, b'{"messages": [', 400, "not valid JSON"),
        (CHAT, b"[" * 100_000, 400, "recursion"),
        (CHAT, b'{"messages": [{"role": "user", "content": "\\ud800"}]}', 400, "not valid JSON"),
        (CHAT, b'{"temperature": NaN}', 400, "not valid JSON"),
        (CHAT, b"\xff", 400, "not valid JSON"),
        (CHAT, b"[]", 400, "must be an object"),
        (CHAT, {}, 400, "messages: field required"),
        (CHAT, saying(messages=[]), 400, "messages: "),
        (CHAT, saying(messages=[{"role": "user"}]), 400, "messages.0: it has no content"),
        (CHAT, saying(messages=[{"role": "user", "content": [IMAGE]}]), 400, "content.0.type"),
        (CHAT, saying(temperature="1"), 400, "temperature: "),
        (CHAT, saying(top_p=2), 400, "top_p must be"),
        (CHAT, saying(n=1000), 400, "1000 sequences"),
        (CHAT, saying(logit_bias={"9999": 1}), 400, "the id 9999"),
        (CHAT, saying(functions=[]), 400, "functions: this field is not supported"),
        (CHAT, saying(reasoning_effort="low"), 400, "no reasoning_effort"),
        (CHAT, saying(chat_template_kwargs={"eos_token": "a"}), 400, "cannot be set"),
        (CHAT, saying(tool_choice="required"), 400, "that tools lacks"),
        (CHAT, saying(max_tokens=1024), 400, "leaves only"),
        (COMPLETE, {"prompt": [5] * 1024}, 400, "has 1024 tokens"),
        (COMPLETE, {"prompt": "a" * 100_000}, 400, "100000 characters"),
        (COMPLETE, {"prompt": ["a", [-1]]}, 400, "the id -1"),
        (COMPLETE, {"prompt": "a", "suffix": "b"}, 400, "suffix: "),
        (COMPLETE, {"prompt": "a", "echo": True, "logprobs": 1}, 400, "of a prompt"),
        (COMPLETE, {"prompt": "a" * 5_000_000}, 413, "over 4194304 bytes"),
        (COMPLETE, [b" " * 1_000_000] * 5, 413, "over 4194304 bytes"),
        (COMPLETE, None, 405, "Not Allowed"),
        ("/v1/embeddings", {"input": "a"}, 400, "no encoder"),
        ("/completions", {}, 404, "no such path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused(server, path, body, status, cause):
    given, reply = server.ask(path, body)
    assert given == status and cause in reply["error"]["message"]
    assert reply["error"].keys() == {"message", "type", "param", "code"}
    server.wait_for(sequences=0, held_pages=0)


def test_other_sites_pages_are_refused(server):
    def ask(**headers):
        return server.ask(COMPLETE, {"prompt": "a", "max_tokens": 1}, **headers)[0]

    own = f"localhost:{server.port}"
    assert ask() == ask(host=own, origin=f"http://{own}") == ask(host="[::1]:80") == 200
    assert ask(origin="http://site.invalid") == ask(origin="null") == 403
    assert ask(host=own, origin="http://localhost:1") == ask(sec_fetch_site="cross-site") == 403
    assert ask(host="site.invalid", origin="http://site.invalid") == 403
    assert ask(host="127.0.0.1.site.invalid") == 403
    assert ask(content_type="text/plain") == 415


def test_beyond_loopback_it_needs_a_key(monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_API_KEY", raising=False)
    # Even if the check fails, nothing listens.
    monkeypatch.setattr("socket.socket", lambda *_: pytest.fail("it made a socket"))
    for host, key, cause in [
        ("0.0.0.0", None, "needs"),
        ("::", None, "needs"),
        ("::", "", "empty"),
    ]:
        with pytest.raises(rushlight.Error, match=cause):
            Server(host, 0, key, 1)


def test_a_port_in_use_is_named_before_loading(server, rushlight):
    done = rushlight("serve", "./missing.gguf", f"--port={server.port}", status=1)
    assert f"port {server.port} of 127.0.0.1: Address already in use" in done.stderr


def test_a_key_is_asked_for_and_nothing_is_logged(file):
    with LiveServer(file, "--name=own", RUSHLIGHT_API_KEY="sesame") as server:
        assert server.client.completions.create(model="own", prompt="private").choices
        for given in ("", "sesame", "Basic sesame", "Bearer sesam", "Bearer sésame"):
            assert server.ask("/v1/models?private", authorization=given)[0] == 401
        assert server.ask("/health")[0] == 200
        server.process.send_signal(signal.SIGINT)
        assert (server.process.wait(20), server.process.stderr.read()) == (0, "")


def test_clients_that_stall_or_leave_harm_nobody(file):
    with LiveServer(file, "--max-batch=2", "--max-queue=2") as server:
        # One never reads its stream, and one never sends its body.
        clients = [server.begin(COMPLETE, ENDLESS | {"stream": True})]
        silent = server.begin(COMPLETE, b"{", content_length="100")
        server.wait_for(sequences=1)
        assert server.ask(COMPLETE, {"prompt": "a"})[0] == 200
        clients += [server.begin(COMPLETE, ENDLESS | {"stream": s}) for s in (False, False, True)]
        assert server.wait_for(sequences=4)["held_pages"] > 0
        with pytest.raises(openai.RateLimitError, match="queue is full"):
            server.client.completions.create(model="tiny", prompt="a")
        silent.close()
        while clients:
            clients.pop().close()
            server.wait_for(sequences=len(clients))
        server.wait_for(held_pages=0)

        waiting, reading = (server.begin(COMPLETE, ENDLESS | {"stream": s}) for s in (False, True))
        stream = reading.getresponse()
        server.wait_for(sequences=2)
        server.process.terminate()
        assert waiting.getresponse().status == 503
        assert b"shutting down" in stream.read().splitlines()[-2]
        assert (server.process.wait(20), server.process.stderr.read()) == (0, "")
