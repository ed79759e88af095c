"""The flags of the commands, with the conventions of those that the executable parses."""

import argparse
import math
from collections.abc import Callable
from typing import Any, NoReturn, cast, get_args

from ... import _native
from ..._errors import Error
from .._loading import Flags, Quantization, load
from .._model import Model
from .._options import Options
from .output import write

_EXAMPLES = """examples:
  rushlight generate openai-community/gpt2 --prompt="Once upon a time" --max-tokens=40
  rushlight chat HuggingFaceTB/SmolLM2-135M-Instruct --quantize=q8_0
  rushlight serve model.gguf --port=8000
  rushlight save model.gguf -o model.rush

In flag names, _ and - are alike. The exit status is 0 for success, 1 for a fault in the model or
its data, and 2 for wrong usage."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(message.removeprefix("argument "), "usage")

    def _print_message(self, message: str, file: Any = None) -> None:
        write(message)


def _number(kind: type, least: float = 0, most: float = math.inf) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            if least <= (number := kind(text)) <= most and number != math.inf:
                return number
        except ValueError:
            pass
        bounds = f"from {least} up" if most == math.inf else f"from {least} to {most}"
        raise argparse.ArgumentTypeError(
            f"it takes a {'whole ' if kind is int else ''}number {bounds}, not '{text}'"
        )

    return read


def _ids(text: str) -> list[int]:
    return [_number(int)(word) for word in text.replace(",", " ").split()]


def _text(text: str) -> str:
    # Python gives each byte that it could not decode as a surrogate.
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise argparse.ArgumentTypeError("the text is not UTF-8")
    return text


def _add_model_flags(command: _Parser) -> None:
    command.add_argument(
        "model",
        metavar="MODEL",
        help="a name on the Hugging Face hub, a folder, a GGUF file, a saved .rush file, or a "
        "sharktank export with --parameters",
    )
    add = command.add_argument_group("model").add_argument
    add("--quantize", type=str.lower, choices=get_args(Quantization), help="shrink float weights")
    add("--parameters", metavar="[SCOPE=]FILE", action="append", help="an export's weights")
    add("--tokenizer", metavar="PATH", help="a folder, tokenizer.json or GGUF file to take it from")
    add(
        "--activations",
        choices=["exact", "int8"],
        help="int8 (default) lets matmuls with quantised weights round their other operand",
    )
    add("-O", dest="level", choices="0123", help="-O0 turns off fusion and rewriting")
    add = command.add_argument_group("machine").add_argument
    count: dict[str, Any] = {"type": _number(int, 1), "metavar": "N"}
    add("--threads", **count, help="default: RUSHLIGHT_THREADS, or the physical cores allowed")
    add("--cpu", metavar="NAME", help="host (default), x86-64-v3, x86-64-v4 or another LLVM name")
    add("--device", metavar="NAME", help="cpu, cuda or cuda:N; default: a saved model's, else cpu")
    add("--gpu", metavar="sm_NN", help="the GPU to compile for; default: that of --device")
    add("--tf32", action="store_true", default=None, help="let a GPU round f32 operands to TF32")
    add("--context", **count, help="the most tokens in a sequence; default: the model's limit")
    add("--cache-mb", **count, help="the most memory for keys and values; default: half the free")
    add("--reuse-tokens", type=_number(int), metavar="N", help="those kept of old prompts (2048)")


def _add_sampling_flags(command: _Parser) -> None:
    add = command.add_argument_group("tokens (the defaults are the model's own)").add_argument
    add("--max-tokens", type=_number(int), metavar="N", help="the most tokens to generate")
    add("--temperature", type=_number(float), metavar="T", help="0 is greedy")
    add("--top-k", type=_number(int), metavar="K", help="sample from the K likeliest; 0 for all")
    add("--top-p", type=_number(float, 0, 1), metavar="P", help="or those that add up to P")
    add("--min-p", type=_number(float, 0, 1), metavar="P", help="or those above P times the best")
    add("--repetition-penalty", type=_number(float), metavar="R", help="above 1 deters repeats")
    add("--seed", type=_number(int, 0, 2**64 - 1), metavar="N", help="default: anew each time")
    add("--stop", type=_text, action="append", metavar="TEXT", help="end before this; may repeat")
    add("--ignore-eos", action="store_true", help="go on past the tokens that end a text")
    add("--json", action="store_true", help="print each answer as one JSON object, with timings")


def _add_prompt_flags(command: _Parser) -> None:
    add = command.add_mutually_exclusive_group(required=True).add_argument
    add("--prompt", type=_text, metavar="TEXT", help="the text to continue")
    add("--prompt-file", metavar="FILE", help="the same from a file, or - for standard input")
    add("--prompt-ids", type=_ids, metavar="ID,...", dest="prompt", help="the same as token ids")


def _add_serving_flags(command: _Parser) -> None:
    add = command.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (%(default)s)")
    add("--port", type=_number(int, 0, 65535), default=8000, help="0 takes a free one (8000)")
    add("--api-key", metavar="KEY", help="needed beyond loopback; default: RUSHLIGHT_API_KEY")
    add("--name", type=_text, help="what clients call the model; default: MODEL")
    add("--max-batch", type=_number(int, 1), metavar="N", help="the most requests that run at once")
    add("--max-queue", type=_number(int), default=64, metavar="N", help="the most that wait (64)")


def _make_commands() -> dict[str, _Parser]:
    summaries = {
        "generate": "Continues a prompt as it is, and prints what follows it.",
        "chat": "Answers each line of standard input, through the model's chat template.",
        "serve": "Serves the model by OpenAI's protocol.",
        "save": "Writes the model as one .rush file, which needs no PyTorch.",
    }
    commands = {
        name: _Parser(
            prog=f"rushlight {name}",
            usage="%(prog)s MODEL [flags]",
            description=summary,
            epilog=_EXAMPLES,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        for name, summary in summaries.items()
    }
    for name, command in commands.items():
        command.set_defaults(command=name)
        command.add_argument("--version", action="version", version=f"rushlight {_native.version}")
        _add_model_flags(command)
    _add_prompt_flags(commands["generate"])
    commands["chat"].add_argument("--system", type=_text, metavar="TEXT", help="the system message")
    _add_sampling_flags(commands["generate"])
    _add_sampling_flags(commands["chat"])
    _add_serving_flags(commands["serve"])
    commands["save"].add_argument("-o", dest="output", metavar="FILE", required=True)
    return commands


def _normalize(arguments: list[str], command: _Parser) -> list[str]:
    """Spells flags with `-`, and joins each to its value, which may then start with a dash."""
    words: list[str] = []
    rest = iter(arguments)
    for word in rest:
        if word == "--":
            return [*words, word, *rest]
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            name = name.replace("_", "-")
            action = command._option_string_actions.get(name)
            if action and action.nargs != 0 and not equals:
                equals, value = next((("=", following) for following in rest), ("", ""))
            word = name + equals + value
        words.append(word)
    return words


def parse(arguments: list[str]) -> argparse.Namespace:
    commands = _make_commands()
    if not arguments or arguments[0] not in commands:
        raise Error(f"the commands for language models are {', '.join(commands)}", "usage")
    command = commands[arguments[0]]
    return command.parse_args(_normalize(arguments[1:], command))


def _select(flags: argparse.Namespace, keywords: type) -> dict[str, Any]:
    return {name: value for name, value in vars(flags).items() if name in keywords.__annotations__}


def load_model(flags: argparse.Namespace) -> Model:
    return load(flags.model, optimize=flags.level != "0", **_select(flags, Flags))


def get_options(flags: argparse.Namespace) -> Options:
    return cast(Options, _select(flags, Options))
