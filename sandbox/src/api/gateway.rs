//! What happens around every endpoint: required headers, sign-in, limits, faults, ETags and counting.

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::exchange::{Call, Outcome, Refusal, Reply, not_found, refuse};
use super::{ENTERPRISE_PREFIX, Origins, damage, routes};
use crate::access::{Caller, Kind};
use crate::counters::Write;
use crate::limits::{Exceeded, Quota};
use crate::world::World;

const API_VERSIONS: [&str; 2] = ["2022-11-28", "2026-03-10"];
const INJECTED_WAIT: i64 = 60;

pub fn answer(world: &mut World, origins: &Origins, request: &Parts, body: &[u8]) -> Response {
    let line = format!("{} {}", request.method, request.uri);
    world.run_scheduled(&line);
    world.counters.requests += 1;
    let must_fail = world.faults.failing.iter().any(|text| line.contains(text));
    world.counters.lines.push(line);
    world.counters.times.push(world.now());
    let damage = world.faults.damage_to(request);

    let body = serde_json::from_slice(body).unwrap_or(Value::Null);
    let caller = sign_in(world, request);
    let account = caller.as_ref().ok().filter(|caller| world.limits.enabled && caller.kind != Kind::AppJwt).cloned();
    let mut free = request.uri.path().ends_with("/rate_limit");
    let mut reply = if must_fail {
        refuse(500, "Server Error").into()
    } else if world.faults.occurs(world.faults.bad_gateway) {
        bad_gateway()
    } else if let Some(refusal) = account.as_ref().filter(|_| !free).and_then(|who| limit(world, who, request)) {
        free = true;
        refusal
    } else {
        caller.and_then(|caller| dispatch(world, origins, request, caller, body.clone())).unwrap_or_else(Reply::from)
    };
    if request.method != Method::GET && !request.uri.path().ends_with("/access_tokens") {
        reply = record_write(world, request, body, reply);
    }

    reply = damage::apply_to_reply(damage, reply);
    let mut text = reply.body.take().map(|body| body.to_string());
    if request.method == Method::GET && reply.status == 200 && damage.is_none() {
        let tag = etag(request, text.as_deref().unwrap_or_default());
        if header(request, "if-none-match").is_some_and(|known| known.trim_start_matches("W/") == tag) {
            (reply.status, text) = (304, None);
            free |= header(request, "authorization").is_some();
        }
        reply = reply.header("etag", format!("W/{tag}")).header("cache-control", "private, max-age=60, s-maxage=60");
    }
    let now = world.now();
    if let Some(caller) = account {
        if !free {
            world.limits.spend(&caller.login, 1, now);
            world.counters.charged += 1;
        }
        reply = with_quota(reply, world.limits.quota(&caller, now));
    }
    respond(reply, text.map(|text| damage::apply_to_body(damage, text.into())), now)
}

fn header<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name)?.to_str().ok()
}

fn bad_gateway() -> Reply {
    refuse(502, "Server Error").into()
}

fn sign_in(world: &mut World, request: &Parts) -> Result<Caller, Refusal> {
    if header(request, "user-agent").is_none_or(str::is_empty) {
        return Err(refuse(403, "Request forbidden by administrative rules. Please send a User-Agent header."));
    }
    if header(request, "x-github-api-version").is_some_and(|version| !API_VERSIONS.contains(&version)) {
        return Err(refuse(400, "The API version is not supported"));
    }
    let caller =
        world.access.identify(header(request, "authorization"), world.now()).map_err(|why| refuse(401, why))?;
    if caller.kind == Kind::Installation && world.faults.occurs(world.faults.revoke_token) {
        world.access.revoke_installation_tokens();
        return Err(refuse(401, "Bad credentials"));
    }
    Ok(caller)
}

/// The refusal that a rate limit gives this request, if any.
fn limit(world: &mut World, caller: &Caller, request: &Parts) -> Option<Reply> {
    let now = world.now();
    world.counters.sent_while_limited += u64::from(world.limits.was_told_to_wait(caller, now));
    if world.faults.occurs(world.faults.rate_limit) && world.limits.blocked_until <= now {
        world.limits.blocked_until = now + INJECTED_WAIT;
    }
    let status = world.limits.status;
    Some(match world.limits.admit(caller, request.method == Method::POST, now).err()? {
        Exceeded::Primary => refuse(status, "API rate limit exceeded").into(),
        Exceeded::Secondary { retry_after } => {
            Reply::from(refuse(status, "You have exceeded a secondary rate limit")).header("retry-after", retry_after)
        }
    })
}

fn dispatch(world: &mut World, origins: &Origins, request: &Parts, caller: Caller, body: Value) -> Outcome {
    let (prefix, path) = match request.uri.path().strip_prefix(ENTERPRISE_PREFIX) {
        Some(path) => (ENTERPRISE_PREFIX, path),
        None if request.uri.path() == "/api/graphql" => ("", "/graphql"),
        None if world.require_prefix => return Err(not_found()),
        None => ("", request.uri.path()),
    };
    if caller.kind == Kind::Anonymous && request.method != Method::GET && !path.starts_with("/app-manifests/") {
        return Err(refuse(401, "Requires authentication"));
    }
    let call = Call {
        method: request.method.to_string(),
        query: url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
        body,
        caller,
        now: world.now(),
        api: format!("{}{prefix}", origins.api),
        blobs: origins.blobs.clone(),
        canonical: String::new(),
    };
    routes::route(world, call, path).unwrap_or_else(|| {
        world.counters.unknown_routes.push(format!("{} {path}", request.method));
        Err(not_found())
    })
}

/// Logs a write, and gives the answer that reaches the client.
fn record_write(world: &mut World, request: &Parts, body: Value, mut reply: Reply) -> Reply {
    let lost = reply.status < 300 && world.faults.loses_answer(request);
    world.counters.writes.push(Write {
        method: request.method.to_string(),
        path: request.uri.path().to_owned(),
        body,
        status: reply.status,
        lost,
        effect: reply.effect.take(),
    });
    if lost { bad_gateway() } else { reply }
}

fn etag(request: &Parts, body: &str) -> String {
    let token = header(request, "authorization").unwrap_or_default();
    format!("\"{}\"", hex::encode(Sha256::new().chain_update(token).chain_update(body).finalize()))
}

fn with_quota(reply: Reply, quota: Quota) -> Reply {
    reply
        .header("x-ratelimit-limit", quota.limit)
        .header("x-ratelimit-remaining", quota.remaining())
        .header("x-ratelimit-used", quota.used)
        .header("x-ratelimit-reset", quota.reset)
        .header("x-ratelimit-resource", "core")
}

fn respond(reply: Reply, body: Option<Body>, now: i64) -> Response {
    // Left to itself the server would date the answer by the machine's clock.
    let date = Timestamp::from_second(now).unwrap_or_default().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
    let mut response = Response::builder().status(reply.status).header("date", date);
    if body.is_some() {
        response = response.header("content-type", "application/json; charset=utf-8");
    }
    for (name, value) in reply.headers {
        response = response.header(name, value);
    }
    response.body(body.unwrap_or_default()).unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
