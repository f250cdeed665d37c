//! Reads stack traces in the common languages: which rows are frames or quoted source, and which frames are the
//! project's own.

use std::sync::LazyLock;

use crate::pattern::Pattern;

static FRAME: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::built_in(concat!(
        // .NET, Python, Ruby, Go.
        r"^at (?P<function2>[^(]+)\(.*\) in (?P<file2>.+):line (?P<line2>\d+)$",
        r#"|^File "(?P<file3>[^"]+)", line (?P<line3>\d+),? in (?P<function3>\S+)"#,
        r"|^(?:# |from )?(?P<file5>\S+\.rb):(?P<line5>\d+):in ",
        r"|^(?P<file6>\S+\.go):(?P<line6>\d+) \+0x",
    ))
});
const LIBRARY_FOLDERS: [&str; 21] = [
    "/vendor/",
    "/usr/include/",
    "/sysdeps/",
    "/csu/",
    "/libsanitizer/",
    "/compiler-rt/",
    "/.rustup/",
    "/lib/ruby/",
    "node_modules/",
    "node:",
    "site-packages/",
    "dist-packages/",
    "/lib/python",
    "hostedtoolcache/",
    "/usr/lib/",
    "/usr/share/",
    "/usr/local/go/",
    "/pkg/mod/",
    "/rustc/",
    "/.cargo/",
    "/gems/",
];
const LIBRARY_PACKAGES: [&str; 26] = [
    "kotlinx.",
    "groovy.",
    "org.codehaus.groovy.",
    "org.gradle.",
    "org.apache.maven.",
    "org.scalatest.",
    "System.",
    "Microsoft.",
    "Xunit.",
    "NUnit.",
    "java.",
    "javax.",
    "jdk.",
    "sun.",
    "com.sun.",
    "kotlin.",
    "scala.",
    "junit.",
    "org.junit.",
    "org.opentest4j.",
    "org.testng.",
    "org.assertj.",
    "org.hamcrest.",
    "org.mockito.",
    "org.springframework.",
    "com.google.common.",
];

fn is_in_library(path: &str) -> bool {
    static ANY: LazyLock<Pattern> = LazyLock::new(|| Pattern::built_in(&LIBRARY_FOLDERS.map(regex::escape).join("|")));
    ANY.is_match(path)
}

/// A frame in the project's own code.
#[derive(Clone)]
pub struct StackFrame {
    pub file: String,
    pub line: Option<u32>,
    pub function: String,
}

impl StackFrame {
    /// `None` for another sort of row, and for a frame of the language or a library.
    pub fn own(body: &str) -> Option<Self> {
        match (Self::of_jvm(body), Self::of_javascript(body)) {
            (Some(frame), _) => Some(frame).filter(Self::is_own),
            (None, Some(frame)) => Some(frame).filter(|frame| !is_in_library(body) && frame.is_own()),
            (None, None) => Self::own_by(&FRAME, body),
        }
    }

    /// `at async f [as g] (file:///a.js:1:2)`, where all but the place may be missing. Rust's frames are alike.
    fn of_javascript(body: &str) -> Option<Self> {
        let rest = body.strip_prefix("at ").or_else(|| body.strip_prefix("❯ "))?;
        let mut words = rest.strip_prefix("async ").unwrap_or(rest).split(' ');
        let (first, second) = (words.next()?, words.next());
        let after_name = if second == Some("[as") { words.nth(1) } else { second };
        let frame = |function: &str, place: &str| {
            let place = place.strip_prefix('(').unwrap_or(place).split(['(', ')']).next()?;
            let bundled = || Some(place.strip_prefix("webpack:/")?.trim_start_matches('/'));
            let place = place.strip_prefix("file://").or_else(bundled).unwrap_or(place);
            place.match_indices(':').filter(|(at, _)| *at > 0).find_map(|(at, _)| {
                let (line, column) = place[at + 1..].split_once(':')?;
                let line = line.parse().ok().filter(|_| column.starts_with(|c: char| c.is_ascii_digit()))?;
                Some(Self { file: place[..at].replace('\\', "/"), line: Some(line), function: function.to_owned() })
            })
        };
        after_name.and_then(|place| frame(first, place)).or_else(|| frame("", first))
    }

    /// `at module/a.B.c(B.java:1)`. Such traces are long, and a pattern's groups are slow.
    fn of_jvm(body: &str) -> Option<Self> {
        let (call, place) = body.strip_prefix("at ")?.split_once('(')?;
        let (file, line) = place.split_once(')')?.0.split_once(':')?;
        let (function, line) = (call.rsplit('/').next()?, line.parse().ok()?);
        let is_plain = !call.contains(' ') && !call.is_empty() && file.contains('.') && !file.contains(['/', '\\']);
        is_plain.then(|| Self { file: file.to_owned(), line: Some(line), function: function.to_owned() })
    }

    fn is_own(&self) -> bool {
        !LIBRARY_PACKAGES.iter().any(|package| self.function.starts_with(package))
            && !self.file.starts_with('<')
            && self.file != "_testmain.go"
            && !is_in_library(&self.file)
    }

    /// The same, by a pattern with the groups `file`, `line` and `function`.
    pub fn own_by(pattern: &Pattern, body: &str) -> Option<Self> {
        let groups = pattern.groups(Some(body).filter(|body| !is_in_library(body))?)?;
        let group = |wanted| groups.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value);
        let (file, function) = (group("file")?.replace('\\', "/"), group("function").unwrap_or_default().to_owned());
        Some(Self { file, function, line: group("line").and_then(|line| line.parse().ok()) }).filter(Self::is_own)
    }

    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    /// Whether the frame is in the file or the function that a test is named after.
    pub fn is_in(&self, test: &str) -> bool {
        let names = [self.file_name().split('.').next(), self.function.rsplit('.').next()];
        let mut words = test.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        words.any(|word| names.contains(&Some(word)))
    }
}

/// Whether a row is a frame of a trace that follows its error's message. Python's come before it.
pub fn is_trailing_frame(body: &str) -> bool {
    let is_call = |rest: &str| rest.ends_with(|c: char| c == ')' || c.is_ascii_digit()) && rest.contains([':', '(']);
    body.strip_prefix("at ").or_else(|| body.strip_prefix("❯ ")).is_some_and(is_call)
}

/// A quick test that spares most rows the pattern.
pub fn may_be_frame(body: &str) -> bool {
    body.starts_with("at ")
        || body.starts_with('❯')
        || is_python_frame(body)
        || memchr::memchr2_iter(b':', b'+', body.as_bytes())
            .any(|at| body[at..].starts_with(":in ") || (body[at..].starts_with("+0x") && body[..at].ends_with(' ')))
}

pub fn is_python_frame(body: &str) -> bool {
    body.starts_with("File \"")
}

/// The code in a row such as `> 12 | expect(…)`, which marks the line that failed.
pub fn marked_source(body: &str) -> Option<&str> {
    let (number, code) = body.strip_prefix('>')?.split_once('|')?;
    number.trim().parse::<u32>().ok().map(|_| code.trim())
}

/// Whether a row is a stack frame, quoted source or a ruler: part of an error's report but not of its message.
#[inline(always)]
pub fn is_trace(body: &str) -> bool {
    let after_number = || body.trim_start_matches(['>', ' ']).trim_start_matches(|c: char| c.is_ascii_digit());
    // Most rows start with a word, and one test spares them a jump that the processor cannot foresee.
    if let [first, second, ..] = *body.as_bytes()
        && first.is_ascii_alphabetic() & ([first, second] != *b"at") & (first | 0x20 != b'f')
    {
        return false;
    }
    match body.as_bytes() {
        [b'a', b't', b' ', ..] | [b'#', b' ' | b'0'..=b'9', ..] | [b'.', b'.', b'.', b' ', ..] | [b'@', b'@', ..] => {
            true
        }
        [b'F' | b'f', ..] => is_python_frame(body) || body.starts_with("from /"),
        [b'0'..=b'9' | b'>' | b'|', ..] => after_number().trim_ascii_start().starts_with(['|', '│', '▕']),
        [first, ..] if first.is_ascii_alphabetic() => false,
        _ => body.starts_with('❯') || !body.chars().any(char::is_alphanumeric),
    }
}

/// Whether a row begins the JVM's dump of all threads, which differs on every run.
pub fn starts_thread_dump(body: &str) -> bool {
    body.starts_with('"') && (body.contains(" prio=") || body.contains("\" Id="))
        || body.starts_with("java.lang.Thread.State")
}
