//! CircleCI: the output of each step, one after another. A script's opens with its shell and its command.

use super::marker::{Dialect, Line, Marker};

pub const DIALECT: Dialect = Dialect {
    banners: &["#!/bin/bash -eo pipefail", "#!/bin/sh -eo pipefail", "#!/bin/bash --login -eo", "Exited with code "],
    marker,
    last_step_failed: false,
};

fn marker<'a>(line: &Line<'a, '_>) -> Option<Marker<'a>> {
    if line.text.starts_with("#!/") && line.text.ends_with(" -eo pipefail") {
        return Some(Marker::CommandStep { command: (line.nearby)(1), more_rows: 1 });
    }
    if line.starts_with_any(&["Exited with code ", "Too long with no output"]) {
        return Some(Marker::FAILED);
    }
    Some(match line.text.strip_prefix("CircleCI received exit code ")? {
        "0" => Marker::Passed { more_rows: 0 },
        _ if (-3..0).any(|distance| (line.nearby)(distance).starts_with("Exited with code ")) => Marker::Hidden,
        _ => Marker::FAILED,
    })
}
