//! Jenkins: pipelines and freestyle jobs. Its hidden notes are escape sequences, which cleaning has dropped.

use super::marker::{Dialect, Line, Marker};

pub const DIALECT: Dialect = Dialect {
    banners: &["[Pipeline] ", "Started by ", "Running as SYSTEM", "Build step '"],
    marker,
    last_step_failed: false,
};

fn marker<'a>(line: &Line<'a, '_>) -> Option<Marker<'a>> {
    let text = line.text.trim_ascii_start();
    if let Some(step) = text.strip_prefix("[Pipeline] ") {
        return Some(match step.strip_prefix("{ (").and_then(|stage| stage.strip_suffix(')')) {
            Some("Declarative: Post Actions") => Marker::CleanUp,
            // Jenkins also opens the stages that it then skips.
            Some(_) if (line.nearby)(1).starts_with("Stage \"") => Marker::Hidden,
            Some(stage) => Marker::NextStage(stage),
            None if step == "End of Pipeline" => Marker::JobEnded,
            None => Marker::Hidden,
        });
    }
    if text.starts_with("Build step '") && text.ends_with("marked build as failure") {
        return Some(Marker::FAILED);
    }
    (text.starts_with("Stage \"") && text.ends_with("earlier failure(s)")).then_some(Marker::CleanUp)
}
