"""The entry point of the `handrail` command."""

import atexit
import gc
import sys

# Imports and runs make little garbage, yet with 1,000 runs at once, looking for it takes half the CPU.
# Older generations come round sooner in return, or a busy server would hold on to its finished runs.
GC_THRESHOLDS = 50_000, 1, 1


def main() -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from handrail.cli.app import app

    app(prog_name="handrail")


if __name__ == "__main__":
    main()
