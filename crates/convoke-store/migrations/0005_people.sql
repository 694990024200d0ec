-- A run's request, messages and answer, in the form in which they are searched.
CREATE TABLE run_texts (
    run  TEXT PRIMARY KEY,
    text TEXT NOT NULL
) STRICT;

-- What each agent of a run has spent on each model. Calls without a price are left out of `cost`.
CREATE TABLE model_usage (
    run            TEXT NOT NULL,
    agent          TEXT NOT NULL,
    model          TEXT NOT NULL,
    tokens         INTEGER NOT NULL,
    cost           REAL,
    unpriced_calls INTEGER NOT NULL,
    PRIMARY KEY (run, agent, model)
) STRICT, WITHOUT ROWID;

-- A session now holds its token, encrypted, since a long one does not fit in a cookie.
DROP TABLE sessions;
CREATE TABLE sessions (
    hash   TEXT PRIMARY KEY,
    until  INTEGER NOT NULL,
    sealed BLOB NOT NULL
) STRICT;

-- The process that does a job which only one may do at a time, such as sending notices.
CREATE TABLE duties (
    cluster TEXT NOT NULL,
    name    TEXT NOT NULL,
    owner   TEXT NOT NULL,
    PRIMARY KEY (cluster, name)
) STRICT;

-- The entries of `notify`, as `serve` last read them. `address` is a hash. `kinds` and `targets` are JSON lists.
CREATE TABLE notice_addresses (
    cluster TEXT NOT NULL,
    address TEXT NOT NULL,
    place   INTEGER NOT NULL,
    kinds   TEXT NOT NULL,
    targets TEXT,
    PRIMARY KEY (cluster, address)
) STRICT;

-- The notices that have not been delivered. Each is added in the commit of its event, which is at `seq`.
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

-- What a chat channel has received and what it owes. A record with no `body` is done, and only prevents a repeat.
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
