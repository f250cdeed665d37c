//! Prow: the process's own output, and a line of JSON from the wrapper around it when it ends badly.

use super::marker::{Dialect, Line, Marker};

const WRAPPER: &str = r#"{"component":"entrypoint""#;

pub const DIALECT: Dialect = Dialect { banners: &[WRAPPER], marker, last_step_failed: true };

fn marker<'a>(line: &Line<'a, '_>) -> Option<Marker<'a>> {
    let is_end = line.text.strip_prefix(WRAPPER)?.contains(r#""level":"error""#);
    Some(if is_end { Marker::JobEnded } else { Marker::Hidden })
}
