//! Where a tool's own output starts in a row, after the prefixes that have a fixed form: timestamps, the columns of
//! `gh run view --log`, `##[error]` and BuildKit's clock. `labels` learns the others.

/// The columns of `gh` show within so many lines, or not at all.
const COLUMNS_SHOW_BY: u64 = 30;
const WIDEST_COLUMNS: usize = 400;

/// Where the parts of a row begin.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    /// What the CI system wrote, after the job and step columns.
    pub start: u16,
    /// What the tool printed, with its indentation.
    pub output: u16,
    /// The same without indentation: what rules see.
    pub body: u16,
    /// Tells the rows of tasks that print in turns apart; `None` for a row with no label.
    pub task: Option<u8>,
    /// The CI system marked the row as an error.
    pub flagged: bool,
}

impl Layout {
    #[inline(always)]
    fn of(row: &str, start: usize) -> Self {
        // A cleaned row is a few kilobytes at most.
        let mut layout = Self { start: start as u16, ..Self::default() };
        let mut rest = &row[start..];
        if rest.starts_with('#') {
            if let Some(after) = rest.strip_prefix("##[error]") {
                rest = after;
                layout.flagged = true;
            }
            rest = after_buildkit_clock(rest).unwrap_or(rest);
        }
        layout.set_output(row, rest);
        layout
    }

    /// `output` is the end of `row`.
    #[inline(always)]
    pub fn set_output(&mut self, row: &str, output: &str) {
        self.output = (row.len() - output.len()) as u16;
        let body = output.trim_ascii_start();
        let body = if body.bytes().next().is_some_and(|first| !first.is_ascii()) { body.trim_start() } else { body };
        self.body = (row.len() - body.len()) as u16;
    }

    /// The layout of `masked`, which was `row` with this one.
    pub fn after_masking(self, row: &str, masked: &str) -> Self {
        if masked.starts_with(&row[..self.body.into()]) { self } else { Self::of(masked, 0) }
    }
}

/// Lays out the rows of one log, in order.
#[derive(Default)]
pub struct Layouts {
    /// The job and step columns of the last row that had a timestamp after them.
    columns: Option<String>,
}

impl Layouts {
    /// The row less any leading timestamp, and its layout.
    #[inline(always)]
    pub fn next<'a>(&mut self, row: &'a str, line: u64) -> (&'a str, Layout) {
        if let Some(rest) = after_timestamp(row) {
            return (rest, Layout::of(rest, 0));
        }
        let may_have_columns = self.columns.is_some() || line <= COLUMNS_SHOW_BY;
        let rest = if may_have_columns { self.after_columns(row) } else { None };
        (row, Layout::of(row, row.len() - rest.unwrap_or(row).len()))
    }

    /// Pasting turns the tabs between the columns into spaces, so they are known by the timestamp that follows.
    fn after_columns<'a>(&mut self, row: &'a str) -> Option<&'a str> {
        let known = self.columns.as_deref().and_then(|columns| row.strip_prefix(columns.trim_ascii_end()));
        if let Some(rest) = known.and_then(|rest| after_timestamp(rest.trim_ascii_start())) {
            return Some(rest);
        }
        let start = &row.as_bytes()[..row.len().min(WIDEST_COLUMNS)];
        let stamped =
            memchr::memchr2_iter(b' ', b'\t', start).map(|gap| row.split_at(gap + 1)).find(|(columns, rest)| {
                let is_precise = has_shape(rest, b"0000-00-00T00:00:00.0000000Z");
                is_precise || (columns.ends_with('\t') && has_shape(rest, b"0000-00-00T00:00:00"))
            });
        match stamped.filter(|(columns, _)| columns.split_ascii_whitespace().nth(1).is_some()) {
            Some((columns, rest)) => {
                self.columns = Some(columns.to_owned());
                after_timestamp(rest)
            }
            None => known.map(|rest| rest.strip_prefix([' ', '\t']).unwrap_or(rest)),
        }
    }
}

/// The step's name in the columns of `gh run view --log`, where tabs or runs of spaces still part them.
pub fn step_column(columns: &str) -> Option<&str> {
    let gap = if columns.contains('\t') { "\t" } else { "  " };
    let mut columns = columns.split(gap).map(str::trim).filter(|column| !column.is_empty());
    columns.nth(1).filter(|step| *step != "UNKNOWN STEP" && columns.next().is_some())
}

/// In `shape`, `0` stands for any digit.
#[inline]
fn has_shape<const N: usize>(text: &str, shape: &[u8; N]) -> bool {
    let fits = |(byte, wanted): (&u8, &u8)| if *wanted == b'0' { byte.is_ascii_digit() } else { byte == wanted };
    text.as_bytes().first_chunk::<N>().is_some_and(|start| start.iter().zip(shape).all(fits))
}

#[inline(always)]
fn after_timestamp(row: &str) -> Option<&str> {
    let inside = row.strip_prefix('[').unwrap_or(row);
    if !inside.as_bytes().first()?.is_ascii_digit() {
        return None;
    }
    // By far the commonest, and told by its marks alone.
    if let Some([_, _, _, _, b'-', _, _, b'-', _, _, b'T', _, _, b':', _, _, b':', _, _, b'.', .., b'Z', b' ']) =
        inside.as_bytes().first_chunk::<29>()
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

/// `#12 3.456 text` is the output of a command in `docker build`.
fn after_buildkit_clock(row: &str) -> Option<&str> {
    let (stage, rest) = row.strip_prefix('#')?.split_once(' ')?;
    let (clock, rest) = rest.split_once(' ').unwrap_or((rest, ""));
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    (is_number(stage) && is_number(clock) && clock.contains('.')).then_some(rest)
}
