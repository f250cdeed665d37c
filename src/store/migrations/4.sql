-- The seconds for which a job waited for a runner, where its CI system says so.
ALTER TABLE jobs ADD waited INTEGER;

-- What ran in the week from `start`. A row is deleted when one of its jobs changes, and made again by the next roll-up.
CREATE TABLE weeks (repo INTEGER NOT NULL, start INTEGER NOT NULL, record BLOB NOT NULL, PRIMARY KEY (repo, start));

-- A line that says only that something failed. It can be searched for, and needs no rule.
ALTER TABLE signatures ADD generic INTEGER NOT NULL DEFAULT 0;

-- The jobs that passed and whose logs were asked for. `scanner` is null until one is read, and a log is kept only if it hides something.
CREATE TABLE passing_scans (
    id INTEGER PRIMARY KEY,
    repo INTEGER NOT NULL,
    job_key INTEGER NOT NULL,
    sha INTEGER NOT NULL,
    job INTEGER NOT NULL,
    at INTEGER NOT NULL,
    scanner INTEGER,
    gzip BLOB,
    UNIQUE (job_key, sha, job)
);
CREATE INDEX passing_scans_by_sha ON passing_scans (sha);
CREATE INDEX passing_scans_with_logs ON passing_scans (repo, scanner) WHERE gzip IS NOT NULL;

-- What passed on a retry in such a job, or was set aside by `triager run`.
CREATE TABLE hidden_failures (
    scan INTEGER NOT NULL,
    repo INTEGER NOT NULL,
    family INTEGER NOT NULL,
    signature INTEGER NOT NULL,
    at INTEGER NOT NULL,
    test TEXT,
    is_bare INTEGER NOT NULL, -- the runner named the test, and not its error
    set_aside INTEGER NOT NULL,
    failure BLOB NOT NULL,
    PRIMARY KEY (scan, family)
);
CREATE INDEX hidden_failures_by_family ON hidden_failures (repo, family, at);
CREATE INDEX hidden_failures_by_test ON hidden_failures (repo, test, at) WHERE is_bare;
CREATE TRIGGER forget_hidden_failures AFTER DELETE ON passing_scans BEGIN
    DELETE FROM hidden_failures WHERE scan = old.id;
END;

CREATE INDEX signatures_by_test ON signatures (repo, test) WHERE test IS NOT NULL;

-- These two answers now list names, so one that was still to be sent is worked out again.
UPDATE commands SET record = json_set(record, '$.stage', 'acknowledged') WHERE json_valid(record)
    AND coalesce(record -> '$.stage.replying.no_such_failed_job', record -> '$.stage.replying.ambiguous_job') IS NOT NULL;
