//! Which of a change's files holds a failure or its test.

use rustc_hash::FxHashMap;

use crate::model::directives::name_and_class;
use crate::model::{Failure, words};

#[derive(Default)]
pub struct ChangedFiles<'a> {
    /// The changed paths by their last part.
    by_name: FxHashMap<&'a str, Vec<&'a String>>,
    /// The same by their name without its ending, case or separators.
    by_stem: FxHashMap<String, &'a String>,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn plain(name: &str) -> String {
    words(name).collect::<String>().to_lowercase()
}

impl<'a> ChangedFiles<'a> {
    pub fn new(paths: &'a [String]) -> Self {
        let mut files = Self::default();
        for path in paths {
            files.by_name.entry(file_name(path)).or_default().push(path);
            files.by_stem.entry(plain(file_name(path).split('.').next().unwrap_or_default())).or_insert(path);
        }
        files.by_stem.retain(|stem, _| !["", "test", "tests", "main"].contains(&stem.as_str()));
        files
    }

    /// The changed file in which the tool located a failure.
    pub fn edited_file(&self, failure: &Failure) -> Option<&'a String> {
        let namesakes = self.by_name.get(file_name(failure.file.as_deref()?))?;
        namesakes.iter().find_map(|path| failure.located_in(std::slice::from_ref(*path)))
    }

    /// The changed file that holds a failure or its test. A runner that gives no path in the test's id names its file
    /// by a class or a module.
    pub fn edited_test(&self, failure: &Failure) -> Option<&'a String> {
        self.edited_file(failure).or_else(|| {
            let test = failure.test.as_deref()?;
            if let Some((path, _)) = test.split_once("::").filter(|(path, _)| path.contains('.')) {
                let namesakes = self.by_name.get(file_name(path))?;
                return namesakes.iter().find(|own| own.ends_with(path) || path.ends_with(own.as_str())).copied();
            }
            let by_stem = |part: &str| self.by_stem.get(&plain(part)).copied();
            match failure.file {
                Some(_) => by_stem(name_and_class(test).1?.split('$').next()?),
                None => test.split(|c: char| c.is_whitespace() || ".:/#$()[]>\\,".contains(c)).find_map(by_stem),
            }
        })
    }
}
