-- Apart from `runs`, so that neither a listing nor a lease's update has to go through them.
CREATE TABLE run_data (
    run_key TEXT PRIMARY KEY REFERENCES runs (key),
    input   BLOB NOT NULL,
    outcome BLOB                       -- output, results and error
);
INSERT INTO run_data SELECT key, input, outcome FROM runs;
ALTER TABLE runs DROP COLUMN input;
ALTER TABLE runs DROP COLUMN outcome;

-- The beginning of the input.
ALTER TABLE runs ADD COLUMN preview BLOB;
-- The names of the models that were passed to `compile`.
ALTER TABLE runs ADD COLUMN given_models BLOB;
-- How often it has been taken from a dead owner since its last step.
ALTER TABLE runs ADD COLUMN takeovers INTEGER NOT NULL DEFAULT 0;
-- People to erase from it when it ends.
ALTER TABLE runs ADD COLUMN erasing BLOB;

-- The path of the `for_each` item that made the call.
ALTER TABLE ledger ADD COLUMN item TEXT NOT NULL DEFAULT '';
-- For a repeat, the slot of the write whose result it was given.
ALTER TABLE ledger ADD COLUMN repeats TEXT;
-- The flow that made the call has asked to be undone.
ALTER TABLE ledger ADD COLUMN abandoned INTEGER NOT NULL DEFAULT 0;
DROP INDEX ledger_by_call;
CREATE INDEX ledger_by_call ON ledger (run_key, digest, item);

CREATE INDEX business_keys_by_holder ON business_keys (run_key, slot);
CREATE TABLE business_key_rules (
    tool      TEXT NOT NULL,
    arguments BLOB NOT NULL,           -- the names in `once_per`
    flow_name TEXT NOT NULL,
    PRIMARY KEY (tool, arguments, flow_name)
);

-- Calls and their results, which tools' rules read.
CREATE TABLE calls (
    run_key  TEXT NOT NULL REFERENCES runs (key),
    tool     TEXT NOT NULL,
    visit    TEXT NOT NULL,            -- the path of the visit that made it
    slot     TEXT NOT NULL,            -- without the visit
    sequence INTEGER NOT NULL,         -- within the tool and the visit
    body     BLOB NOT NULL,            -- deflated JSON
    PRIMARY KEY (run_key, tool, visit, slot)
);

-- The key of the seals on its graph state.
ALTER TABLE runs ADD COLUMN seal_key TEXT;
-- For a run inside another graph: that graph's checkpoint, and the path of nodes to it.
ALTER TABLE runs ADD COLUMN origin TEXT;
