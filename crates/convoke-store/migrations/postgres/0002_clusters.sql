-- Usage in more detail. A cost is partial if some calls had no price and others had one.
ALTER TABLE runs ADD COLUMN cache_write_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN reasoning_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN unpriced_calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN cache_write_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN reasoning_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN unpriced_calls BIGINT NOT NULL DEFAULT 0;

-- Format 1 wrote every usage in this form. Inside a string, its quotes would be escaped.
UPDATE tasks SET unpriced_calls = (
    SELECT count(*) FROM events WHERE events.run = tasks.run AND events.task = tasks.id
    AND body LIKE '%"usage":{"input_tokens":%,"cost":null}%'
    AND (body LIKE '{"type":"model_replied"%' OR body LIKE '{"type":"summarised"%' OR body LIKE '{"type":"wasted"%')
) WHERE input_tokens + output_tokens > 0;
UPDATE runs SET unpriced_calls = (SELECT coalesce(sum(unpriced_calls), 0) FROM tasks WHERE tasks.run = runs.id)
WHERE input_tokens + output_tokens > 0;

-- Each file that has used the store, under each `name` that it has had, from each machine and folder.
CREATE TABLE clusters (
    file  TEXT NOT NULL,
    name  TEXT NOT NULL,
    place TEXT NOT NULL,
    id    TEXT NOT NULL,
    PRIMARY KEY (file, name, place)
);

-- The cluster that a row belongs to. An empty one belongs to every cluster, as all rows of format 1 do.
ALTER TABLE runs ADD COLUMN cluster TEXT NOT NULL DEFAULT '';
ALTER TABLE signals ADD COLUMN cluster TEXT NOT NULL DEFAULT '';
ALTER TABLE tokens ADD COLUMN cluster TEXT NOT NULL DEFAULT '';
DROP INDEX runs_by_key;
CREATE UNIQUE INDEX runs_by_key ON runs (caller, key, cluster) WHERE key IS NOT NULL;
DROP INDEX signals_by_key;
CREATE UNIQUE INDEX signals_by_key ON signals (caller, key, cluster) WHERE key IS NOT NULL;
ALTER TABLE triggers ADD COLUMN cluster TEXT NOT NULL DEFAULT '', DROP CONSTRAINT triggers_pkey,
    ADD PRIMARY KEY (name, cluster);
ALTER TABLE couriers ADD COLUMN cluster TEXT NOT NULL DEFAULT '', DROP CONSTRAINT couriers_pkey,
    ADD PRIMARY KEY (seal, cluster);
ALTER TABLE owners ADD COLUMN cluster TEXT NOT NULL DEFAULT '';
ALTER TABLE memories ADD COLUMN cluster TEXT NOT NULL DEFAULT '';
DROP INDEX memories_once;
CREATE UNIQUE INDEX memories_once ON memories (caller, memory, md5(text), cluster);

-- The agents and workflows whose runs may hear it, as a JSON list. NULL is all.
ALTER TABLE signals ADD COLUMN targets TEXT;

-- Which task has heard which signal, so that one signal does not end two waits in a row.
CREATE TABLE heard (
    run    TEXT COLLATE "C" NOT NULL,
    signal BIGINT NOT NULL,
    task   TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (run, signal, task)
);
-- In format 1, a wait heard the earliest signal that it matched.
INSERT INTO heard SELECT DISTINCT * FROM (
    SELECT runs.id, min(signals.id), events.task FROM runs
    JOIN events ON events.run = runs.id AND events.body LIKE '{"type":"heard"%'
    JOIN tasks ON tasks.run = runs.id AND tasks.id = events.task
    JOIN signals ON signals.caller = runs.caller AND signals.id > runs.signal_id
        AND tasks.agent = 'wait_for ' || signals.name
        AND events.body = '{"type":"heard","payload":' || signals.payload || '}'
    WHERE runs.state != 'completed' GROUP BY runs.id, events.task, events.seq
) found;

-- The task that made an artifact, and the name that it gave it. `name` differs where several tasks gave one name.
ALTER TABLE artifacts ADD COLUMN task TEXT NOT NULL DEFAULT '';
ALTER TABLE artifacts ADD COLUMN given_name TEXT NOT NULL DEFAULT '';
UPDATE artifacts SET given_name = name;
CREATE INDEX artifacts_by_given_name ON artifacts (run, given_name, task);

ALTER TABLE runs ADD COLUMN warnings BIGINT NOT NULL DEFAULT 0;
UPDATE runs SET warnings = (SELECT count(*) FROM events WHERE run = runs.id AND body LIKE '{"type":"warned"%')
WHERE id IN (SELECT run FROM events WHERE body LIKE '{"type":"warned"%');

-- Who is signed in to the console, by the hash of their cookie.
CREATE TABLE sessions (
    hash  TEXT PRIMARY KEY,
    until BIGINT NOT NULL
);
