"""A server's default limits, apart from it so that `--help` need not import it."""

MAX_BODY_BYTES = 1_000_000
MAX_RUNS = 1000
