-- The seconds for which a job waited for a runner, where its CI system says so.
ALTER TABLE jobs ADD waited INTEGER;

-- What ran in the week from `start`. A row is deleted when one of its jobs changes, and made again by the next roll-up.
CREATE TABLE weeks (repo INTEGER NOT NULL, start INTEGER NOT NULL, record BLOB NOT NULL, PRIMARY KEY (repo, start));

-- A line that says only that something failed. It can be searched for, and needs no rule.
ALTER TABLE signatures ADD generic INTEGER NOT NULL DEFAULT 0;
