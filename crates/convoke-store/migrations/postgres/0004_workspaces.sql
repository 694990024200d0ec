-- A workspace is known by the id of the first run that used it. It lasts as long as some run names it.
ALTER TABLE runs ADD COLUMN workspace TEXT COLLATE "C";
CREATE INDEX runs_by_workspace ON runs (workspace) WHERE workspace IS NOT NULL;

-- A workspace's list of files. The empty path is its root. `kind` is file, folder or link.
CREATE TABLE workspace_entries (
    workspace TEXT COLLATE "C" NOT NULL,
    path      BYTEA NOT NULL,
    kind      TEXT NOT NULL,
    mode      BIGINT NOT NULL,
    size      BIGINT NOT NULL,
    modified  BIGINT NOT NULL,
    -- The hashes of a file's chunks with spaces between them, or a link's target.
    content   TEXT NOT NULL,
    PRIMARY KEY (workspace, path)
);

CREATE TABLE workspace_chunks (
    workspace TEXT COLLATE "C" NOT NULL,
    hash      TEXT COLLATE "C" NOT NULL,
    bytes     BYTEA NOT NULL,
    PRIMARY KEY (workspace, hash)
);

-- The skills' packages that a row of `definitions` refers to. Each package is a row of `definitions` too.
CREATE TABLE skill_packages (
    definitions TEXT COLLATE "C" NOT NULL,
    package     TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (definitions, package)
);

-- Fingerprints are searched by their starts.
ALTER TABLE message_keys ALTER COLUMN fingerprint TYPE TEXT COLLATE "C";

-- A fact's embedding, and the identity of the model that made it. They are filled in when the fact is first searched.
ALTER TABLE memories ADD COLUMN vector BYTEA;
ALTER TABLE memories ADD COLUMN vector_model TEXT;
