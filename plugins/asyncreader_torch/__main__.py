"""Runs a script as `python` would, after `install()`."""

import os
import runpy
import sys

from ._install import install

_USAGE = "usage: python -m asyncreader_torch (SCRIPT | -m MODULE) [ARGUMENT ...]"


def main() -> None:
    is_module = sys.argv[1:2] == ["-m"]
    arguments = sys.argv[1 + is_module :]
    if not arguments or arguments[0].startswith("-"):
        sys.exit(_USAGE)
    if not (is_module or os.path.exists(arguments[0])):
        sys.exit(f"There is no script {arguments[0]!r}.\n{_USAGE}")
    install()
    sys.argv[:] = arguments
    if is_module:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(arguments[0]))
    runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")


if __name__ == "__main__":
    main()
