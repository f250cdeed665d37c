//! Endpoints for commits, comparisons, branches and their rules.

use serde_json::{Value, json};

use super::exchange::{Call, Outcome, Refusal, Reply, not_found, refuse};
use super::shapes::{self, fill};
use crate::repo::{Commit, File, Repo};

const MAX_FILES: usize = 300;
const MAX_UNPAGED_COMMITS: usize = 250;

pub fn find<'a>(repo: &'a Repo, name: &str) -> Result<&'a Commit, Refusal> {
    repo.resolve(name).ok_or_else(|| refuse(422, &format!("No commit found for SHA: {name}")))
}

pub fn check_diff_time(repo: &Repo) -> Result<(), Refusal> {
    if repo.slow_diffs {
        Err(refuse(422, "Server Error: Sorry, this diff is taking too long to generate."))
    } else {
        Ok(())
    }
}

pub fn list_commits(repo: &Repo, call: &Call) -> Outcome {
    if repo.commits.is_empty() {
        return Err(refuse(409, "Git Repository is empty."));
    }
    let tip = repo.resolve(call.param("sha").unwrap_or(&repo.default_branch)).ok_or_else(not_found)?;
    let since = call.time_param("since")?.unwrap_or(i64::MIN);
    let until = call.time_param("until")?.unwrap_or(i64::MAX);
    let commits: Vec<_> =
        repo.ancestry(tip).take_while(|commit| commit.at >= since).filter(|commit| commit.at <= until).collect();
    Ok(call.page(&commits, |commit| shapes::commit(call, repo, commit)))
}

pub fn get_commit(repo: &Repo, call: &Call, name: &str) -> Outcome {
    let abbreviated = || repo.commits.values().find(|commit| name.len() >= 7 && commit.sha.starts_with(name));
    let commit = find(repo, name).or_else(|refusal| abbreviated().ok_or(refusal))?;
    Ok(Reply::ok(fill(shapes::commit(call, repo, commit), "files", files(repo, &commit.files))))
}

pub fn compare(repo: &Repo, call: &Call, range: &str) -> Outcome {
    let (base, head) = range.split_once("...").ok_or_else(not_found)?;
    let (base, head) = repo.resolve(base).zip(repo.resolve(head)).ok_or_else(not_found)?;
    check_diff_time(repo)?;
    let merge_base = repo.merge_base(base, head).ok_or_else(|| refuse(404, "No common ancestor"))?;
    let (ahead, behind) = (repo.ahead(base, head), repo.ahead(head, base).len());
    let status = match (ahead.len(), behind) {
        (0, 0) => "identical",
        (_, 0) => "ahead",
        (0, _) => "behind",
        _ => "diverged",
    };
    let render = |commit: &&Commit| shapes::commit(call, repo, commit);
    let mut reply = if call.param("page").or(call.param("per_page")).is_some() {
        call.page(&ahead, render)
    } else {
        Reply::ok(ahead.iter().take(MAX_UNPAGED_COMMITS).map(render).collect())
    };
    let mut comparison = json!({
        "url": call.canonical, "status": status, "ahead_by": ahead.len(), "behind_by": behind,
        "total_commits": ahead.len(), "commits": reply.body,
        "base_commit": render(&base), "merge_base_commit": render(&merge_base),
    });
    if call.page_number() == 1 {
        comparison["files"] = files(repo, &repo.diff(base, head));
    }
    let page = format!("{}/compare/{range}", shapes::web_url(repo));
    reply.body = Some(fill(comparison, "html_url permalink_url diff_url patch_url", page));
    Ok(reply)
}

pub fn branch(repo: &Repo, call: &Call, name: &str) -> Outcome {
    let tip = &repo.commits[repo.branches.get(name).ok_or_else(|| refuse(404, "Branch not found"))?];
    let contexts = repo.classic_checks.get(name).cloned().unwrap_or_default();
    let checks: Vec<_> = contexts.iter().map(|context| json!({"context": context, "app_id": null})).collect();
    let level = if contexts.is_empty() { "off" } else { "non_admins" };
    Ok(Reply::ok(json!({
        "name": name, "commit": shapes::commit(call, repo, tip),
        "_links": {"self": call.canonical, "html": format!("{}/tree/{name}", shapes::web_url(repo))},
        "protected": !contexts.is_empty() || repo.ruleset_checks.contains_key(name)
            || repo.merge_queues.contains(name) || repo.has_naming_rule,
        "protection_url": format!("{}/protection", call.canonical),
        "protection": {
            "enabled": !contexts.is_empty(),
            "required_status_checks": {"enforcement_level": level, "contexts": contexts, "checks": checks},
        },
    })))
}

pub fn rules(repo: &Repo, call: &Call, branch: &str) -> Outcome {
    let mut rules = repo.ruleset_checks.get(branch).map_or_else(Vec::new, |contexts| {
        let checks: Vec<_> = contexts.iter().map(|context| json!({"context": context})).collect();
        let parameters = json!({"required_status_checks": checks, "strict_required_status_checks_policy": false});
        vec![json!({"type": "deletion"}), json!({"type": "required_status_checks", "parameters": parameters})]
    });
    rules.extend(repo.has_naming_rule.then(|| json!({"type": "branch_name_pattern"})));
    rules.extend(repo.merge_queues.contains(branch).then(|| json!({"type": "merge_queue"})));
    Ok(call.page(&rules, |rule| fill(rule.clone(), "ruleset_id", 1)))
}

fn files(repo: &Repo, files: &[File]) -> Value {
    files.iter().take(MAX_FILES).map(|file| shapes::file(repo, file)).collect()
}
