//! GitLab CI: a section for each phase of the job, and each command echoed.

use super::marker::{Dialect, Line, Marker, Work};

pub const DIALECT: Dialect = Dialect {
    banners: &["Running with gitlab-", "section_start:", "ERROR: Job failed"],
    marker,
    last_step_failed: true,
};

fn marker<'a>(line: &Line<'a, '_>) -> Option<Marker<'a>> {
    if let Some(command) = line.text.strip_prefix("$ ") {
        return Some(Marker::NextCommand(command));
    }
    if line.text.starts_with("ERROR: Job failed") {
        return Some(Marker::JobEnded);
    }
    let Some((_, name)) = line.text.strip_prefix("section_")?.strip_prefix("start:").and_then(|it| it.split_once(':'))
    else {
        return line.text.starts_with("section_end:").then_some(Marker::Hidden);
    };
    Some(match name {
        "step_script" | "build_script" => Marker::Step { name, work: Work::Project },
        "prepare_executor"
        | "prepare_script"
        | "get_sources"
        | "restore_cache"
        | "download_artifacts"
        | "archive_cache"
        | "upload_artifacts_on_success" => Marker::Step { name, work: Work::System },
        "after_script" | "upload_artifacts_on_failure" | "archive_cache_on_failure" | "cleanup_file_variables" => {
            Marker::CleanUp
        }
        _ => Marker::Hidden,
    })
}
