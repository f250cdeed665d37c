//! What is read out of job names and commit messages.

use crate::model::directives::{IssueDirectives, name_and_class};
use crate::model::{Commit, Issue, Pull, RepoName, Time, landing, shards};
use crate::testing::{DEFAULTS, mutations};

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
        pr: None,
        files: None,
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

#[test]
fn no_message_reverts_itself_and_every_job_is_its_own_shard() {
    let good = "Revert \"[reland] Back out \"D12: test (1, 2) shard 3/4 (#5)\"\"\n* __->__ #7\nThis reverts commit 1111111.\nError pattern: /a(b|c)+def/";
    let repo = "acme/shop".parse().unwrap();
    for text in mutations(good, 1_000) {
        let commit = |digit: &str| Commit {
            pr: None,
            files: None,
            sha: digit.repeat(40).parse().unwrap(),
            branch: "main".into(),
            at: Time(0),
            parent: None,
            author: None,
            message: text.clone(),
        };
        assert!(landing::reverts(&repo, &[commit("1"), commit("2")]).iter().all(|revert| revert.sha != revert.landed));
        let pull = Pull {
            number: 7,
            target: "gh/dev/1/base".into(),
            title: text.clone(),
            body: text.clone(),
            ..Pull::default()
        };
        assert!(landing::identity(&repo, &pull).is_none_or(|identity| identity.prs[0] == 7));
        assert!(!pull.ghstack_neighbours().0.contains(&7));
        assert!(shards::same_job(&text, &[&text, good])[0]);
        assert!(text.contains(name_and_class(&text).0));
        let labels = vec!["skipped".to_owned(), "known issue".to_owned()];
        let (title, body) = (format!("DISABLED {text}"), text.clone());
        let issue = Issue {
            number: 1,
            title,
            labels,
            opened_at: Time(0),
            body,
            closed_at: None,
            at: None,
            author_can_write: false,
            may_be_edited: false,
            flake: None,
        };
        assert!((1..=2).contains(
            &IssueDirectives::new(&[issue], &DEFAULTS.config.verdicts.labels, Vec::new()).at(Time(0)).count()
        ));
    }
}
