-- A workspace is known by the id of the first run that used it. It lasts as long as some run names it.
ALTER TABLE runs ADD COLUMN workspace TEXT;
CREATE INDEX runs_by_workspace ON runs (workspace) WHERE workspace IS NOT NULL;

-- A workspace's list of files. The empty path is its root. `kind` is file, folder or link.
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

-- The skills' packages that a row of `definitions` refers to. Each package is a row of `definitions` too.
CREATE TABLE skill_packages (
    definitions TEXT NOT NULL,
    package     TEXT NOT NULL,
    PRIMARY KEY (definitions, package)
) STRICT;

-- A fact's embedding, and the identity of the model that made it. They are filled in when the fact is first searched.
ALTER TABLE memories ADD COLUMN vector BLOB;
ALTER TABLE memories ADD COLUMN vector_model TEXT;
