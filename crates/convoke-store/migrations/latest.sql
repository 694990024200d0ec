-- The result of all the migrations. A test in `src/db/format.rs` writes this file.

CREATE TABLE format (
    version    INTEGER NOT NULL,
    written_by TEXT NOT NULL
) STRICT;

CREATE TABLE definitions (
    hash TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE runs (
    id            TEXT PRIMARY KEY,
    caller        TEXT NOT NULL,
    target        TEXT NOT NULL,
    key           TEXT,
    -- The hash of what was asked, to tell a repeated submission from a reused key.
    fingerprint   TEXT,
    thread        TEXT,
    definitions   TEXT NOT NULL REFERENCES definitions,
    -- The tools that its servers offered when it began.
    catalog       TEXT NOT NULL REFERENCES definitions,
    state         TEXT NOT NULL,
    input_tokens  INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    cached_tokens INTEGER NOT NULL DEFAULT 0,
    cost          REAL,
    created_at    INTEGER NOT NULL,
    ended_at      INTEGER,
    -- When it last began or ceased to wait for a person, or else began or ended.
    status_at     INTEGER NOT NULL,
    -- From when a worker has something to do for it. NULL while only news can move it.
    due_at        INTEGER,
    hops          INTEGER NOT NULL,
    last_seq      INTEGER NOT NULL DEFAULT 0,
    -- The latest event that the run's owner did not write itself.
    mail_seq      INTEGER NOT NULL DEFAULT 0,
    -- How far its last owner had read when it gave the run up.
    seen_seq      INTEGER NOT NULL DEFAULT 0,
    -- The latest signal from before the run began.
    signal_id     INTEGER NOT NULL,
    owner         TEXT,
    fence         INTEGER NOT NULL DEFAULT 0
, cache_write_tokens INTEGER NOT NULL DEFAULT 0, reasoning_tokens INTEGER NOT NULL DEFAULT 0, unpriced_calls INTEGER NOT NULL DEFAULT 0, cluster TEXT NOT NULL DEFAULT '', warnings INTEGER NOT NULL DEFAULT 0, user_name TEXT NOT NULL DEFAULT '', visible TEXT NOT NULL DEFAULT '', turn INTEGER NOT NULL DEFAULT 1, messages INTEGER NOT NULL DEFAULT 0, messages_taken INTEGER NOT NULL DEFAULT 0, next_run TEXT, canceled INTEGER NOT NULL DEFAULT 0, workspace TEXT) STRICT;

CREATE INDEX runs_by_caller ON runs (caller, id);

CREATE INDEX runs_due ON runs (due_at) WHERE due_at IS NOT NULL;

CREATE INDEX runs_unfinished ON runs (id) WHERE ended_at IS NULL;

CREATE TABLE events (
    run     TEXT NOT NULL,
    seq     INTEGER NOT NULL,
    time    INTEGER NOT NULL,
    task    TEXT NOT NULL,
    agent   TEXT NOT NULL,
    outside INTEGER NOT NULL,
    body    TEXT NOT NULL,
    -- The blob that holds the `needs` of a `for_each` item, which all the items share.
    needs   TEXT,
    PRIMARY KEY (run, seq)
) STRICT;

CREATE INDEX events_by_task ON events (run, task, seq);

CREATE TABLE tasks (
    run           TEXT NOT NULL,
    id            TEXT NOT NULL,
    seq           INTEGER NOT NULL,
    step          TEXT,
    agent         TEXT NOT NULL,
    state         TEXT NOT NULL,
    waiting_for   TEXT,
    since         INTEGER NOT NULL,
    created_at    INTEGER NOT NULL,
    attempt       INTEGER NOT NULL DEFAULT 1,
    -- The `task_ended` event, which holds the output.
    ended_seq     INTEGER,
    error         TEXT,
    input_tokens  INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    cached_tokens INTEGER NOT NULL DEFAULT 0,
    cost          REAL, cache_write_tokens INTEGER NOT NULL DEFAULT 0, reasoning_tokens INTEGER NOT NULL DEFAULT 0, unpriced_calls INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (run, id)
) STRICT, WITHOUT ROWID;

CREATE TABLE inbox (
    id         TEXT PRIMARY KEY,
    run        TEXT NOT NULL,
    task       TEXT NOT NULL,
    seq        INTEGER NOT NULL,
    call       TEXT,
    kind       TEXT NOT NULL,
    expires_at INTEGER,
    -- open, decided, or withdrawn once its task has no more use for a decision.
    status     TEXT NOT NULL,
    decided_by TEXT
) STRICT;

CREATE INDEX inbox_by_task ON inbox (run, task);

CREATE INDEX inbox_open ON inbox (run, seq) WHERE status = 'open';

CREATE TABLE blobs (
    run   TEXT NOT NULL,
    hash  TEXT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (run, hash)
) STRICT;

CREATE TABLE artifacts (
    run  TEXT NOT NULL,
    name TEXT NOT NULL,
    hash TEXT NOT NULL,
    size INTEGER NOT NULL, task TEXT NOT NULL DEFAULT '', given_name TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (run, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE locks (
    place   INTEGER PRIMARY KEY AUTOINCREMENT,
    name    TEXT NOT NULL,
    run     TEXT NOT NULL,
    task    TEXT NOT NULL,
    granted INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE INDEX locks_by_name ON locks (name, place);

CREATE INDEX locks_by_task ON locks (run, task);

CREATE TABLE signals (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    caller  TEXT NOT NULL,
    name    TEXT NOT NULL,
    payload TEXT NOT NULL,
    key     TEXT,
    -- A run that it triggers starts from this count, so that events cannot go round for ever.
    hops    INTEGER NOT NULL
, cluster TEXT NOT NULL DEFAULT '', targets TEXT, user_name TEXT NOT NULL DEFAULT '') STRICT;

CREATE INDEX signals_by_name ON signals (caller, name, id);

CREATE TABLE listeners (
    run      TEXT NOT NULL,
    task     TEXT NOT NULL,
    caller   TEXT NOT NULL,
    name     TEXT NOT NULL,
    listener TEXT NOT NULL,
    until    INTEGER,
    PRIMARY KEY (run, task)
) STRICT, WITHOUT ROWID;

CREATE INDEX listeners_by_name ON listeners (caller, name);

CREATE TABLE cache (
    key   TEXT PRIMARY KEY,
    value TEXT NOT NULL,
    until INTEGER NOT NULL
) STRICT;

CREATE VIRTUAL TABLE memory_terms USING fts5 (terms, tokenize = 'porter unicode61');

CREATE TABLE tokens (
    name       TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE,
    body       TEXT NOT NULL,
    revoked_at INTEGER
, cluster TEXT NOT NULL DEFAULT '') STRICT;

CREATE TABLE webhooks (
    run    TEXT NOT NULL,
    id     TEXT NOT NULL,
    sealed BLOB NOT NULL,
    -- The last event that has been delivered or given up on. NULL once the run's end has been.
    seen   INTEGER,
    PRIMARY KEY (run, id)
) STRICT;

CREATE INDEX webhooks_live ON webhooks (run) WHERE seen IS NOT NULL;

CREATE TABLE clusters (
    file  TEXT NOT NULL,
    name  TEXT NOT NULL,
    place TEXT NOT NULL,
    id    TEXT NOT NULL,
    PRIMARY KEY (file, name, place)
) STRICT;

CREATE TABLE triggers (
    name    TEXT NOT NULL,
    cause   TEXT NOT NULL,
    cursor  INTEGER NOT NULL,
    run     TEXT,
    cluster TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (name, cluster)
) STRICT;

CREATE TABLE memories (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    caller  TEXT NOT NULL,
    memory  TEXT NOT NULL,
    text    TEXT NOT NULL,
    agent   TEXT NOT NULL,
    run     TEXT NOT NULL,
    time    INTEGER NOT NULL,
    cluster TEXT NOT NULL DEFAULT '', vector BLOB, vector_model TEXT,
    UNIQUE (caller, memory, text, cluster)
) STRICT;

CREATE TABLE heard (
    run    TEXT NOT NULL,
    signal INTEGER NOT NULL,
    task   TEXT NOT NULL,
    PRIMARY KEY (run, signal, task)
) STRICT;

CREATE INDEX artifacts_by_given_name ON artifacts (run, given_name, task);

CREATE INDEX runs_by_thread ON runs (caller, user_name, thread, turn);

CREATE INDEX runs_unfinished_by_thread ON runs (caller, user_name, thread, turn) WHERE ended_at IS NULL;

CREATE UNIQUE INDEX runs_by_key ON runs (caller, key, cluster, user_name) WHERE key IS NOT NULL;

CREATE UNIQUE INDEX signals_by_key ON signals (caller, key, cluster, user_name) WHERE key IS NOT NULL;

CREATE TABLE past_turns (
    run  TEXT NOT NULL,
    seq  INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (run, seq)
) STRICT;

CREATE TABLE thread_summaries (
    run       TEXT PRIMARY KEY,
    cluster   TEXT NOT NULL,
    caller    TEXT NOT NULL,
    user_name TEXT NOT NULL,
    thread    TEXT NOT NULL,
    visible   TEXT NOT NULL,
    through   INTEGER NOT NULL,
    notes     TEXT NOT NULL
) STRICT;

CREATE INDEX summaries_by_thread ON thread_summaries (caller, user_name, thread, through);

CREATE TABLE message_keys (
    cluster     TEXT NOT NULL,
    caller      TEXT NOT NULL,
    user_name   TEXT NOT NULL,
    key         TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    run         TEXT NOT NULL,
    time        INTEGER NOT NULL,
    PRIMARY KEY (caller, user_name, key, cluster)
) STRICT;

CREATE INDEX message_keys_by_run ON message_keys (run);

CREATE INDEX message_keys_by_fingerprint ON message_keys (fingerprint, time);

CREATE INDEX runs_by_workspace ON runs (workspace) WHERE workspace IS NOT NULL;

CREATE TABLE workspace_entries (
    workspace TEXT NOT NULL,
    path      BLOB NOT NULL,
    kind      TEXT NOT NULL,
    mode      INTEGER NOT NULL,
    size      INTEGER NOT NULL,
    modified  INTEGER NOT NULL,
    -- The hashes of a file's chunks with spaces between them, or a link's target.
    content   TEXT NOT NULL,
    PRIMARY KEY (workspace, path)
) STRICT;

CREATE TABLE workspace_chunks (
    workspace TEXT NOT NULL,
    hash      TEXT NOT NULL,
    bytes     BLOB NOT NULL,
    PRIMARY KEY (workspace, hash)
) STRICT;

CREATE TABLE skill_packages (
    definitions TEXT NOT NULL,
    package     TEXT NOT NULL,
    PRIMARY KEY (definitions, package)
) STRICT;

CREATE TABLE run_texts (
    run  TEXT PRIMARY KEY,
    text TEXT NOT NULL
) STRICT;

CREATE TABLE model_usage (
    run            TEXT NOT NULL,
    agent          TEXT NOT NULL,
    model          TEXT NOT NULL,
    tokens         INTEGER NOT NULL,
    cost           REAL,
    unpriced_calls INTEGER NOT NULL,
    PRIMARY KEY (run, agent, model)
) STRICT, WITHOUT ROWID;

CREATE TABLE sessions (
    hash   TEXT PRIMARY KEY,
    until  INTEGER NOT NULL,
    sealed BLOB NOT NULL
) STRICT;

CREATE TABLE duties (
    cluster TEXT NOT NULL,
    name    TEXT NOT NULL,
    owner   TEXT NOT NULL,
    PRIMARY KEY (cluster, name)
) STRICT;

CREATE TABLE notice_addresses (
    cluster TEXT NOT NULL,
    address TEXT NOT NULL,
    place   INTEGER NOT NULL,
    kinds   TEXT NOT NULL,
    targets TEXT,
    PRIMARY KEY (cluster, address)
) STRICT;

CREATE TABLE notices (
    cluster  TEXT NOT NULL,
    address  TEXT NOT NULL,
    run      TEXT NOT NULL,
    seq      INTEGER NOT NULL,
    kind     TEXT NOT NULL,
    due_at   INTEGER NOT NULL,
    refusals INTEGER NOT NULL,
    PRIMARY KEY (run, seq, address)
) STRICT;

CREATE INDEX notices_due ON notices (cluster, address, due_at);

CREATE TABLE channel_records (
    cluster TEXT NOT NULL,
    channel TEXT NOT NULL,
    kind    TEXT NOT NULL,
    id      TEXT NOT NULL,
    time    INTEGER NOT NULL,
    body    TEXT,
    PRIMARY KEY (cluster, channel, kind, id)
) STRICT;

CREATE INDEX channel_records_open ON channel_records (cluster, channel, kind, time) WHERE body IS NOT NULL;
