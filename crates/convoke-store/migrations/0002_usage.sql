-- Usage in more detail. A cost is partial if some calls had no price and others had one.
ALTER TABLE runs ADD COLUMN cache_write_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN reasoning_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN unpriced_calls INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN cache_write_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN reasoning_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN unpriced_calls INTEGER NOT NULL DEFAULT 0;

-- Format 1 wrote every usage in this form. Inside a string, its quotes would be escaped.
UPDATE tasks SET unpriced_calls = (
    SELECT count(*) FROM events WHERE events.run = tasks.run AND events.task = tasks.id
    AND body LIKE '%"usage":{"input_tokens":%,"cost":null}%'
    AND (body LIKE '{"type":"model_replied"%' OR body LIKE '{"type":"summarised"%' OR body LIKE '{"type":"wasted"%')
) WHERE input_tokens + output_tokens > 0;
UPDATE runs SET unpriced_calls = (SELECT coalesce(sum(unpriced_calls), 0) FROM tasks WHERE tasks.run = runs.id)
WHERE input_tokens + output_tokens > 0;
