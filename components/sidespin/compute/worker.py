"""Starts a worker of the local Ray, as Ray's `setup_worker.py` does, but without a further interpreter.

That would lose what the fork server has imported. sidespin's runtime environments hold only variables.
"""

import argparse
import json
import os
import runpy
import sys
import tempfile

if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context", dest="context", default="{}")
    parser.add_argument("--language")
    options, rest = parser.parse_known_args()
    os.environ.update(json.loads(options.context).get("env_vars", {}))
    tempfile.tempdir = None
    sys.argv = [argument for argument in rest if argument not in ("-s", "-S")]  # Those were for Python.
    runpy.run_path(sys.argv[0], run_name="__main__")
