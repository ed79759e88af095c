"""The executable `rushlight` hands its commands for language models to this module."""

import sys

from ._commands import main

sys.exit(main(sys.argv[1:]))
