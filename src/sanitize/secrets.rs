//! Masks tokens, keys and credentials in a row of text.
//!
//! Masking never lengthens a row, and masking twice changes nothing more.

use std::borrow::Cow;
use std::sync::LazyLock;

use crate::pattern::{Candidates, Pattern, Prefilter};

pub const COUNT: usize = 28;
const MASK: &str = "***";
/// Rows of a PEM key are 64 characters long, but for the last.
const SHORTEST_KEY_ROW: usize = 4;
const USUAL_KEY_ROW: usize = 32;

/// Names that are given secrets, in any case and with any prefix.
macro_rules! password {
    () => {
        r"(?:password|passwd|passphrase|secret|(?:api|access|secret|private|account|signing|encryption|master|license)[_-]?key(?:_base)?)"
    };
}
/// Programs also speak of tokens that are no secrets, so a value needs more to pass for one.
macro_rules! secret_name {
    () => {
        concat!("(?:", password!(), "|token|_auth|credentials)")
    };
}

/// With the short ones, where the form around it leaves no doubt.
macro_rules! short_name {
    () => {
        concat!(
            "(?:",
            password!(),
            r"|(?:access|auth|api|refresh|session)[_-]?token|\bpwd|[{\[ ](?-i:Pass|pass)|[_-]pwd)"
        )
    };
}

/// A word with a digit or a mark among its letters, which neither prose nor a name in code, a number or a path is.
macro_rules! unusual_word {
    () => {
        r"(?:[A-Za-z]{2,}[0-9!@#%^&+~][\w!@#%^&+~/=.-]*|[A-Za-z][0-9!@#%^+][\w!@#%^&+~/=.-]{2,}|[0-9]+[A-Za-z][\w!@#%^&+~/=.-]{3,})"
    };
}

/// A long run of letters with a digit, as generated secrets are and names in code are not.
macro_rules! random_word {
    () => {
        r"(?:[A-Za-z0-9-]{4,}\d[A-Za-z0-9-]{6,}|[A-Za-z0-9]{0,3}\d[A-Za-z0-9-]{10,}|[A-Za-z0-9-]{10,}\d)[\w+/=.~-]*"
    };
}

/// In each, the group that matched is the secret, and is at least as long as the mask.
const SOURCES: [&str; COUNT] = [
    r"PRIVATE KEY(?: BLOCK)?-----([\\ A-Za-z0-9+/=]{16,})?",
    // A URL's password may hold anything, but a number before a slash is usually a port.
    concat!(
        r#"://(?:([^\s/@:"'\[]*:\d*[^\d\s/"',]\S+|[^\s/@:"']+:[^\s/"']\d*)|([\w-]{16,}))@"#,
        r#"|://([\w-]+:\d*/[^\s@]*[^\s/@])@[a-z][\w-]*[.:/]"#,
    ),
    concat!(r"(?i)", secret_name!(), r#"["']?(?:: [|>][-+]?|>)$"#),
    r"(gh[pousr]_[A-Za-z0-9_.-]{20,}|github_pat_\w{20,}|gl(?:pat|cbt|ptt|dt|rt)-[\w.-]{16,})",
    r"\b((?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{30,}|ya29\.[\w.-]{20,}|dckr_pat_[\w-]{16,}|pypi-Ag[\w-]{30,})",
    r"\b(xox[abeprs]-[\w-]{10,}|[sr]k_(?:live|test)_\w{16,}|npm_[A-Za-z0-9]{36}|hf_[A-Za-z0-9]{30,})",
    r"\b(sk-(?:ant-|proj-)[\w-]{20,}|sk-\w{20}T3BlbkFJ\w{20})|hooks\.slack\.com/services/([\w/]{16,})",
    r"\b(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)",
    // Headers, as they are sent and as programs print them.
    concat!(
        r#"(?i)authorization\\*["']?(?: ?[:=]>?|,) ?\[?b?\\*["']?(?:(?:basic|bearer|token|negotiate|ntlm|bot|apikey) ([\w.+/=~:-]{6,})"#,
        r#"|(?:digest|oauth|aws4-[\w-]+) (\w+=.{3,})|([\w.+/=~-]{20,}))|\bbearer ([\w.+/=~-]{20,})"#,
    ),
    r#"(?i)cookie(?:: ([\w.-]+=.{2,})|\\*["'](?: ?[:=]>?|,) ?\[?b?\\*["']([\w.-]+=[^"'\\]{2,}))"#,
    r"(?i)[?&](?:sig|signature|x-amz-signature|x-amz-credential|x-goog-signature|key)=([\w.%+/=~-]{12,})",
    // A quoted value, as in JSON, escaped JSON, TOML and most languages.
    concat!(
        r"(?i)",
        secret_name!(),
        r#"(?:\\*["']|&quot;)? *(?::=?|=>?) *b?(?:"((?:[^"\\]|\\.){3,})"|'([^']{3,})'|\\+"([^"]{2,}?[^"\\])\\+"|&quot;([^&]{3,})&quot;)"#,
    ),
    // A bare value, as in INI, YAML, a header or a variable.
    concat!(
        r"(?i)",
        secret_name!(),
        r#"(?:=["']?([^\s"'&;,()<>\[\]{}$=\\][^\s"'&;,()<>\\]{5,})"#,
        r#"|(?: +=|["']?:) +([\w.+/=~-]{16,}|[^\s"'()\[\]{}]*[a-z][^\s"'()\[\]{}]*\d[^\s"'()\[\]{}]{2,})(?:$|[,;}]|\\[rn]| +#))"#,
    ),
    concat!(
        r#"(?i)(?:^|\dZ? |\] |  |[-<>] )[\w.-]*"#,
        password!(),
        r#"(?:: +| += *|=)([^\s"'$({\[<|>=*][^"'()]{2,})$"#,
    ),
    // XML, as an element or as a setting's attribute.
    concat!(
        r"(?i)",
        secret_name!(),
        r#"(?:(?: [^<>]*)?>(?:<!\[CDATA\[(.{3,}?)\]\]>|([^<$][^<]{2,}))</|["'] +value=["']([^"']{3,}))"#,
    ),
    r#"--(?:password|token|api-key) ([^\s"'$<-][^\s"']{5,})|\blogin \S+ password (\S{3,})"#,
    r#"\bcurl\b.*?[ "'](?:-u|--user)(?:["'], ?|[ =])?["']?[^\s:]+:([^\s"'$][^\s"']{2,})"#,
    // A dump of a struct or a map, as Go and Rust print it.
    concat!(
        r"(?i)",
        short_name!(),
        r#""?(?::\[?([^\s"'*$:/\\\[\]{}()<>,][^\s\[\]{}]{2,}?)(?:[\]}]| [\w-]+:)"#,
        r#"|: (?:\w+\()+\s*"((?:[^"\\]|\\.){3,})"|: "((?:[^"\\]|\\.){3,})"|", "((?:[^"\\]|\\.){3,})"\))"#,
    ),
    // A key and its value in mid-line. A plain word there is prose, unless another key or the end of a list follows.
    concat!(
        r"(?i)",
        password!(),
        r#"(?:[ \t]*[:=][ \t]+|[ \t]+=|[ \t]*\t)(?:("#,
        unusual_word!(),
        r#")(?:[\s,;}\])]|$)"#,
        r#"|([a-z]{3,})(?:[,;]?[ \t]+[\w-]+ ?[:=]|\t|[ \t]*\}))"#,
    ),
    concat!(r"(?i)", password!(), r#"(?:[ \t]*\t[:=]?[ \t]*|[:=][ \t]*\t[ \t]*)([^\s"'$*(][^\s(]{2,})$"#),
    // A connection string, in which even a short value ends at a semicolon.
    r#"(?i)(?:password|\bpwd)=(?:\{([^}$]{3,})\}|([^\s;"'$*{/\\:][^;"'\\]{2,}?);)|;\s*(?:pwd|password)=([^\s;"'$*{]{3,})"#,
    r#"\b[\w.-]+:([^\s@:$*][^\s]{2,}?)@(?:tcp|unix)\(|\bjdbc:oracle:\w+:\w+/([^\s@$*]{3,})@|(?i)sharedaccesssignature=([^\s;"']{12,})"#,
    // Short names. `PWD` is mostly a folder, and `pass` a count or a result.
    concat!(
        r#"(?:(?i:[a-z0-9][_.-](?:pwd|pass|pw))|\b(?:PWD|PASS|pwd|pass)|[a-z](?:Pwd|Pass))"#,
        r#"(?:=["']?|["']: ?["']| = ["'])("#,
        unusual_word!(),
        r#")(?:[\s"'&;,]|$)"#,
        r#"|(?i:\b(?:db|mysql|pg|smtp|mail|redis|admin|root|user|ftp|ldap)_?(?:pwd|pass))(?:=|: +)["']?([^\s"'$*/\\(][^\s"'(]{3,})"#,
        r#"|\bSSHPASS=([^\s$*]{3,})"#,
    ),
    // A flag and its value, also as items of a list of arguments.
    concat!(
        r#"-(?:-[\w-]*(?:password|passphrase|secret|token|api-key)|-pass|-pwd|storepass|keypass)"#,
        r#"(?:\\*["'],? ?\\*["']| ["']|=["']?)([^\s"'$<*\\-][^"'\\ ]{2,})"#,
        r#"|-(?:-[\w-]+-(?:password|secret)|-passphrase|-pass|-pwd|storepass|keypass) ([^\s"'$<*\[A-Z-][^\s"']{2,}|[A-Z]+[a-z0-9][^\s"']+)"#,
        r#"|-pass(?:in|out)? ["']?pass:([^\s"'$]{3,})"#,
    ),
    // The short flags of common commands.
    concat!(
        r#"\b(?:mysql\w*|mariadb[\w-]*|7za?)\b[^|;&]*?[ "']-p["']?([^\s"'$*][^\s"']{2,})"#,
        r#"|(?:\b(?:sshpass|mongo(?:sh|dump|restore|import|export)?|twine|(?:docker|podman|registry|az|oc|cf|skopeo|oras)\W+login)\b"#,
        r#"[^|;&]*?[ "']-p|\b(?:sqlcmd|bcp|unzip|zip)\b[^|;&]*?[ "']-P|\bredis-cli\b[^|;&]*?[ "']-a|\bldap[a-z]+\b[^|;&]*?[ "']-w)"#,
        r#"(?:["'],? ?| )?["']?([^\s"'$*,-][^\s"']{2,})"#,
    ),
    // Whatever stands between a secret's name and a generated value.
    concat!(
        r"(?:(?i:",
        secret_name!(),
        r#")|[A-Z]_KEY)(?:["']?[ \t]*[:=][ \t]*|[ \t]+)(?:\w+\()?["']?("#,
        random_word!(),
        ")",
    ),
    // A short name in capitals or in quotes, with any value that is neither a path, a number nor a boolean.
    concat!(
        r#"(?:(?:\bPASS|\bPWD)=|_(?:PASS|PWD)(?:=|: | = )|["'](?:pwd|pass)["']: ?["'])"#,
        r#"["']?([A-Za-z][^\s"'(:/\\]{5}[^\s"']*)"#,
    ),
    // The addresses of chats' webhooks, which an HTTP client may print without their host.
    concat!(
        r"(?:discord(?:app)?\.com/api/(?:v\d+/)?webhooks|hooks\.slack\.com/(?:workflows|triggers)|\.office\.com/webhook(?:b2)?",
        r"|/open-apis/bot/v2/hook)/([\w/@.-]{16,})|api\.telegram\.org/bot(\d+:[\w-]{16,})|/hooks/([a-z0-9]{26})\b",
        r"|/services\\?/T[A-Z0-9]+\\?/B[A-Z0-9]+\\?/(\w{16,})|/api/webhooks/\d+/([\w-]{16,})",
    ),
];
const KEY_HEADER: usize = 0;
/// Logs are full of URLs, and a quick look for `@` spares most of them the pattern.
const URL_CREDENTIALS: usize = 1;
const VALUE_BELOW: usize = 2;
/// These know a secret by its shape, so it may be all that a row holds.
const BY_SHAPE: std::ops::RangeInclusive<u32> = 3..=7;
/// These need a secret's name, which is mostly part of a longer word. One look for its end spares them all.
const AFTER_A_NAME: std::ops::RangeInclusive<usize> = 11..=14;

static WHOLE_NAME: LazyLock<Pattern> =
    LazyLock::new(|| Pattern::built_in(concat!("(?i)", secret_name!(), r#"[ \t:=>"'&\\]"#)));

pub static PATTERNS: LazyLock<[Pattern; COUNT]> = LazyLock::new(|| SOURCES.map(Pattern::built_in));
static PREFILTER: LazyLock<Prefilter> = LazyLock::new(|| Prefilter::new(PATTERNS.iter().map(Pattern::keywords)));

/// What the rows so far say about the next.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expecting {
    #[default]
    Nothing,
    /// More of a private key.
    Key,
    /// The value of the name that ended the last row, as in YAML's `password: |`.
    Value,
}

/// Masks the rows of one text, in order: a secret may span several.
#[derive(Default)]
pub struct Masker {
    expecting: Expecting,
    candidates: Candidates,
}

impl Masker {
    pub fn mask<'a>(&mut self, row: &'a str) -> Cow<'a, str> {
        let candidates = PREFILTER.search_row(row, 0, &mut self.candidates);
        self.mask_with(row, &candidates)
    }

    /// Whether the next row may be a secret whatever it holds.
    pub fn expects_secret(&self) -> bool {
        self.expecting != Expecting::Nothing
    }

    /// Whether masking the row may change how it starts, or what the next row is taken for. Any other can wait until
    /// it is read, and then needs no [`Masker`] but a new one.
    pub fn is_urgent(&self, row: &str, candidates: &[u32]) -> bool {
        let is_urgent = |index: &u32| match *index as usize {
            KEY_HEADER => true,
            VALUE_BELOW => row.ends_with(['|', '>', '-', '+']),
            _ => BY_SHAPE.contains(index),
        };
        self.expects_secret() || candidates.iter().any(is_urgent)
    }

    /// For a caller whose own prefilter has found which of [`PATTERNS`] could match.
    #[inline]
    pub fn mask_with<'a>(&mut self, row: &'a str, candidates: &[u32]) -> Cow<'a, str> {
        if candidates.is_empty() && !self.expects_secret() {
            Cow::Borrowed(row)
        } else {
            self.mask_closely(row, candidates)
        }
    }

    fn mask_closely<'a>(&mut self, row: &'a str, candidates: &[u32]) -> Cow<'a, str> {
        let mut row = self.mask_expected(row).map_or(Cow::Borrowed(row), Cow::Owned);
        let mut has_name = None;
        for index in candidates.iter().map(|&index| index as usize) {
            match index {
                _ if AFTER_A_NAME.contains(&index) && !*has_name.get_or_insert_with(|| WHOLE_NAME.is_match(&row)) => {
                    continue;
                }
                URL_CREDENTIALS if memchr::memchr(b'@', row.as_bytes()).is_none() => continue,
                VALUE_BELOW => {
                    if !row.contains("</") && PATTERNS[index].is_match(&row) {
                        self.expecting = Expecting::Value;
                    }
                    continue;
                }
                KEY_HEADER if row.contains("-----BEGIN") && PATTERNS[index].is_match(&row) => {
                    self.expecting = if row.contains("-----END") { Expecting::Nothing } else { Expecting::Key };
                }
                _ => {}
            }
            if let Some(masked) = PATTERNS[index].replace(&row, MASK) {
                row = Cow::Owned(masked);
            }
        }
        row
    }

    fn mask_expected(&mut self, row: &str) -> Option<String> {
        let secret = match std::mem::take(&mut self.expecting) {
            Expecting::Nothing => return None,
            Expecting::Value => {
                row.rsplit_once("  ").map(|(_, value)| value).filter(|value| !value.contains("-----BEGIN"))
            }
            Expecting::Key => {
                let secret = key_material(row);
                // An encrypted key has headers and an empty row before its body.
                let is_header = row.contains("Proc-Type:")
                    || row.contains("DEK-Info:")
                    || row.ends_with('Z')
                    || !row.contains([' ', '*']);
                if !row.contains("-----END") && (secret.is_some() || is_header) {
                    self.expecting = Expecting::Key;
                }
                secret
            }
        };
        let secret = secret.filter(|secret| secret.len() >= MASK.len())?;
        row.rsplit_once(secret).map(|(before, after)| format!("{before}{MASK}{after}"))
    }
}

/// The Base64 of a row of a key, which a program's source or a message may have quoted.
fn key_material(row: &str) -> Option<&str> {
    let runs = |text| str::split(text, |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '+' | '/' | '='));
    let unquoted = row.trim_end_matches([' ', '+', ',', ';', ')', '\\']).trim_end_matches(['"', '\'']);
    let unquoted = unquoted.trim_end_matches("\\n").trim_end_matches("\\r");
    let last =
        runs(unquoted).next_back().filter(|run| run.len() >= SHORTEST_KEY_ROW && !unquoted.contains("DEK-Info:"));
    runs(row).find(|run| run.len() >= USUAL_KEY_ROW).or(last)
}
