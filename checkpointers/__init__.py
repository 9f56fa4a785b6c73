"""All SQL: checkpoints, runs and leases, the write ledger and requests."""
