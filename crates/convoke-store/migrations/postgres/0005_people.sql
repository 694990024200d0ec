-- A run's request, messages and answer, in the form in which they are searched.
CREATE TABLE run_texts (
    run  TEXT COLLATE "C" PRIMARY KEY,
    text TEXT NOT NULL
);

-- What each agent of a run has spent on each model. Calls without a price are left out of `cost`.
CREATE TABLE model_usage (
    run            TEXT COLLATE "C" NOT NULL,
    agent          TEXT NOT NULL,
    model          TEXT NOT NULL,
    tokens         BIGINT NOT NULL,
    cost           DOUBLE PRECISION,
    unpriced_calls BIGINT NOT NULL,
    PRIMARY KEY (run, agent, model)
);

-- A session now holds its token, encrypted, since a long one does not fit in a cookie.
DROP TABLE sessions;
CREATE TABLE sessions (
    hash   TEXT PRIMARY KEY,
    until  BIGINT NOT NULL,
    sealed BYTEA NOT NULL
);

-- The process that does a job which only one may do at a time, such as sending notices.
CREATE TABLE duties (
    cluster TEXT NOT NULL,
    name    TEXT NOT NULL,
    owner   TEXT NOT NULL,
    PRIMARY KEY (cluster, name)
);

-- The entries of `notify`, as `serve` last read them. `address` is a hash. `kinds` and `targets` are JSON lists.
CREATE TABLE notice_addresses (
    cluster TEXT NOT NULL,
    address TEXT NOT NULL,
    place   BIGINT NOT NULL,
    kinds   TEXT NOT NULL,
    targets TEXT,
    PRIMARY KEY (cluster, address)
);

-- The notices that have not been delivered. Each is added in the commit of its event, which is at `seq`.
CREATE TABLE notices (
    cluster  TEXT NOT NULL,
    address  TEXT NOT NULL,
    run      TEXT COLLATE "C" NOT NULL,
    seq      BIGINT NOT NULL,
    kind     TEXT NOT NULL,
    due_at   BIGINT NOT NULL,
    refusals BIGINT NOT NULL,
    PRIMARY KEY (run, seq, address)
);
CREATE INDEX notices_due ON notices (cluster, address, due_at);

-- What a chat channel has received and what it owes. A record with no `body` is done, and only prevents a repeat.
CREATE TABLE channel_records (
    cluster TEXT NOT NULL,
    channel TEXT NOT NULL,
    kind    TEXT NOT NULL,
    id      TEXT NOT NULL,
    time    BIGINT NOT NULL,
    body    TEXT,
    PRIMARY KEY (cluster, channel, kind, id)
);
CREATE INDEX channel_records_open ON channel_records (cluster, channel, kind, time) WHERE body IS NOT NULL;
