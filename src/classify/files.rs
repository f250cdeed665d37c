//! Which of a change's files holds a failure, its test, or a frame of its stack trace.

use rustc_hash::FxHashMap;

use crate::model::directives::name_and_class;
use crate::model::{Failure, may_be_one_file, words};

/// A frame further out is a test's set-up or an entry point, through which everything passes.
const INNERMOST_FRAMES: usize = 8;

#[derive(Default)]
pub struct ChangedFiles<'a> {
    paths: &'a [String],
    /// The changed paths by their last part.
    by_name: FxHashMap<&'a str, Vec<&'a String>>,
    /// Those with an ending, by their name without that, case or separators.
    by_stem: FxHashMap<String, Vec<&'a String>>,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn plain(name: &str) -> String {
    words(name).collect::<String>().to_lowercase()
}

impl<'a> ChangedFiles<'a> {
    pub fn new(paths: &'a [String]) -> Self {
        let mut files = Self { paths, ..Self::default() };
        for path in paths {
            files.by_name.entry(file_name(path)).or_default().push(path);
            if let Some((stem, _)) = file_name(path).split_once('.') {
                files.by_stem.entry(plain(stem)).or_default().push(path);
            }
        }
        files.by_stem.retain(|stem, _| !["", "test", "tests", "main"].contains(&stem.as_str()));
        files
    }

    /// Whether one of `paths` holds a failure or its test, without the cost of indexing those that cannot.
    pub fn any_holds(paths: &[String], failure: &Failure) -> bool {
        let named = |text: &str, stem: &str| !stem.is_empty() && text.contains(stem);
        let may_hold = |path: &&String| {
            let stem = file_name(path).split('.').next().unwrap_or_default();
            [&failure.file, &failure.test].into_iter().flatten().any(|text| named(text, stem))
        };
        let candidates: Vec<String> = paths.iter().filter(may_hold).cloned().collect();
        !candidates.is_empty() && ChangedFiles::new(&candidates).edited_test(failure).is_some()
    }

    pub fn paths(&self) -> &'a [String] {
        self.paths
    }

    fn at(&self, file: &str) -> Option<&'a String> {
        let file = file.trim_start_matches("../").trim_start_matches("./");
        let namesakes = || self.by_name.get(file_name(file)).into_iter().flatten().copied();
        namesakes().find(|own| *own == file).or_else(|| namesakes().find(|own| may_be_one_file(own, file)))
    }

    /// The changed file in which the tool located a failure.
    pub fn edited_file(&self, failure: &Failure) -> Option<&'a String> {
        self.at(failure.file.as_deref()?)
    }

    pub fn in_trace(&self, failure: &Failure) -> Option<&'a String> {
        failure.frames.iter().take(INNERMOST_FRAMES).find_map(|frame| self.at(&frame.file))
    }

    /// The changed file that holds a failure or its test.
    pub fn edited_test(&self, failure: &Failure) -> Option<&'a String> {
        self.edited_file(failure).or_else(|| {
            let test = failure.test.as_deref()?;
            if let Some(path) = path_in_id(test) {
                return self.at(path);
            }
            let of_class = name_and_class(test).1.and_then(|class| self.by_stem.get(&plain(class.split('$').next()?)));
            of_class
                .and_then(|paths| paths.first().copied())
                .or_else(|| self.module_of(test).filter(|_| failure.file.is_none()))
        })
    }

    /// A runner that gives no path names a test's file by a module or a class. A part of the id names a file only if
    /// it is the first or the last, or follows the name of the file's folder: `ozone` in `org.ozone.TestKeys` names none.
    fn module_of(&self, test: &str) -> Option<&'a String> {
        let id = test.split('[').next()?.trim_end_matches(')').rsplit(" (").next()?;
        let parts: Vec<String> =
            id.split(['.', ':', '/', '#', '$', '\\']).filter(|it| !it.is_empty()).map(plain).collect();
        (0..parts.len()).filter(|_| !id.contains(' ')).find_map(|at| {
            let is_in_place = |path: &&&String| {
                at == 0
                    || at + 1 == parts.len()
                    || path.rsplit('/').nth(1).is_some_and(|folder| plain(folder) == parts[at - 1])
            };
            self.by_stem.get(&parts[at])?.iter().find(is_in_place).copied()
        })
    }

    /// The changed file that a test's file or class is named after: `cart.py` for `test_cart.py` or `CartTest`.
    pub fn subject_of_test(&self, failure: &Failure) -> Option<&'a String> {
        let test = failure.test.as_deref()?;
        let file = path_in_id(test).or(failure.file.as_deref()).and_then(|path| file_name(path).split('.').next());
        [file, name_and_class(test).1].into_iter().flatten().find_map(|name| {
            let name = plain(name);
            let bare = name
                .strip_prefix("test")
                .or_else(|| ["tests", "test", "spec"].iter().find_map(|it| name.strip_suffix(it)));
            self.by_stem.get(bare.unwrap_or(&name))?.first().copied()
        })
    }
}

/// Whether `path`, which ends like a failure's file, may well be another file. It is enough to hold a merge, and too
/// little to blame.
pub fn may_be_a_namesake(failure: &Failure, path: &str) -> bool {
    let Some(file) = failure.file.as_deref() else { return false };
    // Go names only the file, and many packages have a `client_test.go`.
    let is_bare = |test: &str| !file.contains('/') && !test.contains(file.split('.').next().unwrap_or(file));
    let is_framed = failure.frames.iter().any(|it| it.file.contains('/') && may_be_one_file(&it.file, path));
    failure.is_untraceable
        || (path != file && (failure.is_from_root || (failure.test.as_deref().is_some_and(is_bare) && !is_framed)))
}

fn path_in_id(test: &str) -> Option<&str> {
    test.split_once("::").map(|(path, _)| path).filter(|path| path.contains('.'))
}
