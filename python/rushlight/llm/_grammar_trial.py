"""Tries a grammar in a process of its own before this one compiles it.

llguidance overflows the stack on a long chain of references, and works without end on some
patterns. A thread can be neither saved from the one nor stopped in the other. The child runs this
file.
"""

import hashlib
import os
import resource
import signal
import subprocess
import sys
import threading

_SECONDS = 1
# A fraction of a thread's usual stack, so that what fits here is safe there.
_STACK_BYTES = 1 << 20
_MEMORY_BYTES = 1 << 30
_MOST_REMEMBERED = 1024

_passed: set[bytes] = set()
# Many at once would take the cores from the model.
_places = threading.Semaphore(2)


def is_affordable(grammar: str) -> bool:
    """Whether compiling it ends within the limits. It may still end in an error."""
    import llguidance

    data = grammar.encode()
    if (digest := hashlib.sha256(data).digest()) in _passed:
        return True
    packages = os.path.dirname(llguidance.__path__[0])
    with _places:
        command = [sys.executable, "-I", "-S", __file__, packages]
        done = subprocess.run(command, input=data, capture_output=True, check=False)
    if done.returncode < 0:
        return False
    if done.returncode:
        raise RuntimeError(f"the trial of a grammar fails: {done.stderr.decode()[-500:]}")
    if len(_passed) >= _MOST_REMEMBERED:
        _passed.clear()
    _passed.add(digest)
    return True


def _lower_limit(kind: int, most: int) -> None:
    soft, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (most if soft == resource.RLIM_INFINITY else min(most, soft), hard))


def _try(grammar: str) -> None:
    import llguidance

    tokenizer = llguidance.LLTokenizer("byte")
    _lower_limit(resource.RLIMIT_CORE, 0)
    _lower_limit(resource.RLIMIT_STACK, _STACK_BYTES)
    _lower_limit(resource.RLIMIT_DATA, _MEMORY_BYTES)
    # It counts the CPU's time, so a busy machine refuses no more than an idle one.
    signal.setitimer(signal.ITIMER_PROF, _SECONDS)
    llguidance.LLMatcher(tokenizer, grammar, log_level=0).compute_bitmask()


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    _try(sys.stdin.buffer.read().decode())
