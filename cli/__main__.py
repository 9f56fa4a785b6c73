"""The entry point of the `handrail` command."""

import atexit
import gc
import sys

from handrail.core.gc_tuning import THRESHOLDS


def main() -> None:
    # Most of a command's time goes to imports, whose objects are never garbage.
    gc.set_threshold(*THRESHOLDS)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from handrail.cli.app import app

    app(prog_name="handrail")


if __name__ == "__main__":
    main()
