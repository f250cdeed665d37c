//! The pages and their JSON twins. Each reads by bounded seeks or from a stored roll-up, and hands strangers' text
//! to a template that escapes it.

mod accuracy;
mod api;
mod attention;
mod branch;
mod breakages;
mod cards;
mod failures;
mod flakes;
mod log;
mod overview;
mod report;
mod stats;

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::{MethodRouter, get};

use super::Site;
use super::context::{repo_page, repo_question, site_page};
use super::response::PageError;

pub fn routes() -> Router<Arc<Site>> {
    let nowhere = site_page(|_| Err(PageError::NotFound("There is no page at this address.".to_owned())));
    Router::new()
        .route("/", site_page(overview::site))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("../../../templates/pages/style.css")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../../../templates/pages/icon.svg")))
        .route("/{owner}/{repo}", repo_page(overview::repo))
        .route("/{owner}/{repo}/pull/{number}", repo_page(report::pull))
        .route("/{owner}/{repo}/pull/{number}/history.jsonl.gz", repo_page(report::history_file))
        .route("/{owner}/{repo}/commit/{sha}", repo_page(report::commit))
        .route("/{owner}/{repo}/commit/{sha}/log/{job}", repo_page(log::page))
        .route("/{owner}/{repo}/commit/{sha}/log/{job}/log.gz", repo_page(log::download))
        .route("/{owner}/{repo}/branch/{*name}", repo_page(branch::page))
        .route("/{owner}/{repo}/breakages/{sha}", repo_page(breakages::page))
        .route("/{owner}/{repo}/flakes", repo_page(flakes::page))
        .route("/{owner}/{repo}/flake/{family}", repo_page(flakes::one))
        .route("/{owner}/{repo}/failures", repo_page(failures::list))
        .route("/{owner}/{repo}/failure/{signature}", repo_page(failures::one))
        .route("/{owner}/{repo}/stats", repo_page(stats::page))
        .route("/{owner}/{repo}/accuracy", repo_page(accuracy::page))
        .route("/api/v1/{owner}/{repo}/pull", repo_page(api::find_pull))
        .route("/api/v1/{owner}/{repo}/commit/{sha}/log/{job}", repo_page(api::log_window))
        .route("/api/v1/{owner}/{repo}/failure/{signature}", repo_page(api::failure))
        .route("/api/v1/{owner}/{repo}/pull/{number}", repo_page(report::pull_json))
        .route("/api/v1/{owner}/{repo}/commit/{sha}", repo_page(report::commit_json))
        .route("/api/v1/{owner}/{repo}/branch/{*name}", repo_page(branch::json))
        .route("/api/v1/{owner}/{repo}/flakes", repo_page(flakes::json))
        .route("/api/v1/{owner}/{repo}/precedents", repo_question(api::precedents))
        .route("/api/v1/{owner}/{repo}/rules", repo_page(api::rules))
        .route("/api/v1/{owner}/{repo}/run", repo_question(api::wrapped_run))
        .route("/api/v1/{owner}/{repo}/stats", repo_page(stats::json))
        .fallback(nowhere)
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter<Arc<Site>> {
    get(move || async move { ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=600")], text) })
}
