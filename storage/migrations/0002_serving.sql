ALTER TABLE runs ADD COLUMN followed INTEGER NOT NULL DEFAULT 0;
CREATE INDEX runs_by_tenant ON runs (tenant, created_at);
CREATE INDEX runs_by_user ON runs (tenant, user_id, created_at);

CREATE TABLE events (
    run_key TEXT NOT NULL REFERENCES runs (key),
    last_id BIGINT NOT NULL,
    body    BLOB NOT NULL,             -- the events of one commit, as deflated lines of JSON
    PRIMARY KEY (run_key, last_id)
);

-- When the webhook should next be tried. NULL once it has been delivered.
ALTER TABLE requests ADD COLUMN announce_at DOUBLE PRECISION DEFAULT 0;
CREATE INDEX requests_open ON requests (created_at, id) WHERE decision IS NULL;
CREATE INDEX requests_to_announce ON requests (announce_at) WHERE decision IS NULL AND announce_at IS NOT NULL;
