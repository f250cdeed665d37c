//! Endpoints about the caller and about rights: the user, the App, the quota and collaborators.

use serde_json::{Value, json};

use super::exchange::{Call, Outcome, Refusal, Reply, not_found, parse_id, refuse};
use super::shapes::{self, LONG_AGO, WEB, fill};
use crate::access::{APP_ID, APP_SLUG, INSTALLATION_ID, Kind, WEBHOOK_SECRET};
use crate::job_output::stamp;
use crate::repo::Repo;
use crate::world::World;

pub fn user(call: &Call) -> Outcome {
    call.deny(&[Kind::Anonymous, Kind::Workflow, Kind::Installation, Kind::AppJwt])?;
    let user = shapes::user(call, &call.caller.login);
    let user = fill(user, "bio blog company email hireable location name", Value::Null);
    let user = fill(user, "followers following public_gists public_repos", 0);
    Ok(Reply::ok(fill(user, "created_at updated_at", LONG_AGO)))
}

pub fn app(call: &Call) -> Outcome {
    require_jwt(call)?;
    Ok(Reply::ok(shapes::app(call, APP_SLUG)))
}

pub fn installation(repo: &Repo, call: &Call) -> Outcome {
    require_jwt(call)?;
    if !repo.app_installed {
        return Err(not_found());
    }
    Ok(Reply::ok(json!({
        "id": INSTALLATION_ID, "app_id": APP_ID, "app_slug": APP_SLUG, "account": null,
        "target_id": shapes::id_of(repo.owner()), "target_type": "Organization", "repository_selection": "selected",
        "access_tokens_url": format!("{}/app/installations/{INSTALLATION_ID}/access_tokens", call.api),
        "repositories_url": format!("{}/installation/repositories", call.api),
        "html_url": format!("{WEB}/settings/installations/{INSTALLATION_ID}"),
        "permissions": permissions(), "events": [], "created_at": LONG_AGO, "updated_at": LONG_AGO,
        "single_file_name": null, "suspended_by": null, "suspended_at": null,
    })))
}

pub fn access_token(world: &mut World, call: &Call, installation: &str) -> Outcome {
    require_jwt(call)?;
    if parse_id(installation)? != INSTALLATION_ID {
        return Err(not_found());
    }
    let (token, expires_at) = world.access.issue_installation_token(call.now);
    Ok(Reply::created(json!({"token": token, "expires_at": stamp(expires_at), "permissions": permissions()})))
}

/// A code works once.
pub fn convert_manifest(world: &mut World, call: &Call, code: &str) -> Outcome {
    let pem = world.access.manifest_codes.remove(code).ok_or_else(not_found)?;
    let app = fill(shapes::app(call, APP_SLUG), "client_id client_secret", "sandbox-client");
    Ok(Reply::created(fill(fill(app, "webhook_secret", WEBHOOK_SECRET), "pem", pem)))
}

pub fn rate_limit(world: &mut World, call: &Call) -> Outcome {
    if !world.limits.enabled {
        return Err(refuse(404, "Rate limiting is not enabled."));
    }
    let quota = world.limits.quota(&call.caller, call.now);
    let core = json!({"limit": quota.limit, "remaining": quota.remaining(), "used": quota.used, "reset": quota.reset});
    let search = json!({"limit": 30, "remaining": 30, "used": 0, "reset": quota.reset});
    Ok(Reply::ok(json!({"rate": core, "resources": {"core": core, "search": search}})))
}

pub fn permission(repo: &Repo, call: &Call, login: &str) -> Outcome {
    call.deny(&[Kind::Anonymous])?;
    if call.caller.kind == Kind::ReadOnly {
        return Err(refuse(403, "Must have push access to view collaborator permission."));
    }
    let role = repo.roles.get(login).map_or(if repo.private { "none" } else { "read" }, String::as_str);
    let permission = match role {
        "admin" | "none" => role,
        "maintain" | "write" => "write",
        _ => "read",
    };
    let user = fill(shapes::user(call, login), "role_name", role);
    Ok(Reply::ok(json!({"permission": permission, "role_name": role, "user": user})))
}

fn permissions() -> Value {
    fill(json!({"metadata": "read"}), "actions checks contents issues pull_requests statuses", "write")
}

fn require_jwt(call: &Call) -> Result<(), Refusal> {
    if call.caller.kind == Kind::AppJwt { Ok(()) } else { Err(refuse(401, "A JSON web token could not be decoded")) }
}
