"""All SQL: runs and leases, calls and the write ledger, requests, the audit trail and memory."""
