//! What a CI system adds around a tool's output: prefixes on each row, and rows that mark its steps.

const LONGEST_TASK_PREFIX: usize = 48;

/// Whether a log has the job and step columns of `gh run view --log`. Once one row has them with a timestamp,
/// others are known to have them without.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Columns {
    Unknown,
    Present,
    Absent,
}

/// Where the parts of a row begin.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    /// What the tool printed, with its indentation.
    pub output: u16,
    /// The same without indentation: what rules see.
    pub body: u16,
    /// GitHub Actions marked the row as an error.
    pub flagged: bool,
    /// The row has the job and step columns of `gh run view --log`.
    pub columns: bool,
}

impl Frame {
    /// The row less any leading timestamp, and its frame.
    #[inline]
    pub fn of(row: &str, columns: Columns) -> (&str, Self) {
        match after_timestamp(row) {
            Some(rest) => (rest, Self::of_unstamped(rest, Columns::Absent)),
            None => (row, Self::of_unstamped(row, columns)),
        }
    }

    /// The frame of a row that had this one before it was masked.
    pub fn after_masking(self, row: &str) -> Self {
        Self::of_unstamped(row, if self.columns { Columns::Present } else { Columns::Absent })
    }

    #[inline(always)]
    fn of_unstamped(row: &str, columns: Columns) -> Self {
        // A cleaned row is a few kilobytes at most.
        let offset = |rest: &str| (row.len() - rest.len()) as u16;
        let mut frame = Self::default();
        let mut rest = row;
        if columns != Columns::Absent
            && let Some(after) = after_columns(row, columns == Columns::Present)
        {
            rest = after;
            frame.columns = true;
        }
        if rest.starts_with('#') {
            if let Some(after) = rest.strip_prefix("##[error]") {
                rest = after;
                frame.flagged = true;
            }
            rest = after_buildkit_clock(rest).unwrap_or(rest);
        }
        rest = after_task_name(rest).unwrap_or(rest);
        frame.output = offset(rest);
        frame.body = offset(rest.trim_ascii_start());
        frame
    }
}

/// The step column of `gh run view --log`.
pub fn step_column(row: &str) -> Option<&str> {
    row.split('\t').nth(1).filter(|step| *step != "UNKNOWN STEP")
}

/// In `shape`, `0` stands for any digit.
#[inline]
fn has_shape<const N: usize>(text: &str, shape: &[u8; N]) -> bool {
    let fits =
        |all, (&byte, &wanted): (&u8, &u8)| all & (byte.wrapping_sub(wanted) <= if wanted == b'0' { 9 } else { 0 });
    text.as_bytes().first_chunk::<N>().is_some_and(|start| start.iter().zip(shape).fold(true, fits))
}

#[inline(always)]
fn after_timestamp(row: &str) -> Option<&str> {
    let inside = row.strip_prefix('[').unwrap_or(row);
    if !has_shape(inside, b"0") {
        return None;
    }
    if has_shape(inside, b"0000-00-00T00:00")
        && inside.as_bytes().get(27..29) == Some(b"Z ")
        && inside.as_bytes()[19] == b'.'
    {
        return Some(&inside[29..]);
    }
    let rest = if has_shape(inside, b"0000-00-00T00:00:00") {
        &inside[19..]
    } else if has_shape(inside, b"00:00:00") {
        &inside[8..]
    } else {
        return None;
    };
    let fraction = rest.bytes().take_while(|b| matches!(b, b'0'..=b'9' | b'.' | b'Z' | b']')).count();
    let rest = &rest[fraction..];
    let rest = if rest.is_empty() { rest } else { rest.strip_prefix(' ')? };
    // GitLab follows its timestamp with the number of the stream.
    let has_stream = has_shape(rest, b"00O") || has_shape(rest, b"00E");
    Some(if has_stream { rest.get(4..).unwrap_or_default() } else { rest })
}

fn after_columns(row: &str, in_columns: bool) -> Option<&str> {
    let mut tabs = memchr::memchr_iter(b'\t', row.as_bytes());
    tabs.next().filter(|&first| first > 0)?;
    let Some(second) = tabs.next() else { return in_columns.then_some("") };
    let rest = &row[second + 1..];
    let timed = has_shape(rest, b"0000-").then(|| after_timestamp(rest)).flatten();
    timed.or(in_columns.then_some(rest))
}

/// `#12 3.456 text` is the output of a command in `docker build`.
fn after_buildkit_clock(row: &str) -> Option<&str> {
    let (stage, rest) = row.strip_prefix('#')?.split_once(' ')?;
    let (clock, rest) = rest.split_once(' ').unwrap_or((rest, ""));
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    (is_number(stage) && is_number(clock) && clock.contains('.')).then_some(rest)
}

/// Turborepo puts `package:task: ` before each row, and Compose `service-1  | `.
#[inline]
fn after_task_name(row: &str) -> Option<&str> {
    row.as_bytes().first().filter(|first| matches!(first, b'a'..=b'z' | b'@'))?;
    let is_name = |b: &u8| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'@' | b'/' | b'-' | b'_');
    let (name, rest) = row.split_at(row.bytes().take(LONGEST_TASK_PREFIX).take_while(is_name).count());
    match name.as_bytes() {
        [] => None,
        [.., b'-' | b'_', b'1'..=b'9'] if rest.starts_with(' ') => rest.trim_ascii_start().strip_prefix('|'),
        _ => {
            let task = rest.strip_prefix(':')?;
            let tasks = ["test:", "build:", "lint:", "typecheck:"];
            tasks
                .iter()
                .find_map(|name| task.strip_prefix(name))
                .filter(|rest| rest.is_empty() || rest.starts_with(' '))
        }
    }
}

/// For each first byte of a marker, a bit for each second byte. Most rows are turned away by this one look-up.
const MARKER_OPENINGS: [u32; 256] = {
    let openings = [b"##", b"$ ", b"tr", b"se", b"[c", b"[P", b"Th", b"+ ", b"No", b"Po", b"Cl", b"Bu", b"St", b"ER"];
    let (mut table, mut index) = ([0; 256], 0);
    while index < openings.len() {
        table[openings[index][0] as usize] |= 1 << (openings[index][1] % 32);
        index += 1;
    }
    table
};

/// A row that tells where the job is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Marker<'a> {
    /// Actions starts a step and echoes its script.
    Run(&'a str),
    EndGroup,
    /// Actions starts an action's own clean-up.
    PostJob,
    /// GitLab starts a phase of the job.
    Section(&'a str),
    /// Jenkins starts a stage.
    Stage(&'a str),
    /// Travis or GitLab echoes a command.
    Command(&'a str),
    /// Travis is about to run a command.
    Timer,
    /// The step has passed.
    Passed,
    /// The step has failed, and others may follow.
    Failed,
    /// Travis quotes a command of several rows, and says after it how it ended.
    LongVerdict,
    /// A traced script gives up, and may yet run its traps.
    Exit,
    /// What follows is clean-up.
    CleanUp,
    /// The job's last word, which comes after its clean-up.
    JobFailed,
    /// Bookkeeping that says nothing.
    Hidden,
}

impl<'a> Marker<'a> {
    #[inline(always)]
    pub fn of(body: &'a str, flagged: bool) -> Option<Self> {
        let opens = |prefixes: &[&str]| prefixes.iter().any(|prefix| body.starts_with(prefix));
        if flagged {
            let ends = opens(&["Process completed with exit code", "The operation was canceled", "The action "]);
            return ends.then_some(Self::Failed);
        }
        let &[first, second] = body.as_bytes().first_chunk()?;
        if MARKER_OPENINGS[usize::from(first)] >> (second % 32) & 1 == 0 {
            return None;
        }
        match first {
            b'#' => match body.strip_prefix("##[")? {
                "endgroup]" => Some(Self::EndGroup),
                rest if rest.starts_with("warning]") => None,
                rest => Some(rest.strip_prefix("group]Run ").map_or(Self::Hidden, Self::Run)),
            },
            b'$' => body.strip_prefix("$ ").map(Self::Command),
            b't' if opens(&["travis_time:start"]) => Some(Self::Timer),
            b't' if opens(&["travis_time:", "travis_fold:"]) => Some(Self::Hidden),
            b's' if opens(&["section_end:"]) => Some(Self::Hidden),
            b's' => Some(Self::section(body.strip_prefix("section_start:")?.split_once(':')?.1)),
            b'[' if opens(&["[command]"]) => Some(Self::Hidden),
            b'[' => Some(match body.strip_prefix("[Pipeline] ")?.strip_prefix("{ (") {
                Some("Declarative: Post Actions)") => Self::CleanUp,
                Some(stage) => Self::Stage(stage.trim_end_matches(')')),
                None if body.ends_with("End of Pipeline") => Self::JobFailed,
                None => Self::Hidden,
            }),
            b'T' if opens(&["The command \""]) && body.ends_with("exited with 0.") => Some(Self::Passed),
            b'T' if opens(&["The command \""]) && body.contains(" exited with ") => Some(Self::Failed),
            b'T' if opens(&["The command \""]) && !body.contains("Retrying") => Some(Self::LongVerdict),
            b'+' if body.strip_prefix("+ exit ").is_some_and(|code| code != "0") => Some(Self::Exit),
            b'T' if opens(&["The job exceeded the maximum"]) => Some(Self::Failed),
            b'N' if opens(&["No output has been received in the last"]) => Some(Self::Failed),
            b'P' if body == "Post job cleanup." => Some(Self::PostJob),
            b'C' if body == "Cleaning up orphan processes" => Some(Self::PostJob),
            b'B' if opens(&["Build step '"]) && body.ends_with("marked build as failure") => Some(Self::Failed),
            b'S' if opens(&["Stage \""]) && body.ends_with("earlier failure(s)") => Some(Self::CleanUp),
            b'E' if opens(&["ERROR: Job failed"]) => Some(Self::JobFailed),
            _ => None,
        }
    }

    fn section(name: &'a str) -> Self {
        match name {
            "after_script" | "upload_artifacts_on_failure" | "archive_cache_on_failure" | "cleanup_file_variables" => {
                Self::CleanUp
            }
            "prepare_executor"
            | "prepare_script"
            | "get_sources"
            | "restore_cache"
            | "download_artifacts"
            | "step_script"
            | "build_script"
            | "archive_cache"
            | "upload_artifacts_on_success" => Self::Section(name),
            _ => Self::Hidden,
        }
    }

    /// Whether one tool's message cannot run on past this row.
    pub fn ends_output(self) -> bool {
        !matches!(self, Self::Hidden | Self::EndGroup | Self::Command(_))
    }
}
