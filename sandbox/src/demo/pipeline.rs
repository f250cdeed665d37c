//! The demo project's workflow, and the ways in which its jobs fail.

use crate::job::Job;

pub const GATE: &str = "all checks passed";

/// Name, main step and seconds taken.
const JOBS: [(&str, &str, i64); 8] = [
    ("lint", "Run ruff check --output-format=concise .", 40),
    ("build", "Run make image", 380),
    ("test (1, 3)", "Run ./ci/test.sh --shard 1/3", 420),
    ("test (2, 3)", "Run ./ci/test.sh --shard 2/3", 460),
    ("test (3, 3)", "Run ./ci/test.sh --shard 3/3", 390),
    ("pricing", "Run cargo test --locked", 260),
    ("web", "Run npm test", 150),
    ("e2e", "Run npm run e2e", 540),
];

#[derive(Clone, Copy)]
pub enum Failure {
    FlakyCheckout,
    FlakySearch,
    FlakyCache,
    /// The error of an in-house tool, which no rule knows.
    StaleLedger,
    PackageMirror,
    ShippingZone,
    Rounding,
    DisabledTest,
    UnstableJob,
    UnusedImport,
    TypeMismatch,
    AddressForm,
    MissingCoupon,
    CartTotal,
    Badge,
    /// Says nothing about its cause.
    Silent,
}

impl Failure {
    pub fn job(self) -> &'static str {
        match self {
            Self::UnusedImport => "lint",
            Self::StaleLedger | Self::Silent => "build",
            Self::FlakyCheckout => "test (1, 3)",
            Self::ShippingZone | Self::MissingCoupon | Self::CartTotal => "test (2, 3)",
            Self::PackageMirror | Self::DisabledTest => "test (3, 3)",
            Self::FlakyCache | Self::Rounding | Self::TypeMismatch => "pricing",
            Self::FlakySearch | Self::AddressForm | Self::Badge => "web",
            Self::UnstableJob => "e2e",
        }
    }

    fn output(self) -> String {
        match self {
            Self::FlakyCheckout => pytest(
                "checkout",
                "test_concurrent_checkout",
                "assert len(orders) == 2",
                "AssertionError: assert 1 == 2",
            ),
            Self::ShippingZone => pytest("shipping", "test_zone_rates", "rate = rates[\"EU-2\"]", "KeyError: 'EU-2'"),
            Self::DisabledTest => {
                pytest("refunds", "test_refund_window", "assert days_left == 30", "AssertionError: assert 29 == 30")
            }
            Self::MissingCoupon => pytest(
                "coupons",
                "test_expired_coupon",
                "assert find(\"SPRING\").expired",
                "AttributeError: 'NoneType' object has no attribute 'expired'",
            ),
            Self::CartTotal => pytest(
                "cart",
                "test_total_with_discount",
                "assert cart.total() == 1080",
                "AssertionError: assert 1100 == 1080",
            ),
            Self::FlakyCache => cargo_test("cache", "evicts_oldest_quote", "3", "2"),
            Self::Rounding => cargo_test("round", "half_cent_rounds_up", "1002", "1003"),
            Self::FlakySearch => jest("SearchBox", "debounces typing", "1", "2"),
            Self::AddressForm => jest("AddressForm", "requires a postcode", "false", "true"),
            Self::Badge => jest("Badge", "caps the count", "\"99+\"", "\"120\""),
            Self::UnstableJob => jest("Storefront", "serves the home page", "200", "404"),
            Self::UnusedImport => "shop/orders.py:4:8: F401 [*] `decimal` imported but unused\nFound 1 error.".into(),
            Self::TypeMismatch => TYPE_MISMATCH.into(),
            Self::StaleLedger => STALE_LEDGER.into(),
            Self::PackageMirror => PACKAGE_MIRROR.into(),
            Self::Silent => "Preparing the image\nCopying application files\nCompressing layers".into(),
        }
    }
}

/// The jobs of one run, without its gate.
pub struct Pipeline(Vec<Job>);

impl Pipeline {
    pub fn green() -> Self {
        Self(JOBS.iter().map(|(name, ..)| passing(name)).collect())
    }

    pub fn with(self, failure: Failure) -> Self {
        let job = Job::failed(failure.job(), &failure.output());
        self.replace(match failure {
            Failure::CartTotal => job.artifact("coverage", &[("coverage.txt", "shop/cart.py 94%\nTOTAL 88%\n")]),
            Failure::UnstableJob => job.may_fail(),
            _ => job,
        })
    }

    pub fn before_the_slowdown(mut self) -> Self {
        self.0.iter_mut().filter(|job| job.name == "build").for_each(|job| job.seconds = 210);
        self
    }

    /// Each job takes up to a tenth more or less than usual, after a wait for a runner.
    pub fn varied(mut self, seed: usize) -> Self {
        for (index, job) in self.0.iter_mut().enumerate() {
            let noise = ((seed + 3) * (seed + 7 * index + 11) % 21) as i64;
            job.seconds += job.seconds * (noise - 10) / 100;
            job.wait = (2 + noise) * if job.name == "e2e" { 9 } else { 1 };
        }
        self
    }

    /// A newer push cancels every job.
    pub fn cancelled(self) -> Self {
        Self(self.0.iter().map(|job| Job::superseded(&job.name).took(90)).collect())
    }

    /// Puts `job` in the place of the one with its name.
    pub fn replace(mut self, job: Job) -> Self {
        if let Some(old) = self.0.iter_mut().find(|old| old.name == job.name) {
            *old = Job { step: old.step.take(), seconds: old.seconds, ..job };
        }
        self
    }

    pub fn passes(&self, name: &str) -> bool {
        self.0.iter().any(|job| job.name == name && !job.ending.is_red())
    }

    pub fn jobs(self) -> impl Iterator<Item = Job> {
        self.0.into_iter().chain([Job::gate(GATE)])
    }
}

fn passing(name: &str) -> Job {
    let usual = JOBS.iter().find(|(known, ..)| *known == name);
    let job = Job::passed(name).output(match name {
        "web" | "e2e" => JEST_PASSED,
        _ if name.starts_with("test") => PYTEST_PASSED,
        _ => "",
    });
    usual.into_iter().fold(job, |job, &(_, step, seconds)| job.step(step).took(seconds))
}

fn pytest(module: &str, test: &str, statement: &str, error: &str) -> String {
    let (file, kind) = (format!("tests/test_{module}.py"), error.split(':').next().unwrap_or_default());
    let heading = format!(" {test} ");
    format!(
        "\
============================= test session starts ==============================
platform linux -- Python 3.13.1, pytest-8.3.4, pluggy-1.5.0
rootdir: /home/runner/work/shop/shop
collected 64 items

.........................................................F......         [100%]

=================================== FAILURES ===================================
{heading:_^80}

    def {test}(shop):
>       {statement}
E       {error}

{file}:48: {kind}
=========================== short test summary info ============================
FAILED {file}::{test} - {error}
======================== 1 failed, 63 passed in 371.20s ========================"
    )
}

fn cargo_test(module: &str, test: &str, left: &str, right: &str) -> String {
    let test = format!("{module}::tests::{test}");
    format!(
        "   Compiling pricing v0.4.0 (/home/runner/work/shop/shop/pricing)
    Finished `test` profile [unoptimized + debuginfo] target(s) in 48.11s
     Running unittests src/lib.rs (target/debug/deps/pricing-5d1f0c7a9be3a2c4)

running 3 tests
test currency::tests::converts_both_ways ... ok
test tax::tests::reduced_rate ... ok
test {test} ... FAILED

failures:

---- {test} stdout ----

thread '{test}' panicked at pricing/src/{module}.rs:73:9:
assertion `left == right` failed
  left: {left}
 right: {right}

failures:
    {test}

test result: FAILED. 2 passed; 1 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.21s

error: test failed, to rerun pass `--lib`"
    )
}

fn jest(suite: &str, test: &str, expected: &str, received: &str) -> String {
    format!(
        "\
FAIL web/src/{suite}.test.tsx
  ● {suite} › {test}

    expect(received).toBe(expected) // Object.is equality

    Expected: {expected}
    Received: {received}

      at Object.<anonymous> (web/src/{suite}.test.tsx:31:22)

Test Suites: 1 failed, 1 passed, 2 total
Tests:       1 failed, 27 passed, 28 total
Time:        41.3 s"
    )
}

const PYTEST_PASSED: &str = "\
============================= test session starts ==============================
platform linux -- Python 3.13.1, pytest-8.3.4, pluggy-1.5.0
rootdir: /home/runner/work/shop/shop
collected 64 items

................................................................         [100%]

============================= 64 passed in 368.41s =============================";

const JEST_PASSED: &str = "\
Test Suites: 2 passed, 2 total
Tests:       28 passed, 28 total
Time:        40.2 s";

const TYPE_MISMATCH: &str = "   Compiling pricing v0.4.0 (/home/runner/work/shop/shop/pricing)
error[E0308]: mismatched types
  --> pricing/src/tax.rs:27:5
   |
26 | pub fn rate(region: Region) -> Percent {
   |                                ------- expected `Percent` because of return type
27 |     table(region).standard
   |     ^^^^^^^^^^^^^^^^^^^^^^ expected `Percent`, found `u32`

error: could not compile `pricing` (lib test) due to 1 previous error";

const STALE_LEDGER: &str = "\
Preparing the image
Seeding the stock ledger
stockd: ledger snapshot is behind the manifest, cannot seed the catalogue";

const PACKAGE_MIRROR: &str = "\
Installing test dependencies
Looking in indexes: https://packages.example/simple
Collecting sqlalchemy==2.0.36
ERROR: Could not install packages due to an OSError: HTTPSConnectionPool(host='packages.example', port=443): \
Max retries exceeded with url: /simple/sqlalchemy/ (Caused by ProtocolError('Connection aborted.', \
ConnectionResetError(104, 'Connection reset by peer')))";
