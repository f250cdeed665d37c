-- Times are Unix seconds. Columns named sha, base, parent, previous and landed hold ids from `shas`.

PRAGMA application_id = 1953655143;

CREATE TABLE repos (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    github_id INTEGER,
    default_branch TEXT NOT NULL,
    private INTEGER,
    site TEXT
);
-- Cursors and roll-ups as JSON.
CREATE TABLE state (repo INTEGER NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (repo, key));

-- Interned values.

CREATE TABLE shas (id INTEGER PRIMARY KEY, repo INTEGER NOT NULL, sha TEXT NOT NULL, UNIQUE (repo, sha));
CREATE TABLE events (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE lanes (
    id INTEGER PRIMARY KEY,
    repo INTEGER NOT NULL,
    source TEXT NOT NULL,
    workflow TEXT NOT NULL,
    name TEXT NOT NULL,
    stem TEXT NOT NULL,
    first_seen INTEGER NOT NULL,
    UNIQUE (repo, source, workflow, name)
);
CREATE INDEX lanes_by_stem ON lanes (repo, source, workflow, stem);

-- What was observed.

CREATE TABLE commits (
    sha INTEGER NOT NULL,
    branch TEXT NOT NULL,
    repo INTEGER NOT NULL,
    at INTEGER NOT NULL,
    parent INTEGER,
    previous INTEGER, -- the parent, or else the commit before it in time
    pr INTEGER,       -- the pull request that it landed
    author TEXT,
    message TEXT NOT NULL,
    PRIMARY KEY (sha, branch)
);
CREATE INDEX commits_by_time ON commits (repo, branch, at, sha);
CREATE INDEX commits_by_previous ON commits (previous);

CREATE TABLE pulls (
    repo INTEGER NOT NULL,
    number INTEGER NOT NULL,
    at INTEGER NOT NULL,
    branch TEXT, -- null for a fork's
    author TEXT,
    closed_at INTEGER,
    record TEXT NOT NULL,
    PRIMARY KEY (repo, number, at)
);
CREATE INDEX pulls_by_branch ON pulls (repo, branch) WHERE branch IS NOT NULL;

CREATE TABLE heads (
    repo INTEGER NOT NULL,
    pr INTEGER NOT NULL,
    at INTEGER NOT NULL,
    sha INTEGER NOT NULL,
    queued INTEGER NOT NULL, -- made by a merge queue
    base INTEGER,
    patch TEXT,
    files TEXT,
    PRIMARY KEY (repo, pr, at, sha)
);
CREATE INDEX heads_by_sha ON heads (sha);

CREATE TABLE runs (
    sha INTEGER NOT NULL,
    id INTEGER NOT NULL,
    workflow TEXT NOT NULL,
    event TEXT,
    path TEXT,
    conclusion INTEGER,
    at INTEGER NOT NULL,
    has_jobs INTEGER NOT NULL,
    attempt INTEGER,
    updated_at INTEGER,
    PRIMARY KEY (sha, id)
) WITHOUT ROWID;

CREATE TABLE jobs (
    sha INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    id INTEGER NOT NULL,
    run INTEGER,
    event INTEGER,
    attempt INTEGER,
    conclusion INTEGER,
    started_at INTEGER,
    completed_at INTEGER,
    runner TEXT,
    url TEXT, -- null where it can be derived
    base INTEGER,
    trouble INTEGER,
    PRIMARY KEY (sha, lane, id)
) WITHOUT ROWID;
CREATE INDEX jobs_by_time ON jobs (lane, completed_at, conclusion) WHERE completed_at IS NOT NULL;

-- The rest of what is known about a job that ended badly. Few jobs do, so `jobs` stays narrow.
CREATE TABLE troubles (
    id INTEGER PRIMARY KEY,
    repo INTEGER NOT NULL,
    sha INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    job INTEGER NOT NULL,
    at INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    log_wanted INTEGER NOT NULL DEFAULT 0,
    scanner INTEGER, -- the hash under which the next three were derived; null until they are
    signatures BLOB NOT NULL DEFAULT x'',
    reading INTEGER NOT NULL DEFAULT 0,
    sequel TEXT,
    details TEXT NOT NULL,
    UNIQUE (sha, lane, job)
);
CREATE INDEX troubles_by_time ON troubles (repo, at);
CREATE INDEX troubles_by_scanner ON troubles (scanner);
CREATE INDEX troubles_awaiting_logs ON troubles (repo, at) WHERE log_wanted;

CREATE TABLE logs (trouble INTEGER PRIMARY KEY REFERENCES troubles ON DELETE CASCADE, gzip BLOB NOT NULL);
CREATE TABLE test_reports (
    trouble INTEGER PRIMARY KEY REFERENCES troubles ON DELETE CASCADE,
    scanner INTEGER NOT NULL,
    scan BLOB NOT NULL
);
CREATE TABLE artifacts (
    sha INTEGER NOT NULL,
    id INTEGER NOT NULL,
    run INTEGER NOT NULL,
    name TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    PRIMARY KEY (sha, id)
) WITHOUT ROWID;
CREATE TABLE issues (
    repo INTEGER NOT NULL, number INTEGER NOT NULL, at INTEGER NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (repo, number, at)
);
CREATE TABLE required_checks (
    repo INTEGER NOT NULL, branch TEXT NOT NULL, at INTEGER NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (repo, branch, at)
);
CREATE TABLE actions (
    repo INTEGER NOT NULL, sha INTEGER NOT NULL, at INTEGER NOT NULL, record TEXT NOT NULL,
    UNIQUE (sha, record)
);
CREATE INDEX actions_by_time ON actions (repo, at);
CREATE INDEX overrides_by_time ON actions (repo, at) WHERE record ->> 'kind' != 'retry';

-- What was derived.

CREATE TABLE scans (
    trouble INTEGER PRIMARY KEY REFERENCES troubles ON DELETE CASCADE,
    scanner INTEGER NOT NULL,
    from_log INTEGER NOT NULL,
    scan BLOB NOT NULL
);
CREATE TABLE sightings (
    repo INTEGER NOT NULL,
    signature INTEGER NOT NULL,
    at INTEGER NOT NULL,
    trouble INTEGER NOT NULL REFERENCES troubles ON DELETE CASCADE,
    retried INTEGER NOT NULL,
    PRIMARY KEY (repo, signature, at, trouble)
) WITHOUT ROWID;
CREATE INDEX sightings_by_trouble ON sightings (trouble);
-- One example of each distinct failure.
CREATE TABLE signatures (
    id INTEGER PRIMARY KEY,
    repo INTEGER NOT NULL,
    signature INTEGER NOT NULL,
    recognised INTEGER NOT NULL,
    rule TEXT NOT NULL,
    test TEXT,
    text TEXT NOT NULL,
    UNIQUE (repo, signature)
);
-- The search index of `signatures`, by its ids. It is filled in batches, so that saving a scan stays cheap.
CREATE VIRTUAL TABLE signature_words USING fts5(test, text, content = '', contentless_delete = 1);
CREATE TRIGGER forget_signature_words AFTER DELETE ON signatures BEGIN
    DELETE FROM signature_words WHERE rowid = old.id;
END;
CREATE TABLE reverts (
    sha INTEGER NOT NULL,
    landed INTEGER NOT NULL,
    repo INTEGER NOT NULL,
    at INTEGER NOT NULL,
    pr INTEGER,
    diff TEXT,
    title TEXT NOT NULL,
    PRIMARY KEY (landed, sha)
);
CREATE INDEX reverts_by_time ON reverts (repo, at);
-- Commits whose sequels, or whose place on their branch, must be derived again.
CREATE TABLE unsettled (sha INTEGER PRIMARY KEY);
CREATE TABLE replays (trouble INTEGER PRIMARY KEY REFERENCES troubles ON DELETE CASCADE, record BLOB NOT NULL);
CREATE TABLE snapshots (
    repo INTEGER NOT NULL, at INTEGER NOT NULL, scanner INTEGER NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (repo, at)
);

-- The bot's own books.

CREATE TABLE fetches (
    sha INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    complete INTEGER NOT NULL,
    stale INTEGER NOT NULL,
    revision INTEGER NOT NULL
);
CREATE INDEX stale_fetches ON fetches (sha) WHERE stale;
CREATE TABLE watches (repo INTEGER NOT NULL, pr INTEGER NOT NULL, record TEXT NOT NULL, PRIMARY KEY (repo, pr));
CREATE TABLE published (
    repo INTEGER NOT NULL, pr INTEGER NOT NULL, at INTEGER NOT NULL, sha INTEGER NOT NULL, record BLOB NOT NULL
);
CREATE INDEX published_by_pull ON published (repo, pr, at);
CREATE TABLE orders (
    repo INTEGER NOT NULL,
    comment INTEGER NOT NULL,
    line INTEGER NOT NULL,
    at INTEGER NOT NULL,
    done INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (repo, comment, line)
);
CREATE TABLE responses (url TEXT PRIMARY KEY, used_at INTEGER NOT NULL, etag TEXT NOT NULL, next TEXT, body BLOB NOT NULL);
