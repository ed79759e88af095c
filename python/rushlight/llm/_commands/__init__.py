"""The commands `generate`, `chat`, `serve` and `save`."""

import os
import signal
import warnings
from argparse import Namespace

from ..._errors import Error
from ..._native import set_messages_use_keywords
from .._console import print_to_stderr, report
from .._extra import needed_for
from .chat import chat
from .flags import load_model, parse
from .generate import generate

_SUCCESS, _FAULT, _WRONG_USAGE = 0, 1, 2


def _save(flags: Namespace) -> None:
    if not flags.output.endswith(".rush"):
        raise Error(f"-o {flags.output}: the name must end in .rush", "usage")
    if not os.access(os.path.dirname(flags.output) or ".", os.W_OK):
        raise Error(f"cannot write {flags.output}: its folder is missing or read-only")
    load_model(flags).save(flags.output)


def _serve(flags: Namespace) -> None:
    with needed_for("serve"):
        from .._server import Server

    server = Server(flags.host, flags.port, flags.api_key, flags.max_queue)
    server.run(load_model(flags), flags.name)


_COMMANDS = {"generate": generate, "chat": chat, "serve": _serve, "save": _save}


def main(arguments: list[str]) -> int:
    """Gives the exit status. Scripts rely on one, so nothing gets past this function."""
    set_messages_use_keywords(False)
    warnings.showwarning = lambda message, *_, **__: report(f"note: {message}")
    try:
        try:
            # The executable has held back Ctrl-C until now.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            flags = parse(arguments)
            _COMMANDS[flags.command](flags)
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        report("error: interrupted")
    except MemoryError:
        report("error: out of memory")
    except Error as error:
        # The compiler's diagnostics have labels of their own.
        print_to_stderr(f"{'' if error.diagnostics else 'rushlight: error: '}{error}")
        if error.kind == "usage":
            command = arguments[0] if arguments and arguments[0] in _COMMANDS else "generate"
            print_to_stderr(f"See 'rushlight {command} --help'.")
            return _WRONG_USAGE
    except Exception as error:
        report(f"internal error: {error!r}. This is a bug in Rushlight; please report it")
    else:
        return _SUCCESS
    return _FAULT
