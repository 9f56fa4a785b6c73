-- Written for SQLite; postgres.py translates the few words that differ. Times are seconds since the epoch.
-- Whatever users, models or tools wrote is stored as bytes, because text columns cannot hold all of it.

CREATE TABLE flows (
    digest TEXT PRIMARY KEY,
    body   BLOB NOT NULL               -- its path, and the text of it and its sub-flows
);

CREATE TABLE runs (
    key           TEXT PRIMARY KEY,    -- ours, and the thread id of the run's checkpoints
    tenant        TEXT NOT NULL,
    id            TEXT NOT NULL,       -- the caller's
    user_id       TEXT NOT NULL,
    thread        TEXT,
    flow_name     TEXT NOT NULL,
    flow_digest   TEXT NOT NULL REFERENCES flows (digest),
    grants        BLOB NOT NULL,       -- permissions and claims
    input         BLOB NOT NULL,
    direct        INTEGER NOT NULL,    -- opened by flow.graph, whose caller advances it
    status        TEXT NOT NULL,
    epoch         INTEGER NOT NULL,
    lease_until   DOUBLE PRECISION NOT NULL,
    due_at        DOUBLE PRECISION,    -- when a worker should next look at it
    resumptions   INTEGER NOT NULL DEFAULT 0,
    furthest_step INTEGER NOT NULL DEFAULT 0,
    forked        INTEGER NOT NULL DEFAULT 0,
    bindings      BLOB,                -- the tools that wildcards and versions stand for
    outcome       BLOB,                -- output, results and error
    model_calls   INTEGER NOT NULL DEFAULT 0,
    tool_calls    INTEGER NOT NULL DEFAULT 0,
    input_tokens  BIGINT NOT NULL DEFAULT 0,
    output_tokens BIGINT NOT NULL DEFAULT 0,
    cost          DOUBLE PRECISION NOT NULL DEFAULT 0,
    worked        DOUBLE PRECISION NOT NULL DEFAULT 0,
    created_at    DOUBLE PRECISION NOT NULL,
    updated_at    DOUBLE PRECISION NOT NULL,
    UNIQUE (id, tenant)
);
CREATE INDEX runs_by_age ON runs (created_at);
CREATE INDEX runs_due ON runs (flow_name, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE threads (
    tenant     TEXT NOT NULL,
    id         TEXT NOT NULL,
    user_id    TEXT NOT NULL,
    latest_run TEXT NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX runs_by_thread ON runs (tenant, thread, created_at) WHERE thread IS NOT NULL;

CREATE TABLE checkpoints (
    thread_id TEXT NOT NULL,
    namespace TEXT NOT NULL,
    id        TEXT NOT NULL,
    parent_id TEXT,
    is_change INTEGER NOT NULL,        -- the body holds only what differs from the parent
    encoding  TEXT NOT NULL,
    body      BLOB NOT NULL,
    PRIMARY KEY (thread_id, namespace, id)
);

CREATE TABLE checkpoint_writes (
    thread_id     TEXT NOT NULL,
    namespace     TEXT NOT NULL,
    checkpoint_id TEXT NOT NULL,
    task_id       TEXT NOT NULL,
    position      INTEGER NOT NULL,
    task_path     TEXT NOT NULL,
    channel       TEXT NOT NULL,
    encoding      TEXT NOT NULL,
    body          BLOB NOT NULL,
    PRIMARY KEY (thread_id, namespace, checkpoint_id, task_id, position)
);

CREATE TABLE ledger (
    run_key    TEXT NOT NULL REFERENCES runs (key),
    slot       TEXT NOT NULL,          -- node path, visit, item and position
    sequence   INTEGER NOT NULL,
    tool       TEXT NOT NULL,          -- the logical name, the same for all versions
    digest     TEXT NOT NULL,          -- of the tool and its validated arguments
    composite  INTEGER NOT NULL,       -- its parts have rows of their own
    state      TEXT NOT NULL,
    attempt    INTEGER NOT NULL,
    call       BLOB NOT NULL,          -- arguments, version, node, item and flow
    result     BLOB,
    started_at DOUBLE PRECISION NOT NULL,
    ended_at   DOUBLE PRECISION,
    PRIMARY KEY (run_key, slot)
);
CREATE INDEX ledger_in_order ON ledger (run_key, sequence);
CREATE INDEX ledger_by_call ON ledger (run_key, digest);

CREATE TABLE business_keys (
    key     TEXT PRIMARY KEY,          -- a digest of the tenant, the tool and its once_per arguments
    run_key TEXT NOT NULL,
    slot    TEXT NOT NULL
);

CREATE TABLE requests (
    id         TEXT PRIMARY KEY,
    run_key    TEXT NOT NULL REFERENCES runs (key),
    slot       TEXT NOT NULL,
    kind       TEXT NOT NULL,
    subject    TEXT,                   -- the tool, or the limit that was reached
    digest     TEXT,
    detail     BLOB NOT NULL,
    expires_at DOUBLE PRECISION,
    created_at DOUBLE PRECISION NOT NULL,
    decision   TEXT,                   -- NULL while it is open
    value      BLOB,
    decided_by TEXT,
    decided_at DOUBLE PRECISION,
    UNIQUE (run_key, slot, kind)
);
CREATE INDEX requests_by_call ON requests (run_key, digest);
CREATE INDEX requests_by_decision ON requests (run_key, decision, subject);

CREATE TABLE audit (
    run_key TEXT NOT NULL REFERENCES runs (key),
    at      DOUBLE PRECISION NOT NULL,
    ordinal INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    actor   TEXT NOT NULL,
    step    INTEGER,
    subject TEXT,
    outcome TEXT,
    seconds DOUBLE PRECISION,
    digest  TEXT,
    kept    BLOB,                      -- only the fields that a tool's `audit` names
    PRIMARY KEY (run_key, at, ordinal)
) WITHOUT ROWID;

CREATE TABLE memory (
    tenant     TEXT NOT NULL,
    user_id    TEXT NOT NULL,
    key        TEXT NOT NULL,
    value      BLOB NOT NULL,
    source     BLOB NOT NULL,
    updated_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION,
    PRIMARY KEY (tenant, user_id, key)
);
