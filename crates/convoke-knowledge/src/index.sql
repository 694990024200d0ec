-- `stamp` changes whenever the file may have, and `hash` only when its content has.
CREATE TABLE IF NOT EXISTS files (
    source TEXT PRIMARY KEY,
    stamp  TEXT NOT NULL,
    hash   TEXT NOT NULL,
    unread TEXT
) STRICT;
CREATE INDEX IF NOT EXISTS unread_files ON files (source) WHERE unread IS NOT NULL;

-- A file's passages have consecutive rows. `hash` is that of the text that is embedded.
CREATE TABLE IF NOT EXISTS passages (
    row      INTEGER PRIMARY KEY AUTOINCREMENT,
    id       TEXT NOT NULL UNIQUE,
    source   TEXT NOT NULL,
    location TEXT NOT NULL,
    headings TEXT NOT NULL,
    hash     TEXT NOT NULL,
    text     TEXT NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS passages_by_source ON passages (source);
CREATE INDEX IF NOT EXISTS passages_by_hash ON passages (hash);

-- What ranking reads of every passage, apart from its text so that it loads quickly.
CREATE TABLE IF NOT EXISTS entries (
    row      INTEGER PRIMARY KEY,
    length   INTEGER NOT NULL,
    is_latin INTEGER NOT NULL,
    vector   BLOB
) STRICT;
CREATE INDEX IF NOT EXISTS entries_without_vector ON entries (row) WHERE vector IS NULL;

-- Convoke splits the terms itself, and FTS5 only keeps their lists of passages.
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (terms, content = '', contentless_delete = 1, tokenize = 'ascii');
CREATE VIRTUAL TABLE IF NOT EXISTS term_counts USING fts5vocab (words, 'row');
CREATE VIRTUAL TABLE IF NOT EXISTS occurrences USING fts5vocab (words, 'instance');
