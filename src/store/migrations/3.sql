-- What started a run and what cut a job short, as `Trigger` and `Interruption`, from GitHub's words for them.

ALTER TABLE events ADD trigger INTEGER NOT NULL DEFAULT 0;
INSERT OR IGNORE INTO events (name) SELECT DISTINCT event FROM runs WHERE event IS NOT NULL;
UPDATE events SET trigger = CASE name
    WHEN 'push' THEN 1 WHEN 'schedule' THEN 2 WHEN 'merge_group' THEN 3 WHEN 'pull_request' THEN 4
    WHEN 'pull_request_head' THEN 5 WHEN 'pull_request_target' THEN 6 WHEN 'workflow_dispatch' THEN 7 WHEN 'dynamic' THEN 7
    ELSE 8 END;
ALTER TABLE runs ADD trigger INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET trigger = (SELECT trigger FROM events WHERE name = event) WHERE event IS NOT NULL;

ALTER TABLE failed_jobs ADD interruption INTEGER;
UPDATE failed_jobs AS t SET interruption = CASE
    WHEN instr(details, 'was not acquired by Runner') OR instr(details, 'while awaiting a runner') THEN 1
    WHEN instr(details, 'has exceeded the maximum execution time') THEN 0
    WHEN instr(details, 'The strategy configuration was canceled because') OR instr(details, 'The job was canceled because') THEN 2
    WHEN instr(details, 'Canceling since a higher priority') THEN 3
    WHEN (SELECT conclusion FROM jobs WHERE sha = t.sha AND job_key = t.job_key AND id = t.job) = 5 THEN 0 END;
DROP INDEX jobs_by_time;
CREATE INDEX jobs_by_time ON jobs (job_key, completed_at, conclusion, event) WHERE completed_at IS NOT NULL;

-- Shards are told from the names on a commit, and not from every name on record.
DROP INDEX job_keys_by_stem;
ALTER TABLE job_keys DROP COLUMN stem;

-- Links name the signatures of today's rules only.
DROP TABLE former_signatures;

-- Counts the news about a commit, so that a fetch clears only what it has seen.
ALTER TABLE fetches ADD generation INTEGER NOT NULL DEFAULT 0;
-- Changes whenever a job is scanned or must be scanned again, so that a scan of older output is not saved. It is
-- random because a deleted job's id is used again.
ALTER TABLE failed_jobs ADD scan_version INTEGER NOT NULL DEFAULT 0;
CREATE TRIGGER first_scan_version AFTER INSERT ON failed_jobs BEGIN
    UPDATE failed_jobs SET scan_version = random() WHERE id = new.id;
END;
CREATE TRIGGER next_scan_version AFTER UPDATE OF scanner ON failed_jobs BEGIN
    UPDATE failed_jobs SET scan_version = random() WHERE id = new.id;
END;

-- A retry that is under way has one list of re-runs, and one refusal.
UPDATE commands SET record = json_set(
    json_remove(record, '$.stage.retrying.builds', '$.stage.retrying.build_refusal'),
    '$.stage.retrying.reruns', json((SELECT json_group_array(json(value)) FROM (
        SELECT value FROM json_each(record, '$.stage.retrying.reruns')
        UNION ALL SELECT value FROM json_each(record, '$.stage.retrying.builds')))),
    '$.stage.retrying.refusal', json(iif(record ->> '$.stage.retrying.refusal' IS NULL,
        record -> '$.stage.retrying.build_refusal', json_object('git_hub_refused', record ->> '$.stage.retrying.refusal'))))
WHERE iif(json_valid(record), json_type(record, '$.stage.retrying') = 'object', 0);

-- What a job that passed did, in brief. `outline` is null where its log could not be had.
CREATE TABLE outlines (
    job_key INTEGER NOT NULL,
    sha INTEGER NOT NULL,
    job INTEGER NOT NULL,
    version INTEGER NOT NULL,
    outline BLOB,
    PRIMARY KEY (job_key, sha, job)
);
CREATE INDEX outlines_by_sha ON outlines (sha);

-- Saved answers were masked by fewer patterns. They are only a cache.
DELETE FROM responses;

-- The names that a repository had before.
CREATE TABLE former_names (name TEXT PRIMARY KEY COLLATE NOCASE, repo INTEGER NOT NULL);

-- The commits about which a history file said something. Retention leaves them alone.
CREATE TABLE imported (sha INTEGER PRIMARY KEY);
INSERT INTO imported SELECT s.id FROM state t JOIN shas s ON s.repo = t.repo WHERE t.key = 'imported_until' AND (
    NOT EXISTS (SELECT 1 FROM fetches WHERE sha = s.id AND at > 0)
    OR EXISTS (SELECT 1 FROM jobs j JOIN job_keys k ON k.id = j.job_key WHERE j.sha = s.id AND k.source != ''));

-- For finding the stored runs that a list no longer has.
CREATE INDEX runs_by_time ON runs (at);

-- A build that was refused with a redirect is worth reading again.
UPDATE builds SET retry_at = 0, record = replace(record, '"is_complete":true', '"is_complete":false')
WHERE record LIKE '%leads away from%';

-- When retention first saw it.
ALTER TABLE unreadable ADD at INTEGER;

-- Answers are dated by the last poll.
INSERT OR IGNORE INTO state SELECT repo, 'polled', json_object('at', value ->> '$', 'good_for', '45m')
FROM state WHERE key = 'runs_read' AND json_valid(value);

-- Whether an issue by somebody without write access was edited after its label was never asked. It is now, in the next poll.
UPDATE issues SET record = json_set(record, '$.may_be_edited', json('true'))
WHERE repo IN (SELECT repo FROM state WHERE key = 'issues_read')
    AND iif(json_valid(record), record ->> 'author_can_write' IS NOT 1, 0);
DELETE FROM state WHERE key = 'issues_read';

UPDATE watches SET record = json_set(record, '$.has_passed_check', json('true'))
WHERE iif(json_valid(record), record ->> '$.checks[0]' LIKE '%-allow', 0);

-- A refusal to enqueue that was never posted has become untrue.
UPDATE commands SET record = replace(record, '{"replying":"merge_queue"}', '"acknowledged"') WHERE NOT done;

-- The default branch's files, to find the one of which a tool printed only the end. They are kept by their names.
CREATE TABLE file_lists (repo INTEGER PRIMARY KEY, at INTEGER NOT NULL);
CREATE TABLE files (repo INTEGER NOT NULL, name TEXT NOT NULL, path TEXT NOT NULL, PRIMARY KEY (repo, name, path)) WITHOUT ROWID;
