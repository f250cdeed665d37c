//! The repository that is measured, and the webhooks that it sends.

use anyhow::Result;
use hmac::{Hmac, KeyInit, Mac};
use triager_sandbox::{Change, Job, Pr, Repo, Sandbox};

use crate::history::{JOBS_PER_COMMIT, REPO, job_name, pytest_output, workflow as workflow_of};
use crate::process::WEBHOOK_SECRET;

const CHANGED_COMMITS: usize = 75;
const NEW_FAILURES: usize = 80;
const ON_MAIN: usize = 5;

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn row(name: &str, value: impl std::fmt::Display) {
    println!("{name:<52}{value}");
}

/// Runs CI on a commit: four workflows, in which the jobs numbered `failing` fail.
pub fn run_ci(repo: &mut Repo, sha: &str, failing: &[usize]) {
    for workflow in 0..4 {
        let job = |index: usize| match failing.contains(&index) {
            true => Job::failed(&job_name(index), &pytest_output(index)),
            false => Job::passed(&job_name(index)),
        };
        let jobs: Vec<Job> = (0..JOBS_PER_COMMIT).filter(|index| index / 50 == workflow).map(job).collect();
        repo.run_workflow(workflow_of(workflow * 50).as_str(), sha, jobs);
    }
}

/// A third of them are red.
pub fn open_the_pulls(sandbox: &Sandbox, count: usize) -> Vec<u64> {
    {
        // Limits stay on, so that requests are charged, but out of reach.
        let limits = &mut sandbox.world().limits;
        (limits.hourly, limits.creations_per_minute, limits.creations_per_hour) =
            (Some(1_000_000), usize::MAX, usize::MAX);
    }
    let mut repo = sandbox.repo(REPO);
    repo.webhooks = false;
    repo.at(now() - 3 * 3600);
    for index in 0..ON_MAIN {
        let sha = repo.commit("main", format!("Change {index}").as_str());
        run_ci(&mut repo, &sha, &[]);
    }
    let open = |index: usize| {
        repo.at(now() - 2 * 3600 + index as i64);
        let pr =
            repo.open(Pr::new(&format!("Topic {index}")).by(&format!("dev-{}", index % 90)).files(&["shop/cart.py"]));
        let head = repo.head(pr);
        run_ci(&mut repo, &head, &[index % JOBS_PER_COMMIT][..usize::from(index.is_multiple_of(3))]);
        pr
    };
    let pulls = (0..count).map(open).collect();
    repo.live();
    pulls
}

pub fn make_busy(sandbox: &Sandbox, pulls: &[u64]) {
    let mut repo = sandbox.repo(REPO);
    for index in 0..ON_MAIN {
        let sha = repo.commit("main", format!("Landing {index}").as_str());
        run_ci(&mut repo, &sha, &[]);
    }
    for (index, pr) in pulls.iter().take(CHANGED_COMMITS - ON_MAIN).enumerate() {
        let sha = repo.push(*pr, Change::new("More").files(&["shop/tax.py"]));
        run_ci(&mut repo, &sha, &[index, index + 100][..if index < NEW_FAILURES / 2 { 2 } else { 0 }]);
    }
}

pub async fn deliver(url: &str, event: &str, payload: &serde_json::Value) -> Result<()> {
    let signature =
        Hmac::<sha2::Sha256>::new_from_slice(WEBHOOK_SECRET.as_bytes())?.chain_update(payload.to_string()).finalize();
    let delivery =
        reqwest::Client::builder().no_proxy().build()?.post(format!("{url}/webhook")).body(payload.to_string());
    let signed = delivery.header("x-hub-signature-256", format!("sha256={}", hex::encode(signature.into_bytes())));
    Ok(signed.header("x-github-event", event).send().await?.error_for_status().map(drop)?)
}
