-- Tables and columns take the names that the code uses.

ALTER TABLE lanes RENAME TO job_keys;
ALTER TABLE troubles RENAME TO failed_jobs;
ALTER TABLE sightings RENAME TO occurrences;
ALTER TABLE orders RENAME TO commands;
ALTER TABLE jobs RENAME lane TO job_key;
ALTER TABLE jobs RENAME trouble TO failed_job;
ALTER TABLE failed_jobs RENAME lane TO job_key;
ALTER TABLE failed_jobs RENAME reading TO coverage;
ALTER TABLE failed_jobs RENAME sequel TO follow_up;
ALTER TABLE logs RENAME trouble TO failed_job;
ALTER TABLE test_reports RENAME trouble TO failed_job;
ALTER TABLE scans RENAME trouble TO failed_job;
ALTER TABLE occurrences RENAME trouble TO failed_job;
ALTER TABLE replays RENAME trouble TO failed_job;
DROP INDEX lanes_by_stem;
CREATE INDEX job_keys_by_stem ON job_keys (repo, source, workflow, stem);
DROP INDEX troubles_by_time;
CREATE INDEX failed_jobs_by_time ON failed_jobs (repo, at);
DROP INDEX troubles_by_scanner;
CREATE INDEX failed_jobs_by_scanner ON failed_jobs (scanner);
DROP INDEX troubles_awaiting_logs;
CREATE INDEX failed_jobs_awaiting_logs ON failed_jobs (repo, at) WHERE log_wanted;
DROP INDEX sightings_by_trouble;
CREATE INDEX occurrences_by_job ON occurrences (failed_job);

-- Sources that could not be read in full. `scope` is 'commit SHA', 'branch NAME' or 'repo'.
CREATE TABLE gaps (
    repo INTEGER NOT NULL, scope TEXT NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (repo, scope, record)
) WITHOUT ROWID;

-- Flake history is kept by family. Both columns are filled when the logs are scanned again.

ALTER TABLE failed_jobs ADD families BLOB NOT NULL DEFAULT x'';
ALTER TABLE occurrences ADD family INTEGER;
-- Read by other rules from a log that is gone. Its `family` then stands for its test, or else its line.
ALTER TABLE occurrences ADD outdated INTEGER NOT NULL DEFAULT 0;
CREATE INDEX occurrences_by_family ON occurrences (repo, family, at);

-- Heads that landed unchanged, from `at` on. `landing` is the branch commit, where one names the pull request.
CREATE TABLE landed_heads (sha INTEGER PRIMARY KEY, at INTEGER NOT NULL, landing INTEGER);
CREATE INDEX commits_by_pull ON commits (repo, pr) WHERE pr IS NOT NULL;
INSERT OR IGNORE INTO unsettled SELECT sha FROM heads;

-- The names of the statuses that stand for a job of another CI system, as JSON.
ALTER TABLE jobs ADD reported_as TEXT;
-- What has been read of other CI systems' builds on a commit. `retry_at` is null once there is nothing more to read.
CREATE TABLE builds (sha INTEGER PRIMARY KEY, retry_at INTEGER, record TEXT NOT NULL);
CREATE INDEX unread_builds ON builds (retry_at) WHERE retry_at IS NOT NULL;

-- The search covers a failure's message and excerpt too. They are filled in when the logs are scanned again.
ALTER TABLE signatures ADD details TEXT NOT NULL DEFAULT '';
DROP TRIGGER forget_signature_words;
DROP TABLE signature_words;
CREATE VIRTUAL TABLE signature_words USING fts5(test, text, details);
INSERT INTO signature_words (rowid, test, text, details) SELECT id, test, text, details FROM signatures;
CREATE TRIGGER forget_signature_words AFTER DELETE ON signatures BEGIN
    DELETE FROM signature_words WHERE rowid = old.id;
END;
CREATE TRIGGER update_signature_words AFTER UPDATE OF details ON signatures BEGIN
    UPDATE signature_words SET details = new.details WHERE rowid = new.id;
END;

-- Stored JSON that did not parse, kept in case somebody wants to mend it.
CREATE TABLE unreadable (repo INTEGER NOT NULL, place TEXT NOT NULL, value);

-- Signatures that a change of rules replaced, which links may still name.
CREATE TABLE former_signatures (
    repo INTEGER NOT NULL, signature INTEGER NOT NULL, successor INTEGER NOT NULL,
    PRIMARY KEY (repo, signature)
) WITHOUT ROWID;
CREATE INDEX former_signatures_by_successor ON former_signatures (repo, successor);

-- One passing log of a job, null if it could not be had, and the lines that a failed log shares with it.
CREATE TABLE passing_logs (job_key INTEGER PRIMARY KEY, at INTEGER NOT NULL, gzip BLOB);
CREATE TABLE baselines (failed_job INTEGER PRIMARY KEY REFERENCES failed_jobs ON DELETE CASCADE, lines BLOB NOT NULL);

-- A check that has not been written has no digest.
UPDATE watches SET record = replace(record, '"checks":["",""]', '"checks":[null,null]');

-- The paths that a branch commit changes, as JSON. They are fetched for a breakage's suspects.
ALTER TABLE commits ADD files TEXT;
