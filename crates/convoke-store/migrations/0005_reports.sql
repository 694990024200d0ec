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
