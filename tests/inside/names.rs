//! What is read out of job names and commit messages.

use crate::model::{Commit, RepoName, Time, landing, shards};

#[test]
fn shards_are_one_job_and_platforms_are_not() {
    let families: [(&[&str], &[bool]); 9] = [
        (&["test (2, 3)", "test (1, 3)", "test (3, 3)"], &[true, true, true]),
        (&["test (py3.9, 2, 2)", "test (py3.9, 1, 2)", "test (py3.8, 2, 2)"], &[true, true, false]),
        (&["e2e shard 4/8", "e2e shard 1/6"], &[true, true]),
        (&["unit (3 of 4)", "unit (1 of 4)"], &[true, true]),
        (&["spec-part-7", "spec-part-2"], &[true, true]),
        (&["test (2, 18)", "test (1, 18)", "test (2, 20)", "test (1, 20)"], &[true, true, false, false]),
        (&["compile (8)", "compile (11)"], &[true, false]),
        (&["jdk (8, 11)", "jdk (11, 17)"], &[true, false]),
        (&["ubuntu-22.04", "ubuntu-24.04"], &[true, false]),
    ];
    for (names, same) in families {
        assert_eq!(shards::same_job(names[0], names), same, "{names:?}");
    }
}

#[test]
fn a_landing_names_its_pull_request() {
    let repo: RepoName = "acme/shop".parse().unwrap();
    for (message, pr) in [
        ("Merge pull request #12 from dev/topic", Some(12)),
        ("Add tax (#12)\n\nSee (#13)", Some(12)),
        ("Add tax\n\nPull Request resolved: https://github.com/Acme/Shop/pull/12", Some(12)),
        ("Add tax (#12)\n\nPull Request resolved: https://github.com/other/shop/pull/12", None),
        ("Mention #12", None),
    ] {
        assert_eq!(landing::landed_pull(&repo, message), pr, "{message}");
    }
}

#[test]
fn the_revert_of_a_revert_is_a_landing_that_can_be_reverted_again() {
    let messages = [
        "Add tax (#1)",
        "Revert \"Add tax (#1)\" (#2)\n\nThis reverts commit 0000000.",
        "Revert \"Revert \"Add tax (#1)\" (#2)\" (#3)\n\nThis reverts commit 1111111.",
        "Revert \"Revert \"Revert \"Add tax (#1)\" (#2)\" (#3)\"",
    ];
    let commit = |(index, message): (usize, &str)| Commit {
        sha: index.to_string().repeat(40).parse().unwrap(),
        branch: "main".into(),
        at: Time(index as i64),
        parent: None,
        author: None,
        message: message.into(),
    };
    let commits: Vec<Commit> = messages.into_iter().enumerate().map(commit).collect();
    let reverts = landing::reverts(&"acme/shop".parse().unwrap(), &commits);
    let found: Vec<_> =
        reverts.iter().map(|it| (it.sha.short(), it.landed.short(), it.pr, it.title.as_str())).collect();
    assert_eq!(found, [("1111111", "0000000", Some(1), "add tax"), ("3333333", "2222222", Some(3), "add tax")]);
}
