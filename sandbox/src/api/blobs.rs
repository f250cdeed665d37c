//! Blob storage, on a port of its own: logs and artifacts behind addresses that last a minute.

use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::exchange::{Call, Reply};
use super::{Origins, damage};
use crate::faults::Damage;
use crate::job::Log;
use crate::job_output;
use crate::repo::Repo;
use crate::world::World;

const ADDRESS_LIFETIME: i64 = 60;

pub fn redirect(call: &Call, repo: &Repo, kind: &str, id: u64) -> Reply {
    let address = format!("{}/{kind}/{}/{id}?expires={}", call.blobs, repo.id, call.now + ADDRESS_LIFETIME);
    Reply::new(302, None).header("location", address)
}

pub fn answer_blob(world: &mut World, _: &Origins, request: &Parts, _: &[u8]) -> Response {
    world.counters.downloads += 1;
    let expires = request.uri.query().and_then(|query| query.strip_prefix("expires=")?.parse::<i64>().ok());
    if request.headers.contains_key(header::AUTHORIZATION) || expires.is_none_or(|expires| expires < world.now()) {
        return error(StatusCode::FORBIDDEN, "AuthenticationFailed");
    }
    if world.faults.occurs(world.faults.bad_gateway) {
        return error(StatusCode::BAD_GATEWAY, "ServerBusy");
    }
    match (find(world, request.uri.path()), world.faults.damage_to(request)) {
        (_, Some(Damage::Refused)) => error(StatusCode::FORBIDDEN, "AuthorizationFailure"),
        (_, Some(Damage::ServerError)) => error(StatusCode::INTERNAL_SERVER_ERROR, "InternalError"),
        (None, _) | (_, Some(Damage::NotFound)) => error(StatusCode::NOT_FOUND, "BlobNotFound"),
        (Some((media_type, bytes)), damage) => {
            ([(header::CONTENT_TYPE, media_type)], damage::apply_to_body(damage, bytes)).into_response()
        }
    }
}

fn find(world: &World, path: &str) -> Option<(&'static str, Vec<u8>)> {
    let ["", kind, repo_id, id] = path.split('/').collect::<Vec<_>>()[..] else { return None };
    let (repo, id) = (world.repos.iter().find(|repo| repo_id.parse() == Ok(repo.id))?, id.parse().ok()?);
    if kind == "artifacts" {
        return Some(("application/zip", repo.artifacts.get(&id)?.zip.to_vec()));
    }
    let execution = repo.jobs.get(&id)?;
    let log = match &execution.job.log {
        Log::Missing | Log::Expired => return None,
        Log::Verbatim(bytes) => bytes.to_vec(),
        Log::CutOff(seconds) if execution.completed_at.is_some_and(|end| world.now() < end + seconds) => {
            let log = job_output::log(&repo.name, &repo.runs[&execution.run], execution);
            log.split("##[error]").next().unwrap_or_default().into()
        }
        Log::Wrapped | Log::Late(_) | Log::CutOff(_) => {
            job_output::log(&repo.name, &repo.runs[&execution.run], execution).into_bytes()
        }
    };
    Some(("text/plain", log))
}

fn error(status: StatusCode, code: &str) -> Response {
    let body = format!("<?xml version=\"1.0\" encoding=\"utf-8\"?><Error><Code>{code}</Code></Error>");
    (status, [(header::CONTENT_TYPE, "application/xml")], body).into_response()
}
