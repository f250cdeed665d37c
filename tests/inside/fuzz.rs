//! Feeds the parsers seeded mutations of good input. `TRIAGER_FUZZ=N` makes N times as many.

use fastrand::Rng;

use super::story::*;
use crate::config::Settings;
use crate::model::teaching::{Teachings, name_and_class};
use crate::model::{Commit, Issue, Pull, Time, landing, shards};
use crate::store::Store;

const PIECES: [&str; 24] = [
    "\"",
    "'",
    "`",
    "(",
    ")",
    "#",
    "é",
    "😀",
    "\n",
    "\r",
    " ",
    "\u{a0}",
    "\0",
    "/",
    ":",
    ".",
    "-1",
    "0",
    "18446744073709551616",
    "9223372036854775807",
    "null",
    "[]",
    "9999-12-30T00:00:00Z",
    "-009000-01-01T00:00:00Z",
];

fn mutations(good: &str, count: u64) -> impl Iterator<Item = String> + '_ {
    let factor: u64 = std::env::var("TRIAGER_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    (0..count * factor).map(move |seed| {
        let (mut random, mut text) = (Rng::with_seed(seed), good.chars().collect::<Vec<_>>());
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=text.len());
            // Replacing a whole word or number keeps more of the input well formed.
            let word = text[start..].iter().take_while(|c| c.is_alphanumeric()).count();
            let end = text.len().min(start + if random.bool() { word } else { random.usize(..4) });
            let other = random.usize(..=text.len());
            let copied: Vec<char> = text[other..].iter().take(random.usize(..20)).copied().collect();
            text.splice(
                start..end,
                if random.u8(..4) == 0 { copied } else { PIECES[random.usize(..PIECES.len())].chars().collect() },
            );
        }
        text.into_iter().collect()
    })
}

#[test]
fn a_history_file_is_judged_or_refused_by_name() {
    let mut story = Story::new();
    story.main(&[None, Some(TAX)]);
    story.issue(90, "DISABLED test_a (m.C)", "skipped", "Platforms: mac");
    story.fail(TAX);
    for text in mutations(&story.text(), 150) {
        let store = Store::scratch().unwrap();
        match import(&store, text.as_bytes()) {
            Err(fault) => assert!(fault.to_string().contains("history.jsonl"), "{fault:#}\n{text}"),
            Ok(imported) => {
                crate::intake::settle(&store, &DEFAULTS.scanner).unwrap();
                let replayed = crate::judge::replay::backtest(&store, imported.repo, &DEFAULTS, &|_, _| ()).unwrap();
                assert!(replayed.len() <= text.matches("\"job\"").count(), "{text}");
            }
        }
    }
}

#[test]
fn a_config_is_read_or_refused_by_name() {
    let good = "repos = ['a/b']\n[poll]\ninterval = '5m'\n[verdicts]\nwaivers = [{ job = 'a', until = 2027-01-31, reason = 'b' }]";
    for text in mutations(good, 100) {
        if let Err(fault) = Settings::parse(&text, "my.toml") {
            assert!(fault.to_string().starts_with("my.toml:"), "{fault}");
        }
    }
}

#[test]
fn no_message_reverts_itself_and_every_job_is_its_own_shard() {
    let good = "Revert \"[reland] Back out \"D12: test (1, 2) shard 3/4 (#5)\"\"\n* __->__ #7\nThis reverts commit 1111111.\nError pattern: /a(b|c)+def/";
    let repo = "acme/shop".parse().unwrap();
    for text in mutations(good, 1_000) {
        let commit = |digit: &str| Commit {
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
        };
        assert!((1..=2).contains(&Teachings::new(&[issue], &DEFAULTS.config.verdicts.labels).at(Time(0)).count()));
    }
}
