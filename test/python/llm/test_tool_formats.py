"""A template's way of writing calls is learnt, read back and enforced, whatever that way is."""

import json

import pytest
from tiny_models import SPECIAL_TOKENS, make_tokenizer

import rushlight
from rushlight.llm._grammars import Grammars
from rushlight.llm._server.tools import convention
from rushlight.llm._server.tools.formats import learn_format
from rushlight.llm._server.tools.grammar import GrammarWriter
from rushlight.llm._server.tools.reading import CallReader
from rushlight.llm._text.templates import Template
from rushlight.llm._text.tokenizer import Tokenizer

END = SPECIAL_TOKENS[2]
EACH = "{% for call in message.tool_calls %}{% set f = call.function %}"
PAIRS = "{% for key, value in f.arguments.items() %}"
COMMA = "{{ '' if loop.last else ', ' }}{% endfor %}"
# What each writes for the calls of a message.
STYLES = {
    "tagged": EACH + '<call>{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
    "</call>{% endfor %}",
    "bare": "{{ raise_exception('one only') if message.tool_calls[1] }}" + EACH
    + '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}{% endfor %}',
    "listed": "<call>[" + EACH + '{"n": {{ loop.index0 }}, "tool": "{{ f.name }}", "with": '
    '{{ f.arguments | tojson }}, "id": "{{ call.id }}"}' + COMMA + "]",
    "elements": EACH + "<call>\n<f={{ f.name }}>\n" + PAIRS + "<p={{ key }}>\n"
    "{{ value if value is string else value | tojson }}\n</p>\n{% endfor %}</f>\n"
    "</call>{% endfor %}",
    "quoted": EACH + "<call>{{ f.name }}({% for key, value in f.arguments | dictsort %}{{ key }}:"
    "{{ '<q>' + value + '<q>' if value is string else value }}" + COMMA + ")</call>{% endfor %}",
}  # fmt: skip
SCHEMAS = {
    "find": {
        "type": "object",
        "properties": {
            "a_text": {"type": "string"},
            "b_count": {"anyOf": [{"type": "integer", "maximum": 9}, {"type": "null"}]},
            "c_unit": {"$ref": "#/$defs/unit"},
            "d_list": {"type": "array", "items": {"type": "number"}},
        },
        "required": ["a_text"],
        "$defs": {"unit": {"enum": ["km", "mi"]}},
    },
    "rest": {"type": "object", "properties": {}},
}
FULL = "find", {"a_text": 'é <b> "x"\n, y', "b_count": 7, "c_unit": "km", "d_list": [1.5, -2]}
CALLS = [FULL, ("find", {"a_text": "123"}), ("rest", {})]


def make_render(calls, shows_tools=True, shows_results=True):
    template = Template(
        "{{ tools | tojson }}" * shows_tools
        + "{% for message in messages"
        + " if message.role != 'tool'" * (not shows_results)
        + " %}<|im_start|>{{ message.role }}:{{ '<think></think>' if message.role == 'assistant' }}"
        "{{ message.content }}{% if message.tool_calls %}" + calls + "{% endif %}" + END + " "
        "{% endfor %}{{ '<|im_start|>assistant:' if add_generation_prompt }}"
    )
    return lambda messages, tools, begins: template.render(
        {"messages": messages, "tools": tools, "add_generation_prompt": begins}
    )


class Model:
    """A template and a tokenizer, to which the tags are special tokens or plain text."""

    def __init__(self, style, has_tokens):
        backend = make_tokenizer().backend_tokenizer
        backend.add_special_tokens(["<call>", "</call>", "<q>", "<think>", "</think>"] * has_tokens)
        self.tokenizer = Tokenizer(backend.to_str().encode)
        self.tokens = self.tokenizer.special_tokens
        self.render = make_render(STYLES[style])
        self.format = learn_format(self.render, self.tokens.values(), [END])
        self.grammars = Grammars(self.tokenizer, backend.get_vocab_size(), [2])
        self.reader = CallReader(self.format, SCHEMAS, self.tokens, is_required=False)

    def write(self, *calls):
        functions = [{"name": name, "arguments": arguments} for name, arguments in calls]
        turn = {"role": "assistant", "tool_calls": [{"id": "a1", "function": f} for f in functions]}
        return self.render([turn], [], False).partition("</think>")[2].partition(END)[0]

    def read(self, text):
        content, calls = self.reader.read(text)
        return content, [(name, json.loads(arguments)) for name, arguments in calls]

    def make_writer(self):
        return GrammarWriter(self.format, {text: id for id, text in self.tokens.items()})

    def allows(self, grammar, text):
        matcher = self.grammars.compile(grammar)
        try:
            return [matcher.accept(id) for id in self.tokenizer.encode(text + END)][-1]
        except rushlight.Error:
            return False


@pytest.fixture(scope="module", params=[(s, tokens) for s in STYLES for tokens in (True, False)])
def model(request):
    return Model(*request.param)


def test_calls_are_read_as_the_template_writes_them(model):
    for call in CALLS:
        assert model.read(f"Let me see.\n{model.write(call)}") == ("Let me see.", [call])
    if model.format.between is not None:
        assert model.read(model.write(*CALLS)) == ("", CALLS)
    else:
        with pytest.raises(rushlight.Error, match="one only"):
            model.write(*CALLS)


def test_what_is_no_call_stays_content(model):
    whole = model.write(FULL)
    for text in ["Hello.", whole[: whole.index("km")], model.write(("unknown", {}))]:
        assert model.read(text) == (text, [])


def test_the_grammar_forces_a_call_that_fits(model):
    def allows(*calls, several=True):
        grammar = model.make_writer().write_required(SCHEMAS, several)
        return model.allows(grammar, "<think></think>" + model.write(*calls))

    assert all(allows(call) for call in CALLS)
    for wrong in [{"b_count": 10}, {"c_unit": "m"}, {"e_other": 1}]:
        assert not allows(("find", {"a_text": "x"} | wrong))
    assert not allows(("find", {})) and not allows(("unknown", {})) and not allows()
    if model.format.between is not None:
        assert allows(*CALLS) and not allows(*CALLS, several=False)


def test_an_optional_call_must_fit_once_it_has_begun(model):
    grammar = model.make_writer().write_optional(SCHEMAS, True, model.reader.mark, None, {2})
    before = "<think>Hm.</think>Well, "
    assert model.allows(grammar, before) and model.allows(grammar, before + model.write(FULL))
    assert not model.allows(grammar, before + model.write(("find", {})))
    number = {"type": "number"}
    grammar = model.make_writer().write_optional(SCHEMAS, True, model.reader.mark, number, {2})
    assert model.allows(grammar, "12") and model.allows(grammar, model.write(FULL))
    assert not model.allows(grammar, "Well")


def test_a_keyword_that_a_format_cannot_enforce_is_refused():
    schemas = {"f": {"properties": {"text": {"type": "string", "maxLength": 3}}}}
    with pytest.raises(rushlight.Error, match="'maxLength' is not supported"):
        Model("elements", True).make_writer().write_required(schemas, True)


def test_literals_are_read_in_the_templates_own_syntax():
    text = "<call>find(a_text:<q>x<q>, d_list:[{k:<q>]<q>}, {'é\\n': None}, True])</call>"
    expected = {"a_text": "x", "d_list": [{"k": "]"}, {"é\n": None}, True]}
    assert Model("quoted", True).read(text) == ("", [("find", expected)])


def test_a_template_that_drops_or_alters_anything_has_no_format():
    tagged = STYLES["tagged"]
    for render in [
        make_render(""),
        make_render(STYLES["elements"].replace("value if", "value | escape if")),
        make_render(tagged, shows_tools=False),
        make_render(tagged, shows_results=False),
    ]:
        assert learn_format(render, SPECIAL_TOKENS, [END]) is None


def test_the_convention_keeps_tools_calls_and_results():
    call = {"function": {"name": "find", "arguments": FULL[1]}}
    results = [{"role": "tool", "content": text} for text in ("first", "second")]
    asking = {"role": "user", "content": [{"type": "text", "text": "Where?"}]}
    messages = [asking, {"role": "assistant", "content": "", "tool_calls": [call, call]}, *results]
    question, answer, result = convention.rewrite(messages, [{"function": {"name": "find"}}])
    assert '{"name": "find"}' in question["content"] and question["content"].endswith("Where?")
    calls = CallReader(convention.FORMAT, SCHEMAS, {}, False).read(answer["content"])[1]
    assert [json.loads(each.arguments) for each in calls] == [FULL[1]] * 2
    assert result["role"] == "user" and all(
        each["content"] in result["content"] for each in results
    )
