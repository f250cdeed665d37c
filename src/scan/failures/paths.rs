//! Gives a failure's files from the repository's root, as far as the log shows where the tool ran.

use super::reproduce;
use crate::model::Failure;
use crate::scan::text::script::Script;
use crate::scan::text::shell::{Joint, ShellCommand};

/// Where CI systems check out, with how many further folders are part of the root.
const WORKSPACES: [(&str, usize); 7] = [
    ("/github/workspace", 0),
    ("/home/circleci/project", 0),
    ("/home/travis/build", 2),
    ("/home/vsts/work", 2),
    ("/Users/runner/work/1/s", 0),
    ("/home/prow/go/src", 3),
    ("/buildkite-agent/builds", 3),
];

fn is_absolute(path: &str) -> bool {
    path.starts_with('/') || path.get(1..3) == Some(":/")
}

/// The rest of an absolute path under the checkout, which is `root` if the log has named it.
fn in_checkout<'a>(path: &'a str, root: Option<&str>) -> Option<&'a str> {
    let below = |rest: &'a str| if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') };
    // Actions checks out to `NAME/NAME` in the runner's work folder.
    let of_actions = |work: &&str| {
        let (name, rest) = path.split_once(work)?.1.split_once('/')?;
        below(rest.strip_prefix(name)?)
    };
    let of_others = |(start, depth): &(&str, usize)| {
        let rest = below(path.split_once(start)?.1)?;
        Some(rest.splitn(depth + 1, '/').nth(*depth).unwrap_or_default())
    };
    (root.and_then(|root| below(path.strip_prefix(root)?)))
        .or_else(|| ["/work/", "/_work/", "/__w/", ":/a/"].iter().find_map(of_actions))
        .or_else(|| WORKSPACES.iter().find_map(of_others))
}

/// Nothing if the path leads out of the repository.
fn join(folder: &str, path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

/// The folder that a command's options choose.
fn folder_option(command: &ShellCommand) -> Option<&str> {
    let options: &[&str] = match command.program() {
        "npm" => &["-w", "--workspace", "--prefix"],
        "pnpm" => &["-C", "--dir"],
        "yarn" | "bun" => &["--cwd"],
        "make" | "go" => &["-C"],
        _ => return None,
    };
    let is_option = |(word, _): &(&str, &str)| options.contains(word);
    let joined = command.arguments().filter_map(|word| word.split_once('='));
    let mut values = command.arguments().zip(command.arguments().skip(1)).chain(joined).filter(is_option);
    // A workspace may be given by its package's name as well.
    let is_path = |(option, value): &(&str, &str)| !option.contains('w') || *option == "--cwd" || value.contains('/');
    let folder = values.next().filter(|_| values.next().is_none()).filter(is_path)?.1;
    (!folder.starts_with('@')).then_some(folder)
}

/// Where a script's commands run, if it names one folder for them.
fn folder_of(script: &Script) -> Option<String> {
    let commands = script.commands()?;
    let changes = commands.iter().filter(|it| matches!(it.program(), "cd" | "pushd") && it.joint != Joint::Pipe);
    let mut folders =
        changes.map(|it| it.operands().next().unwrap_or("-")).chain(commands.iter().filter_map(folder_option));
    let folder = folders.next().filter(|first| folders.all(|other| other == *first))?;
    (!folder.contains(['$', '~', '`']) && folder != "-").then(|| folder.to_owned())
}

/// `failure.folder` comes in as the log gave it. `root` is the checkout's folder.
pub fn from_root(failure: &mut Failure, script: &Script, root: Option<&str>) {
    let relative = |path: &str| if is_absolute(path) { join("", in_checkout(path, root)?) } else { join("", path) };
    let printed = failure.file.clone();
    // One mention in full shows where a brief one starts.
    let implied = || {
        let file = printed.as_deref().filter(|file| file.contains('/'))?.trim_start_matches("./");
        let in_full = failure.frames.iter().filter(|frame| is_absolute(&frame.file));
        in_full.into_iter().find_map(|frame| Some(frame.file.strip_suffix(file)?.strip_suffix('/')?.to_owned()))
    };
    let folder = failure.folder.clone().or_else(implied).or_else(|| folder_of(script)).and_then(|it| relative(&it));
    let rooted = |file: &str| match is_absolute(file) {
        true => relative(file),
        false => join(folder.as_deref().filter(|_| is_path(file))?, file),
    };
    let namesake = || {
        let name = format!("/{}", printed.as_deref()?);
        failure.frames.iter().filter(|frame| frame.file.ends_with(&name)).find_map(|frame| rooted(&frame.file))
    };
    if let Some(file) = printed.as_deref().and_then(rooted).or_else(namesake).filter(|file| !file.is_empty()) {
        (failure.file, failure.is_from_root) = (Some(file), true);
    }
    for frame in &mut failure.frames {
        if let Some(file) = rooted(&frame.file) {
            (frame.file, frame.is_from_root) = (file, true);
        }
    }
    failure.folder = folder.filter(|folder| !folder.is_empty());
}

/// The failure's file has turned out to be at `path`, which may show in which folder its commands must run.
pub fn place_at(failure: &mut Failure, path: String) {
    let printed = failure.file.as_deref().unwrap_or_default().trim_start_matches("./");
    let folder = path.strip_suffix(printed).and_then(|folder| folder.strip_suffix('/')).filter(|_| is_path(printed));
    if let Some(folder) = folder.filter(|_| failure.folder.is_none()) {
        for command in [&mut failure.reproduce, &mut failure.fix] {
            *command = command.take().and_then(|command| reproduce::in_folder(folder, &command));
        }
        failure.folder = Some(folder.to_owned());
    }
    (failure.file, failure.is_from_root) = (Some(path), true);
}

/// Stack traces of the JVM and Go's tests give a file's name, or its package, and not its path.
fn is_path(file: &str) -> bool {
    let is_jvm = [".java", ".kt", ".scala", ".groovy"].iter().any(|it| file.ends_with(it)) && !file.contains("src/");
    !is_jvm && (file.contains('/') || !file.ends_with(".go"))
}
