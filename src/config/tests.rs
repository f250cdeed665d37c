//! The config file: its faults, its encodings, and the defaults that describe it.

use crate::config::{DEFAULTS, Settings};
use crate::model::Span;
use crate::testing::mutations;

fn fault(text: &str) -> String {
    Settings::parse(text, "my.toml").err().unwrap().to_string()
}

#[test]
fn a_fault_is_reported_with_its_position() {
    for (text, start) in [
        ("\n[poll]\nintervall = \"5m\"", "my.toml:3:1: unknown field `intervall`"),
        ("[poll]\ninterval = \"soon\"", "my.toml:2:12: \"soon\" is not a length of time"),
        ("poll.interval = \"0s\"", "my.toml:1:17: \"0s\" is too short"),
        ("repos = [\"shop\"]", "my.toml:1:"),
        ("[verdicts]\nmax_real_excused = 2", "my.toml:2:20: 2 is not a share"),
        ("post = ", "my.toml:1:"),
    ] {
        assert!(fault(text).starts_with(start), "{}", fault(text));
    }
}

#[test]
fn every_bad_rule_is_reported_at_once() {
    let rule = |id: &str| format!("[[rules.add]]\nid = \"{id}\"\nkind = \"infra\"\npattern = \"unclosed (\"\n");
    let text = fault(&(rule("my.one") + &rule("my.two")));
    assert!(text.contains("my.toml:4:11: rule `my.one`") && text.contains("my.toml:8:11: rule `my.two`"), "{text}");
}

#[test]
fn credentials_in_an_address_are_refused_and_not_shown() {
    let text = fault("github.api_url = \"https://me:hunter2@github.example\"");
    assert!(text.contains("must not hold") && !text.contains("hunter2"), "{text}");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = "\u{feff}# é\r\n\r\n[poll]\r\ninterval = \"5m\"\r\n";
    for bytes in [
        text.as_bytes().to_vec(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        b"# \xe9\npoll.interval = '5m'".to_vec(),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let poll = Settings::load(file.path()).unwrap().config.poll;
        assert_eq!((poll.interval.0, poll.history), (Span(300), Span(90 * 86_400)));
    }
}

#[test]
fn a_section_lies_over_wider_ones_and_over_the_file() {
    let text = "check.name = 'top'\nrules.disable = ['infra.dns']\n\
        [repo.'acme/*']\nretry.per_hour = 1\npost = false\n\
        [repo.'acme/web-*']\nretry.per_hour = 2\nretry.auto = true\n\
        [repo.'Acme/Web-Shop']\npost = true\nrules.disable = []\n\
        [repo.'other/*']\ncheck.name = 'theirs'";
    let mut settings = Settings::parse(text, "my.toml").unwrap();
    (settings.config.post, settings.config.db) = (true, "flag.db".into());
    for (repo, expected) in [
        ("acme/web-shop", (true, 2, true, "top", false)),
        ("acme/web-blog", (false, 2, true, "top", true)),
        ("acme/tools", (false, 1, false, "top", true)),
        ("other/tools", (true, 10, false, "theirs", true)),
        ("third/tools", (true, 10, false, "top", true)),
    ] {
        let Settings { config: it, scanner, .. } = settings.for_repo(&repo.parse().unwrap());
        let shares_scanner = std::sync::Arc::ptr_eq(&scanner, &settings.scanner);
        assert_eq!((it.post, it.retry.per_hour, it.retry.auto, &*it.check.name, shares_scanner), expected, "{repo}");
        assert_eq!(it.db, settings.config.db);
    }
}

#[test]
fn a_fault_in_a_section_is_placed() {
    for (text, expected) in [
        ("[repo.'a/b']\ndb = 'x'", "my.toml:2:1: `db` cannot be set for one repository"),
        ("[repo.'a/b']\ngithub.api_url = 'x'", "my.toml:2:8: `github.api_url` cannot be set"),
        ("[repo.'a/b']\ncheck.mood = 1", "my.toml:2:7: unknown field `mood`"),
        ("[repo.'a/b']\nrules.disable = ['no.such']", "my.toml:2:19: rule `no.such`"),
        ("[repo.'a/b']\n[repo.'A/B']", "two sections"),
        ("[repo.'*/b']", "my.toml:1:7: \"*/b\" is not a repository name"),
        ("repo = 'a/b'", "my.toml:1:8: expected a section"),
    ] {
        assert!(fault(text).contains(expected), "{}", fault(text));
    }
}

#[test]
fn the_judging_keys_survive_a_trip_through_text() {
    let waiver =
        "verdicts.waivers = [{ job = 'a*', until = 2027-01-31, reason = 'why' }]\nrules.disable = ['infra.dns']";
    let settings = Settings::parse(waiver, "my.toml").unwrap();
    let again = Settings::parse(&settings.judging_text().unwrap(), "again").unwrap();
    assert_eq!((again.config.verdicts, again.scanner.hash()), (settings.config.verdicts, settings.scanner.hash()));
}

/// The keys that a table accepts, as its refusal of another lists them.
fn keys_of(table: &str) -> Vec<String> {
    let header = if table.is_empty() { String::new() } else { format!("[{table}]\n") };
    let refusal = fault(&format!("{header}no_such_key = 1"));
    let keys =
        refusal.split('`').skip(3).step_by(2).map(|key| format!("{table}.{key}").trim_start_matches('.').to_owned());
    let is_table = |key: &String| DEFAULTS.lines().any(|line| line == format!("[{key}]"));
    keys.flat_map(|key| if is_table(&key) { keys_of(&key) } else { vec![key] }).collect()
}

#[test]
fn the_defaults_show_every_key_under_a_comment() {
    let (mut table, mut previous, mut shown) = ("", "", Vec::new());
    for line in DEFAULTS.lines() {
        // A key with no default is shown as an example, in a comment.
        let bare = line.trim_start_matches("# ");
        if let Some(header) = bare.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            table = header;
            shown.push(header.trim_matches(['[', ']']).to_owned());
        } else if let Some((key, _)) = bare.split_once(" = ").filter(|_| previous.starts_with('#')) {
            shown.push(format!("{table}.{key}").trim_start_matches('.').to_owned());
        }
        previous = line;
    }
    let missing: Vec<String> = keys_of("").into_iter().filter(|key| !shown.contains(key)).collect();
    assert!(missing.is_empty(), "config/default.toml does not explain {missing:?}");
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
