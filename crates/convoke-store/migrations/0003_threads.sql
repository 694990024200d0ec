-- Each run is one turn of a thread. A thread is known by its cluster, caller, user and name.
-- `user_name` is empty for a request with no user. `visible` is the request's list of targets as JSON, or empty.
ALTER TABLE runs ADD COLUMN user_name TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN visible TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN turn INTEGER NOT NULL DEFAULT 1;
UPDATE runs SET thread = id WHERE thread IS NULL;
UPDATE runs SET turn = numbered.turn
FROM (SELECT id, row_number() OVER (PARTITION BY caller, thread ORDER BY id) AS turn FROM runs) numbered
WHERE runs.id = numbered.id AND numbered.turn > 1;
DROP INDEX runs_by_thread;
CREATE INDEX runs_by_thread ON runs (caller, user_name, thread, turn);
CREATE INDEX runs_unfinished_by_thread ON runs (caller, user_name, thread, turn) WHERE ended_at IS NULL;
DROP INDEX runs_by_key;
CREATE UNIQUE INDEX runs_by_key ON runs (caller, key, cluster, user_name) WHERE key IS NOT NULL;

-- How many messages a run has been sent, and how many of those it has read or passed on to `next_run`.
ALTER TABLE runs ADD COLUMN messages INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN messages_taken INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN next_run TEXT;
-- 1 from when a person cancels the run until it is retried.
ALTER TABLE runs ADD COLUMN canceled INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET canceled = 1 WHERE state = 'canceled';

-- A signal with a user reaches only that user's runs.
ALTER TABLE signals ADD COLUMN user_name TEXT NOT NULL DEFAULT '';
DROP INDEX signals_by_key;
CREATE UNIQUE INDEX signals_by_key ON signals (caller, key, cluster, user_name) WHERE key IS NOT NULL;

-- A run as later turns are shown it, when its journal had `seq` events. A row never changes.
CREATE TABLE past_turns (
    run  TEXT NOT NULL,
    seq  INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (run, seq)
) STRICT;

-- The notes that a run made on its thread's turns up to `through`. The other columns are copied from the run.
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

-- The idempotency keys of messages, and the run that each message went to.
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
