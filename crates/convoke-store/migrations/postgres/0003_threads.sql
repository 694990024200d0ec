-- Each run is one turn of a thread. A thread is known by its cluster, caller, user and name.
-- `user_name` is empty for a request with no user. `visible` is the request's list of targets as JSON, or empty.
ALTER TABLE runs ADD COLUMN user_name TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN visible TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN turn BIGINT NOT NULL DEFAULT 1;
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
ALTER TABLE runs ADD COLUMN messages BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN messages_taken BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN next_run TEXT;
-- 1 from when a person cancels the run until it is retried.
ALTER TABLE runs ADD COLUMN canceled BIGINT NOT NULL DEFAULT 0;
UPDATE runs SET canceled = 1 WHERE state = 'canceled';

-- A signal with a user reaches only that user's runs.
ALTER TABLE signals ADD COLUMN user_name TEXT NOT NULL DEFAULT '';
DROP INDEX signals_by_key;
CREATE UNIQUE INDEX signals_by_key ON signals (caller, key, cluster, user_name) WHERE key IS NOT NULL;

-- A run as later turns are shown it, when its journal had `seq` events. A row never changes.
CREATE TABLE past_turns (
    run  TEXT COLLATE "C" NOT NULL,
    seq  BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (run, seq)
);

-- The notes that a run made on its thread's turns up to `through`. The other columns are copied from the run.
CREATE TABLE thread_summaries (
    run       TEXT COLLATE "C" PRIMARY KEY,
    cluster   TEXT NOT NULL,
    caller    TEXT NOT NULL,
    user_name TEXT NOT NULL,
    thread    TEXT NOT NULL,
    visible   TEXT NOT NULL,
    through   BIGINT NOT NULL,
    notes     TEXT NOT NULL
);
CREATE INDEX summaries_by_thread ON thread_summaries (caller, user_name, thread, through);

-- The idempotency keys of messages, and the run that each message went to.
CREATE TABLE message_keys (
    cluster     TEXT NOT NULL,
    caller      TEXT NOT NULL,
    user_name   TEXT NOT NULL,
    key         TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    run         TEXT COLLATE "C" NOT NULL,
    time        BIGINT NOT NULL,
    PRIMARY KEY (caller, user_name, key, cluster)
);
CREATE INDEX message_keys_by_run ON message_keys (run);
CREATE INDEX message_keys_by_fingerprint ON message_keys (fingerprint, time);

-- Models' text as it streams, for readers on other machines. Losing it in a crash loses nothing of a run.
CREATE UNLOGGED TABLE live_text (
    id      BIGSERIAL PRIMARY KEY,
    run     TEXT COLLATE "C" NOT NULL,
    reply   TEXT NOT NULL,
    origin  TEXT NOT NULL,
    is_last BOOLEAN NOT NULL,
    time    BIGINT NOT NULL,
    body    TEXT NOT NULL
);
CREATE INDEX live_text_by_run ON live_text (run, id);

-- Whether a name fits one of a JSON list of patterns with `*` and `?`. On SQLite, Convoke supplies this function.
CREATE FUNCTION matches_any(TEXT, TEXT) RETURNS BOOLEAN LANGUAGE sql IMMUTABLE AS $$
    SELECT EXISTS (
        SELECT FROM json_array_elements_text($1::json) pattern
        WHERE $2 LIKE translate(regexp_replace(pattern, '([%_!])', '!\1', 'g'), '*?', '%_') ESCAPE '!'
    )
$$;
