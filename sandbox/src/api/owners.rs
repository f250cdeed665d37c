//! The lists of repositories: an organisation's, a user's and an installation's.

use serde_json::Value;

use super::exchange::{Call, Outcome, not_found};
use super::{account, shapes};
use crate::access::Kind;
use crate::job_output::stamp;
use crate::repo::Repo;
use crate::world::World;

fn owned<'a>(world: &'a World, owner: &'a str) -> Result<Vec<&'a Repo>, super::exchange::Refusal> {
    let repos: Vec<_> = world.repos.iter().filter(|repo| repo.owner().eq_ignore_ascii_case(owner)).collect();
    if repos.is_empty() { Err(not_found()) } else { Ok(repos) }
}

fn listed(call: &Call, repo: &Repo) -> Value {
    let mut listed = shapes::repository(call, repo, None);
    listed["archived"] = repo.archived.into();
    listed["pushed_at"] = repo.branches.values().map(|tip| repo.commits[tip].at).max().map(stamp).into();
    listed
}

pub fn of_organisation(world: &World, call: &Call, owner: &str) -> Outcome {
    let mut repos = if world.users.contains(owner) { Err(not_found()) } else { owned(world, owner) }?;
    repos.retain(|repo| repo.is_visible_to(call.caller.kind));
    Ok(call.page(&repos, |repo| listed(call, repo)))
}

/// Only the public ones, whoever asks.
pub fn of_user(world: &World, call: &Call, owner: &str) -> Outcome {
    let mut repos = owned(world, owner)?;
    repos.retain(|repo| !repo.private);
    Ok(call.page(&repos, |repo| listed(call, repo)))
}

pub fn of_caller(world: &World, call: &Call) -> Outcome {
    call.deny(&[Kind::Anonymous, Kind::Workflow, Kind::Installation, Kind::AppJwt])?;
    let repos: Vec<_> = world.repos.iter().filter(|repo| repo.is_visible_to(call.caller.kind)).collect();
    Ok(call.page(&repos, |repo| listed(call, repo)))
}

pub fn of_installation(world: &World, call: &Call) -> Outcome {
    if call.caller.kind != Kind::Installation {
        call.deny(&[call.caller.kind])?;
    }
    let repos: Vec<_> = world.repos.iter().filter(|repo| repo.app_installed).collect();
    Ok(call.page(&repos, |repo| listed(call, repo)).counted("repositories", repos.len()))
}

pub fn installation(world: &World, call: &Call, owner: &str) -> Outcome {
    account::installation(owned(world, owner)?.into_iter().find(|repo| repo.app_installed).ok_or_else(not_found)?, call)
}
