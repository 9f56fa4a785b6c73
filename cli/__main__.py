"""The entry point of the `handrail` command."""

import atexit
import gc
import sys


def main() -> None:
    # Most of a command's time goes to imports, whose objects are never garbage. Older generations must
    # then come round sooner, or a server would hold on to its finished runs.
    gc.set_threshold(50_000, 1, 1)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from handrail.cli.app import app

    app(prog_name="handrail")


if __name__ == "__main__":
    main()
