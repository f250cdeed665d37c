//! The made-up project that `triager demo` shows: 30 days of history, and open pull requests of every class.
//!
//! The same `now` always gives the same world, and nothing in it is dated later than `now`.

mod history;
mod pipeline;

use self::pipeline::{Failure, Pipeline};
use super::job::Job;
use super::other_ci::{CiBuild, CiJob, OtherCi};
use super::repo::{Change, Pr, Repo};
use super::world::World;

pub const REPO: &str = "acme/shop";

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const BADGE_TITLE: &str = "Redesign the basket badge";
const RETRY_BRANCH: &str = "gift-wrap";
const RETRY_COMMAND: &str = "/triager retry";
const QUARANTINE_BRANCH: &str = "search-synonyms";
const QUARANTINE_COMMAND: &str = "/triager quarantine `debounces typing` It races the real timer";
const CORRECTION: &str = "/triager mark `test (1, 3)` real Without the lock, this race is no flake";
/// Those whose logs do not show where they are.
const FAILING_FILES: &str = "kiosk/badge_test.go pricing/src/cache.rs pricing/src/round.rs pricing/src/tax.rs shop/orders.py \
    web/src/AddressForm.test.tsx web/src/Badge.test.tsx web/src/SearchBox.test.tsx web/src/Storefront.test.tsx";

pub fn populate(world: &mut World, now: i64) {
    let repo = world.repo(REPO);
    repo.webhooks = false;
    repo.grant("maintainer-1", "admin");
    repo.grant("dev-1", "write");
    repo.grant("dev-2", "write");
    repo.require_by_ruleset("main", &[pipeline::GATE]);
    repo.contents.insert(".github/CODEOWNERS".into(), "/tests/test_checkout.py @acme/payments\n".into());
    repo.contents.extend(FAILING_FILES.split_whitespace().map(|path| (path.to_owned(), String::new())));
    history::write(repo, now - 704 * HOUR);
    open_on_green_base(repo, now);
    break_main(repo, now);
    open_on_broken_base(repo, now);
    repo.live().webhooks = true;
}

/// One job in another CI system, which passes on a pull request's base and fails on its head.
pub fn build_elsewhere(world: &mut World, ci: &OtherCi, now: i64) {
    const OUTPUT: &str =
        "--- FAIL: TestBadgeCount (0.02s)\n    badge_test.go:41: got 0 items, want 3\nFAIL\nFAIL\tshop/kiosk\t0.31s";
    let repo = world.repo(REPO);
    let Some(pull) = repo.pulls.values().find(|pull| repo.issues[&pull.number].title == BADGE_TITLE) else { return };
    let (number, base) = (pull.number, repo.commits[&pull.head].parent.clone().unwrap_or_default());
    repo.webhooks = false;
    ci.add(repo.at(now - 14 * MINUTE), CiBuild::new(&base, None, [CiJob::passed("kiosk")]));
    ci.build_pull(repo.at(now - 10 * MINUTE), number, [CiJob::failed("kiosk", OUTPUT)]);
    repo.live().webhooks = true;
}

/// Moves the story on between two cycles: an author asks for a retry, a maintainer for a quarantine, and after that
/// every re-run passes.
pub fn advance(world: &mut World, now: i64) {
    let repo = world.repo(REPO).at(now);
    if let Some(number) = repo.pulls.values().find(|pull| pull.branch == RETRY_BRANCH).map(|pull| pull.number) {
        let author = repo.issues[&number].author.clone();
        if repo.comments_by(number, &author).is_empty() {
            repo.comment(number, &author, RETRY_COMMAND);
        }
    }
    if let Some(number) = repo.pulls.values().find(|pull| pull.branch == QUARANTINE_BRANCH).map(|pull| pull.number)
        && repo.comments_by(number, "maintainer-1").is_empty()
    {
        repo.comment(number, "maintainer-1", QUARANTINE_COMMAND);
    }
    repo.pass_reruns();
    repo.live();
}

/// One more pull request, on which a maintainer overrules an excuse, so that the accuracy page has one to show.
pub fn overrule(world: &mut World, now: i64) {
    let repo = world.repo(REPO);
    let pr = Pr::new("Reserve stock without a lock").by("dev-2").files(&["shop/stock.py"]);
    let number = repo.at(now - 12 * MINUTE).open(pr);
    repo.ci(number, Pipeline::green().with(Failure::FlakyCheckout).with(Failure::Rounding).jobs());
    repo.at(now).comment(number, "maintainer-1", CORRECTION);
    repo.live();
}

fn open(repo: &mut Repo, at: i64, pr: Pr, pipeline: Pipeline) {
    let number = repo.at(at).open(pr);
    repo.ci(number, pipeline.jobs());
}

fn open_on_green_base(repo: &mut Repo, now: i64) {
    let pr = Pr::new("Document the returns API").by("dev-5").fork().files(&["docs/returns.md"]);
    open(repo, now - 6 * HOUR, pr, Pipeline::green());

    let pr = Pr::new("Show delivery dates on the order page").by("dev-6").files(&["shop/orders.py"]);
    let waived = Pipeline::green().with(Failure::DisabledTest).with(Failure::UnstableJob);
    open(repo, now - 5 * HOUR, pr, waived);

    let pr = Pr::new("Shrink the container image").by("dev-2").files(&["Dockerfile"]);
    open(repo, now - 4 * HOUR, pr, Pipeline::green().with(Failure::Silent));

    let pr = Pr::new("Add a CSV export of invoices").by("dev-4").files(&["shop/invoices.py"]);
    open(repo, now - 210 * MINUTE, pr, Pipeline::green().with(Failure::FlakyCheckout));

    let pr = Pr::new("Expand synonyms in searches").by("dev-6").branch(QUARANTINE_BRANCH).files(&["shop/synonyms.py"]);
    open(repo, now - 200 * MINUTE, pr, Pipeline::green().with(Failure::FlakySearch));

    let pr = Pr::new("Apply discounts before tax").by("dev-1").files(&["shop/cart.py", "tests/test_cart.py"]);
    open(repo, now - 3 * HOUR, pr, Pipeline::green().with(Failure::CartTotal));

    let pr = Pr::new("Offer gift wrapping").by("dev-3").branch(RETRY_BRANCH).files(&["shop/gifts.py"]);
    open(repo, now - 150 * MINUTE, pr, Pipeline::green().with(Failure::PackageMirror));

    let body = "Installing packages fails now and then. Re-run the job; we are moving to a second mirror.";
    repo.at(now - 130 * MINUTE).issue("The package mirror drops connections", body, &["ci: sev"]);
}

/// A breakage that nobody has fixed yet. Three commits came so close together that only the last was tested.
fn break_main(repo: &mut Repo, now: i64) {
    let (cancelled, red) = (|| Pipeline::green().cancelled(), || Pipeline::green().with(Failure::Rounding));
    let changes = [
        (124, Change::new("Cache the category tree").by("dev-3").files(&["shop/catalogue.py"]), cancelled()),
        (
            122,
            Change::new("Round half to even in the pricing engine").by("dev-2").files(&["pricing/src/round.rs"]),
            cancelled(),
        ),
        (120, Change::new("Log slow queries").by("dev-4").files(&["shop/db.py"]), red()),
        (70, Change::new("Update the contributor guide").files(&["docs/contributing.md"]), red()),
    ];
    for (minutes_ago, change, pipeline) in changes {
        let sha = repo.at(now - minutes_ago * MINUTE).commit("main", change);
        repo.run(&sha, pipeline.jobs());
    }
}

fn open_on_broken_base(repo: &mut Repo, now: i64) {
    let pr = Pr::new("Translate the footer").by("dev-5").files(&["web/src/Footer.tsx"]);
    open(repo, now - 45 * MINUTE, pr, Pipeline::green().with(Failure::Rounding));

    let pr = Pr::new(BADGE_TITLE).by("dev-6").files(&["web/src/Badge.tsx", "shop/views.py"]);
    let mixed = (Pipeline::green().with(Failure::Badge).with(Failure::Rounding).with(Failure::FlakyCheckout))
        .replace(Job::running("test (3, 3)"))
        .replace(Job::running("e2e"));
    open(repo, now - 15 * MINUTE, pr, mixed);
}
