//! The demo project's past: a commit lands on `main` in every slot, and in every second one through a pull request.
//!
//! Failures that come and go follow fixed periods, so each of them is sure to be seen on `main` and on pull requests.

use super::pipeline::{Failure, Pipeline};
use super::{HOUR, MINUTE};
use crate::repo::{Change, Pr, Repo};

const SLOTS: usize = 87;
const SLOT_LENGTH: i64 = 8 * HOUR;
/// A pull request that passes alone lands in this slot and breaks `main`, until it is reverted.
const BREAKING_SLOT: usize = 30;
const REVERTING_SLOT: usize = 35;
/// The commit of this slot makes `build` slower for good.
const SLOWING_SLOT: usize = 61;
const DISABLING_SLOT: usize = 57;
const UNSTABLE_SLOT: usize = 77;

/// Each occurs when the count of runs, divided by the period, leaves the remainder.
const INTERMITTENT: [(Failure, usize, usize); 5] = [
    (Failure::FlakyCheckout, 7, 3),
    (Failure::FlakySearch, 13, 5),
    (Failure::FlakyCache, 23, 9),
    (Failure::StaleLedger, 17, 11),
    (Failure::PackageMirror, 29, 20),
];

/// Mistakes that an author fixes with a second push, and the files in which they are made.
const MISTAKES: [(Failure, &str); 4] = [
    (Failure::UnusedImport, "shop/orders.py"),
    (Failure::TypeMismatch, "pricing/src/tax.rs"),
    (Failure::AddressForm, "web/src/AddressForm.tsx"),
    (Failure::MissingCoupon, "shop/coupons.py"),
];

const VERBS: [&str; 7] = ["Simplify", "Speed up", "Validate", "Refactor", "Add metrics to", "Tidy", "Harden"];
const AREAS: [(&str, &str); 13] = [
    ("order history", "shop/orders.py"),
    ("invoice numbering", "shop/invoices.py"),
    ("tax tables", "pricing/src/tax.rs"),
    ("the address form", "web/src/AddressForm.tsx"),
    ("coupon lookup", "shop/coupons.py"),
    ("the product gallery", "web/src/Gallery.tsx"),
    ("password resets", "shop/accounts.py"),
    ("currency conversion", "pricing/src/currency.rs"),
    ("the wish list", "shop/wishlist.py"),
    ("receipt emails", "shop/mail.py"),
    ("the settings page", "web/src/Settings.tsx"),
    ("product reviews", "shop/reviews.py"),
    ("the admin dashboard", "shop/admin.py"),
];

struct Historian<'a> {
    repo: &'a mut Repo,
    slot: usize,
    main_is_broken: bool,
    main_runs: usize,
    pull_runs: usize,
}

/// Fills the 29 days from `start`, and leaves `main` green.
pub fn write(repo: &mut Repo, start: i64) {
    let mut historian = Historian { repo, slot: 0, main_is_broken: false, main_runs: 0, pull_runs: 0 };
    let mut culprit = String::new();
    for slot in 0..SLOTS {
        historian.slot = slot;
        let opened_at = start + slot as i64 * SLOT_LENGTH;
        let landed_at = opened_at + 2 * HOUR;
        let sha = match slot {
            REVERTING_SLOT => historian.repo.at(landed_at).revert(&culprit),
            _ if slot > 0 && slot % 2 == 0 => historian.land_pull_request(opened_at, landed_at),
            _ => historian.land_directly(landed_at),
        };
        if slot == BREAKING_SLOT {
            culprit.clone_from(&sha);
        }
        historian.main_is_broken = (BREAKING_SLOT..REVERTING_SLOT).contains(&slot);
        historian.main_runs += 1;
        historian.test(&sha, historian.main_runs, None);
        historian.file_issues();
    }
}

impl Historian<'_> {
    fn author(&self) -> String {
        format!("dev-{}", self.slot % 5 + 1)
    }

    /// A title, and the file that goes with it.
    fn topic(&self) -> (String, &'static str) {
        if self.slot == BREAKING_SLOT {
            return ("Store shipping zones by code".into(), "shop/shipping.py");
        }
        if self.slot == SLOWING_SLOT {
            return ("Bundle every locale into the image".into(), "Dockerfile");
        }
        let (area, path) = AREAS[self.slot % AREAS.len()];
        (format!("{} {area}", VERBS[self.slot % VERBS.len()]), path)
    }

    fn land_directly(&mut self, at: i64) -> String {
        let (title, path) = self.topic();
        let change = Change::new(&title).by(&self.author()).files(&[path]);
        self.repo.at(at).commit("main", change)
    }

    fn land_pull_request(&mut self, opened_at: i64, landed_at: i64) -> String {
        let (title, path) = self.topic();
        let mistake = (self.slot % 6 == 2).then(|| MISTAKES[self.slot / 6 % MISTAKES.len()]);
        let mut paths = vec![path];
        paths.extend(mistake.map(|(_, path)| path).filter(|&other| other != path));
        let pr = Pr::new(&title).by(&self.author()).files(&paths);
        let number = self.repo.at(opened_at).open(pr);
        self.test_head(number, mistake.map(|(failure, _)| failure));
        if mistake.is_some() {
            self.repo.at(opened_at + HOUR).push(number, "Fix what CI found");
            self.test_head(number, None);
        }
        if self.slot.is_multiple_of(22) {
            self.repo.at(landed_at).close(number);
            return self.land_directly(landed_at);
        }
        self.repo.at(landed_at).merge(number)
    }

    fn test_head(&mut self, number: u64, mistake: Option<Failure>) {
        self.pull_runs += 1;
        self.test(&self.repo.head(number), self.pull_runs, mistake);
    }

    /// Runs CI on a commit. Somebody re-runs the jobs that failed by chance, and they pass.
    fn test(&mut self, sha: &str, count: usize, mistake: Option<Failure>) {
        let lasting = [
            mistake,
            self.main_is_broken.then_some(Failure::ShippingZone),
            matches!(self.slot, 51 | 53 | 55 | DISABLING_SLOT).then_some(Failure::DisabledTest),
            matches!(self.slot, 71 | 73 | 75 | UNSTABLE_SLOT | 81).then_some(Failure::UnstableJob),
        ];
        let mut pipeline = lasting.into_iter().flatten().fold(Pipeline::green(), Pipeline::with);
        let mut retried = Vec::new();
        for (failure, period, remainder) in INTERMITTENT {
            if count % period == remainder && self.slot + 1 < SLOTS && pipeline.passes(failure.job()) {
                pipeline = pipeline.with(failure);
                retried.push(failure.job());
            }
        }
        let pipeline = if self.slot < SLOWING_SLOT { pipeline.before_the_slowdown() } else { pipeline };
        let run = self.repo.run(sha, pipeline.varied(count).jobs());
        if !retried.is_empty() {
            let later = self.repo.now() + 25 * MINUTE;
            let passing =
                if self.slot < SLOWING_SLOT { Pipeline::green().before_the_slowdown() } else { Pipeline::green() };
            self.repo.at(later).rerun(run, passing.jobs().filter(|job| retried.contains(&job.name.as_str())));
        }
    }

    fn file_issues(&mut self) {
        let (title, body, label) = match self.slot {
            DISABLING_SLOT => (
                "DISABLED tests/test_refunds.py::test_refund_window",
                "It depends on the time of day. Disabled until it uses a fixed clock.",
                "skipped",
            ),
            UNSTABLE_SLOT => ("UNSTABLE ci / e2e", "The staging storefront is being rebuilt.", "unstable"),
            _ => return,
        };
        let later = self.repo.now() + 30 * MINUTE;
        self.repo.at(later).issue(title, body, &[label]);
    }
}
