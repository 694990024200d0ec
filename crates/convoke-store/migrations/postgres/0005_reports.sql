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
