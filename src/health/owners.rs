//! Who owns a file, by a CODEOWNERS file.

use wildmatch::WildMatch;

/// The owners on the last line whose pattern matches. A line without owners leaves the file without any.
pub fn code_owners(codeowners: &str, path: &str) -> Vec<String> {
    let owners = |line: &str| {
        // A space in a pattern is escaped with a backslash.
        let line = line.trim_start_matches('\u{feff}').replace("\\ ", "\0");
        let mut fields = line.split_whitespace().take_while(|field| !field.starts_with('#'));
        matches(&fields.next()?.replace('\0', " "), path).then(|| fields.map(str::to_owned).collect())
    };
    codeowners.lines().rev().find_map(owners).unwrap_or_default()
}

/// As in gitignore, except that `docs/*` does not reach into folders and brackets are plain text.
fn matches(pattern: &str, path: &str) -> bool {
    let (is_folder, bare) = (pattern.ends_with('/'), pattern.trim_end_matches('/'));
    let anywhere = (!bare.contains('/')).then_some("**");
    let parts = anywhere.into_iter().chain(bare.split('/').filter(|part| !part.is_empty()));
    let names: Vec<&str> = path.split('/').collect();
    // For each number of the path's leading names: whether the parts so far match just those.
    let mut matched: Vec<bool> = (0..=names.len()).map(|count| count == 0).collect();
    for part in parts {
        let (glob, before) = (WildMatch::new(part), matched.clone());
        for (count, is_matched) in matched.iter_mut().enumerate() {
            *is_matched = match part {
                "**" => before[..=count].contains(&true),
                _ => count > 0 && before[count - 1] && glob.matches(names[count - 1]),
            };
        }
    }
    let (is_the_file, is_above_it) = (matched[names.len()], matched[..names.len()].contains(&true));
    (is_the_file && !is_folder && !bare.ends_with("/**")) || (is_above_it && (is_folder || !bare.ends_with("/*")))
}

#[cfg(test)]
mod tests {
    use super::code_owners;

    #[test]
    fn the_last_matching_line_names_the_owners() {
        let file = "\u{feff}* @all\r\n# @nobody\r\n\r\n*.js @js # scripts\r\n/docs/* @docs ann@example.com\r\n\
            apps/ @apps\n/src/[id]/ @routes\n**/logs @logs\n/my\\ files @files\n/apps/vendor\n";
        for (path, owners) in [
            ("README.md", "@all"),
            ("web/deep/a.js", "@js"),
            ("docs/a.md", "@docs ann@example.com"),
            ("docs/deep/a.md", "@all"),
            ("other/docs/a.md", "@all"),
            ("x/apps/a/b.js", "@apps"),
            ("apps", "@all"),
            ("src/[id]/page.ts", "@routes"),
            ("src/i/page.ts", "@all"),
            ("a/logs/b/c.txt", "@logs"),
            ("my files/a", "@files"),
            ("apps/vendor/a.c", ""),
        ] {
            assert_eq!(code_owners(file, path).join(" "), owners, "{path}");
        }
    }
}
