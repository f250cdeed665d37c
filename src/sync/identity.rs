//! Which stored repository a name stands for. Identity is GitHub's id, and settings follow it across a rename.

use anyhow::Result;

use super::repository::Repository;
use crate::github::{self, RepoInfo};
use crate::http::Priority;
use crate::model::RepoName;
use crate::store::{RepoId, Store};

/// Saves the repository, and gives its id with its present name and then its former ones.
pub async fn identify(repository: &Repository, info: &RepoInfo, priority: Priority) -> Result<(RepoId, Vec<RepoName>)> {
    let (connection, all) = (&repository.connection, &repository.all_settings);
    let sections: Vec<RepoName> = all.sections.iter().filter_map(|it| it.pattern.named().cloned()).collect();
    let has_section = sections.iter().any(|name| name.is(info.repo.name.as_str()));
    // A section, or an imported history, may be under a name that the repository had before it was first seen.
    let unknown =
        connection.store.run(move |store| unplaced_names(store, if has_section { Vec::new() } else { sections }));
    let mut former = vec![repository.name()];
    for name in unknown.await?.into_iter().filter(|name| !name.is(info.repo.name.as_str())) {
        let ask = async {
            let found =
                async { connection.client.api(&name, priority, repository.activity.clone()).await?.repository().await };
            match found.await {
                Err(github::Error::NotFound(_) | github::Error::Forbidden(_) | github::Error::Refused(_)) => Ok(None),
                found => Ok(Some(found?.id)),
            }
        };
        if connection.ids_by_name.get(name.clone(), ask).await? == Some(info.id) {
            former.push(name);
        }
    }
    let (repo, github_id) = (info.repo.clone(), info.id);
    let save = move |store: &Store| {
        let id = store.repos().save(&repo, github_id, &former)?;
        Ok((id, store.repos().names(id)?))
    };
    connection.store.run(save).await
}

/// Those of `sections`, and of the stored repositories, that no polled repository is known to have or to have had.
fn unplaced_names(store: &Store, sections: Vec<RepoName>) -> Result<Vec<RepoName>> {
    let mut names = store.repos().only_imported()?;
    for name in sections {
        names.extend(store.repos().find(&name)?.is_none().then_some(name));
    }
    Ok(names)
}
