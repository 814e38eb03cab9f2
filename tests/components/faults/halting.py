"""Runs the command line in a fresh interpreter, which stops itself on entering a named function.

python -m tests.components.faults.halting MODULE:FUNCTION ARGUMENTS...
"""

import sys

from sidespin.cli.main import main
from tests.forked import halt_on_entering

halt_on_entering(sys.argv.pop(1))
main()
