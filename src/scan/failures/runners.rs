//! How each tool is asked for one test or one file, and to mend what it finds.

use crate::model::Failure;

pub struct Runner {
    /// How the ids of its rules begin. Those after the first count only if the step names this tool.
    pub rules: &'static [&'static str],
    /// The ways to start it, the usual one first.
    pub programs: &'static [&'static str],
    /// The options that select, write reports or change files. One that ends in a space takes a value, one that ends
    /// in `*` is a prefix, and `--` stands for all that follows it.
    pub dropped: &'static [&'static str],
    /// The options that mend a failure, in place of those that `select` starts with.
    pub fix: fn(&Failure) -> Options,
    pub select: fn(&Failure) -> Option<Vec<String>>,
}

pub const RUNNERS: &[Runner] = &[
    Runner {
        rules: &["pytest."],
        programs: &["pytest"],
        dropped: &[
            "-k ",
            "-m ",
            "-n ",
            "--numprocesses ",
            "--dist ",
            "--splits ",
            "--group ",
            "--junitxml ",
            "--junit-xml ",
            "--cov ",
            "--cov-*",
            "--ignore ",
            "--deselect ",
            "--lf",
            "--snapshot-update",
        ],
        fix: |it| for_snapshot(it, &["--snapshot-update"]),
        select: |it| operand(it.test.as_ref().filter(|test| test.contains(".py"))?).map(|test| vec![test]),
    },
    Runner {
        rules: &["unittest."],
        programs: &["python -m unittest", "python3 -m unittest", "manage.py test"],
        dropped: &["-k ", "-s ", "-p ", "-t ", "--parallel "],
        fix: no_fix,
        select: |it| {
            let (name, rest) = it.test.as_ref()?.split_once(" (")?;
            let class = rest.split(')').next()?;
            Some(vec![if class.ends_with(&format!(".{name}")) { class.to_owned() } else { format!("{class}.{name}") }])
        },
    },
    Runner {
        rules: &["cargo.test"],
        programs: &["cargo test"],
        dropped: &["--no-fail-fast", "--"],
        fix: no_fix,
        select: |it| Some(words(["--", "--exact", &operand(it.test.as_ref().filter(|test| !test.contains(' '))?)?])),
    },
    Runner {
        rules: &["nextest.", "cargo.test"],
        programs: &["cargo nextest run"],
        dropped: &["-E ", "--partition "],
        fix: no_fix,
        select: |it| Some(words(["-E", &format!("test(={})", it.test.as_ref()?.rsplit(' ').next()?)])),
    },
    Runner {
        rules: &["go.test", "gotestsum."],
        programs: &["go test"],
        dropped: &["-run ", "-coverprofile ", "-json", "-update"],
        fix: no_fix,
        select: |it| {
            let levels: Vec<_> = it.test.as_ref()?.split('/').map(exactly).collect();
            Some(words(["./...", "-run", &levels.join("/")]))
        },
    },
    Runner {
        rules: &["jest.failed"],
        programs: &["npx jest", "jest"],
        dropped: &[
            "-t ",
            "--testNamePattern ",
            "--testPathPattern ",
            "--shard ",
            "--coverage*",
            "-u",
            "--updateSnapshot",
        ],
        fix: |it| for_snapshot(it, &["-u"]),
        select: |it| in_file(it, "-t", &exactly(&it.test.as_ref()?.replace(" › ", " "))),
    },
    Runner {
        rules: &["vitest.failed"],
        programs: &["npx vitest run", "vitest run", "vitest"],
        dropped: &["-t ", "--shard ", "--coverage*", "-u", "--update", "--watch"],
        fix: |it| for_snapshot(it, &["-u"]),
        select: |it| {
            let name = it.test.as_ref()?.split_once(" > ").map(|(_, name)| regex::escape(&name.replace(" > ", " ")));
            name.map_or_else(|| file(it), |name| in_file(it, "-t", &format!("{name}$")))
        },
    },
    Runner {
        rules: &["mocha."],
        programs: &["npx mocha", "mocha"],
        dropped: &["-g ", "--grep ", "-f ", "--fgrep "],
        fix: no_fix,
        select: |it| in_file(it, "--grep", &exactly(it.test.as_ref().filter(|test| !test.contains("\" hook"))?)),
    },
    Runner {
        rules: &["playwright."],
        programs: &["npx playwright test", "playwright test"],
        dropped: &["-g ", "--grep ", "--shard ", "-u", "--update-snapshots"],
        fix: |it| for_snapshot(it, &["--update-snapshots"]),
        select: |it| it.test.as_ref().and(at_line(it)),
    },
    Runner {
        rules: &["surefire."],
        programs: &["mvn", "mvnw"],
        dropped: &["-Dtest*", "-Dit.test*"],
        fix: no_fix,
        select: |it| {
            let (class, method) = method_of(it)?;
            Some(words(["test", &format!("-Dtest={class}#{method}"), "-Dsurefire.failIfNoSpecifiedTests=false"]))
        },
    },
    Runner {
        rules: &["gradle.test"],
        programs: &["./gradlew", "gradlew", "gradle"],
        dropped: &["--tests "],
        fix: no_fix,
        select: |it| method_of(it).map(|(class, method)| words(["test", "--tests", &format!("{class}.{method}")])),
    },
    Runner {
        rules: &["dotnet.test", "xunit."],
        programs: &["dotnet test"],
        dropped: &["--filter ", "--no-build", "--no-restore"],
        fix: no_fix,
        select: |it| {
            method_of(it).map(|(class, method)| words(["--filter", &format!("FullyQualifiedName={class}.{method}")]))
        },
    },
    Runner {
        rules: &["ctest.", "gtest.failed"],
        programs: &["ctest"],
        dropped: &["-R ", "-E ", "-L ", "-I ", "--output-on-failure"],
        fix: no_fix,
        select: |it| Some(words(["--output-on-failure", "-R", &exactly(it.test.as_ref()?)])),
    },
    Runner {
        rules: &["rspec."],
        programs: &["rspec"],
        dropped: &["--tag ", "-e ", "--out ", "-o "],
        fix: no_fix,
        select: at_line,
    },
    Runner {
        rules: &["exunit."],
        programs: &["mix test"],
        dropped: &["--only ", "--cover"],
        fix: no_fix,
        select: at_line,
    },
    Runner {
        rules: &["phpunit."],
        programs: &["vendor/bin/phpunit", "phpunit"],
        dropped: &["--filter ", "--testsuite ", "--coverage*", "--log-junit "],
        fix: no_fix,
        select: |it| {
            in_file(it, "--filter", &format!("/::{}\\b/", it.test.as_ref()?.split_once("::")?.1.split(' ').next()?))
        },
    },
    Runner {
        rules: &["bazel.test"],
        programs: &["bazel test", "bazelisk test"],
        dropped: &["--"],
        fix: no_fix,
        select: |it| Some(vec![operand(it.test.as_ref()?)?]),
    },
    Runner {
        rules: &["eslint."],
        programs: &["npx eslint", "eslint"],
        dropped: &["--fix", "--cache", "-o ", "--output-file "],
        fix: |it| if_said(it, "--fix", &["--fix"]),
        select: file,
    },
    Runner {
        rules: &["prettier."],
        programs: &["npx prettier", "prettier"],
        dropped: &["-c", "--check", "-l", "--list-different", "-w", "--write"],
        fix: |_| Some(&["--write"]),
        select: |it| checking(it, &["--check"]),
    },
    Runner {
        rules: &["mypy."],
        programs: &["mypy"],
        dropped: &["-p ", "--package ", "-m "],
        fix: no_fix,
        select: file,
    },
    Runner {
        rules: &["ruff.format", "python.format"],
        programs: &["ruff format"],
        dropped: &["--check", "--diff"],
        fix: |_| Some(&[]),
        select: |it| checking(it, &["--check"]),
    },
    Runner {
        rules: &["ruff.diagnostic", "python.lint"],
        programs: &["ruff check"],
        dropped: &["--fix", "--no-fix", "--fix-only", "--diff", "--output-format "],
        fix: |it| if_said(it, "[*]", &["--fix"]),
        select: |it| checking(it, &["--no-fix"]),
    },
    Runner {
        rules: &["black.", "python.format"],
        programs: &["black"],
        dropped: &["--check", "--diff"],
        fix: |_| Some(&[]),
        select: |it| checking(it, &["--check"]),
    },
    Runner {
        rules: &["isort.", "python.format"],
        programs: &["isort"],
        dropped: &["-c", "--check", "--check-only", "--diff"],
        fix: |_| Some(&[]),
        select: |it| checking(it, &["--check"]),
    },
    Runner {
        rules: &["rustfmt."],
        programs: &["cargo fmt"],
        dropped: &["--check", "--"],
        fix: |_| Some(&[]),
        select: |_| Some(words(["--check"])),
    },
    Runner {
        rules: &["clippy.", "rustc."],
        programs: &["cargo clippy"],
        dropped: &["--fix", "--allow-dirty", "--allow-staged", "--message-format "],
        fix: no_fix,
        select: |_| Some(Vec::new()),
    },
    Runner { rules: &["flake8.", "python.lint"], programs: &["flake8"], dropped: &[], fix: no_fix, select: file },
    Runner { rules: &["pylint.", "python.lint"], programs: &["pylint"], dropped: &[], fix: no_fix, select: file },
    Runner {
        rules: &["rubocop."],
        programs: &["rubocop"],
        dropped: &["-a", "-A", "--autocorrect*"],
        fix: |it| if_said(it, "[Correctable]", &["-a"]),
        select: file,
    },
    Runner { rules: &["shellcheck."], programs: &["shellcheck"], dropped: &[], fix: no_fix, select: file },
];

/// What a tool says of a stale lock file, and the command that renews it.
pub const LOCK_FILES: [(&str, &str); 8] = [
    ("package.json and package-lock.json", "npm install --package-lock-only"),
    ("ERR_PNPM_OUTDATED_LOCKFILE", "pnpm install --lockfile-only"),
    ("Your lockfile needs to be updated", "yarn install"),
    ("YN0028", "yarn install"),
    ("Cargo.lock", "cargo update --workspace"),
    ("`uv.lock` needs to be updated", "uv lock"),
    ("pyproject.toml changed significantly", "poetry lock"),
    ("go mod tidy", "go mod tidy"),
];

/// Options that the runners' users often put before a path, and that take no value.
pub const SWITCHES: &str = "-q -v -vv -x -s -l -B -ra -race -short -failfast --ci --quiet --verbose --strict --check --color \
    --release --workspace --all --all-features --all-targets --locked --offline --lib --bail --runInBand --recursive";

type Options = Option<&'static [&'static str]>;

fn no_fix(_: &Failure) -> Options {
    None
}

pub fn says(failure: &Failure, text: &str) -> bool {
    [&failure.text].into_iter().chain(&failure.message).chain(&failure.context).any(|line| line.contains(text))
}

fn if_said(failure: &Failure, text: &str, options: &'static [&'static str]) -> Options {
    says(failure, text).then_some(options)
}

fn for_snapshot(failure: &Failure, options: &'static [&'static str]) -> Options {
    failure
        .message
        .as_ref()
        .is_some_and(|it| it.contains("napshot") || it.contains("toHaveScreenshot"))
        .then_some(options)
}

fn checking(failure: &Failure, options: &[&str]) -> Option<Vec<String>> {
    Some(options.iter().map(|option| (*option).to_owned()).chain([path(failure)?]).collect())
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

/// A name that starts with a dash would be taken for an option.
pub fn operand(text: &str) -> Option<String> {
    (!text.starts_with('-')).then(|| text.to_owned())
}

fn exactly(name: &str) -> String {
    format!("^{}$", regex::escape(name))
}

/// The failure's file, from the folder in which the tool ran.
pub fn path(failure: &Failure) -> Option<String> {
    let file = failure.file.as_deref().filter(|file| !file.starts_with('/'))?;
    let inside = failure.folder.as_deref().and_then(|folder| file.strip_prefix(folder)?.strip_prefix('/'));
    operand(inside.unwrap_or(file))
}

fn file(failure: &Failure) -> Option<Vec<String>> {
    Some(vec![path(failure)?])
}

fn at_line(failure: &Failure) -> Option<Vec<String>> {
    Some(vec![format!("{}:{}", path(failure)?, failure.file_line?)])
}

fn in_file(failure: &Failure, option: &str, pattern: &str) -> Option<Vec<String>> {
    Some(path(failure).into_iter().chain(words([option, pattern])).collect())
}

/// From `pkg.Class.method(String)[1]`.
fn method_of(failure: &Failure) -> Option<(&str, &str)> {
    let name = failure.test.as_deref()?.split(['(', '[', '{']).next()?;
    name.rsplit_once('.')
        .filter(|(_, method)| !failure.rule.starts_with("surefire") || !method.starts_with(char::is_uppercase))
}
