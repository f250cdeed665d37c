//! Issues, comments and reactions. Issues and pull requests share one series of numbers.
//!
//! A new comment moves its issue's `updated_at`; an edited comment and CI results do not.

use serde_json::{Value, json};

use super::{Repo, Series, owned};

#[derive(Clone, Debug)]
pub struct Issue {
    pub number: u64,
    pub author: String,
    pub title: String,
    pub body: String,
    pub labels: Vec<String>,
    /// Each label that was given, and when.
    pub labellings: Vec<(String, i64)>,
    pub assignees: Vec<String>,
    pub created_at: i64,
    pub updated_at: i64,
    pub closed_at: Option<i64>,
    pub comments: Vec<u64>,
}

#[derive(Clone, Debug)]
pub struct Comment {
    pub id: u64,
    pub issue: u64,
    /// A login that ends in `[bot]` is a bot's.
    pub author: String,
    pub body: String,
    pub created_at: i64,
    pub updated_at: i64,
    pub edits: u32,
    pub reactions: Vec<Reaction>,
}

#[derive(Clone, Debug)]
pub struct Reaction {
    pub id: u64,
    pub author: String,
    pub content: String,
    pub created_at: i64,
}

impl Repo {
    /// Opens an issue as `maintainer-1` and gives its number.
    pub fn issue(&mut self, title: &str, body: &str, labels: &[&str]) -> u64 {
        self.issue_by("maintainer-1", title, body, owned(labels))
    }

    pub fn issue_by(&mut self, author: &str, title: &str, body: &str, labels: Vec<String>) -> u64 {
        let number = self.add_issue(author, title, body, labels);
        self.announce(number, "opened");
        number
    }

    /// Edits an issue or a pull request.
    pub fn edit(&mut self, number: u64, edit: impl FnOnce(&mut Issue)) {
        edit(self.issue_mut(number));
        self.announce(number, "edited");
    }

    pub fn label(&mut self, number: u64, label: &str) {
        let now = self.now();
        self.issue_mut(number).labels.push(label.to_owned());
        self.issue_mut(number).labellings.push((label.to_owned(), now));
        self.announce(number, "labeled");
    }

    pub fn unlabel(&mut self, number: u64, label: &str) {
        self.issue_mut(number).labels.retain(|name| name != label);
        self.announce(number, "unlabeled");
    }

    pub fn close(&mut self, number: u64) {
        self.issue_mut(number).closed_at = Some(self.now());
        self.announce(number, "closed");
    }

    /// No list of changes shows it.
    pub fn delete_issue(&mut self, number: u64) {
        self.announce(number, "deleted");
        for comment in self.issues.remove(&number).expect("the issue exists").comments {
            self.comments.remove(&comment);
        }
        self.deleted_issues.insert(number);
    }

    pub fn reopen(&mut self, number: u64) {
        self.issue_mut(number).closed_at = None;
        self.announce(number, "reopened");
    }

    /// Comments on an issue or a pull request and gives the comment's id.
    pub fn comment(&mut self, number: u64, author: &str, body: &str) -> u64 {
        let (id, now) = (self.next_id(Series::Comment), self.now());
        let issue = self.issue_mut(number);
        issue.comments.push(id);
        issue.updated_at = now;
        let comment = Comment {
            id,
            issue: number,
            author: author.to_owned(),
            body: body.to_owned(),
            created_at: now,
            updated_at: now,
            edits: 0,
            reactions: Vec::new(),
        };
        self.comments.insert(id, comment);
        self.announce_comment(id, "created");
        id
    }

    pub fn edit_comment(&mut self, id: u64, body: &str) {
        let now = self.now();
        let comment = self.comment_mut(id);
        (comment.body, comment.updated_at) = (body.to_owned(), now);
        comment.edits += 1;
        self.announce_comment(id, "edited");
    }

    pub fn delete_comment(&mut self, id: u64) {
        self.announce_comment(id, "deleted");
        self.issue_mut(self.comments[&id].issue).comments.retain(|&other| other != id);
        self.comments.remove(&id);
    }

    /// Gives the reaction, and whether it is new.
    pub fn react(&mut self, comment: u64, author: &str, content: &str) -> (Reaction, bool) {
        let reactions = &self.comments[&comment].reactions;
        if let Some(known) = reactions.iter().find(|known| known.author == author && known.content == content) {
            return (known.clone(), false);
        }
        let id = self.next_id(Series::Reaction);
        let reaction = Reaction { id, author: author.to_owned(), content: content.to_owned(), created_at: self.now() };
        self.comment_mut(comment).reactions.push(reaction.clone());
        (reaction, true)
    }

    /// Copies of one author's comments on an issue or a pull request, oldest first.
    pub fn comments_by(&self, number: u64, author: &str) -> Vec<Comment> {
        self.comments_on(number).filter(|comment| comment.author == author).cloned().collect()
    }

    pub fn comments_on(&self, number: u64) -> impl Iterator<Item = &Comment> {
        self.issues[&number].comments.iter().map(|id| &self.comments[id])
    }

    pub(super) fn add_issue(&mut self, author: &str, title: &str, body: &str, labels: Vec<String>) -> u64 {
        let (number, now) = ((self.issues.len() + self.deleted_issues.len()) as u64 + 1, self.now());
        let issue = Issue {
            number,
            author: author.to_owned(),
            title: title.to_owned(),
            body: body.to_owned(),
            labellings: labels.iter().map(|label| (label.clone(), now)).collect(),
            labels,
            assignees: Vec::new(),
            created_at: now,
            updated_at: now,
            closed_at: None,
            comments: Vec::new(),
        };
        self.issues.insert(number, issue);
        number
    }

    pub(super) fn issue_mut(&mut self, number: u64) -> &mut Issue {
        self.issues.get_mut(&number).expect("the issue or pull request exists")
    }

    /// Marks an issue or a pull request as updated and queues its delivery.
    pub(super) fn announce(&mut self, number: u64, action: &str) {
        self.issue_mut(number).updated_at = self.now();
        if !self.pulls.contains_key(&number) {
            return self.deliver("issues", |repo| json!({"action": action, "issue": repo.issue_summary(number)}));
        }
        self.deliver("pull_request", |repo| {
            let (pull, mut summary) = (&repo.pulls[&number], repo.issue_summary(number));
            summary["head"] = json!({"sha": pull.head, "ref": pull.branch});
            summary["base"] = json!({"sha": pull.base, "ref": pull.target});
            json!({"action": action, "number": number, "pull_request": summary})
        });
    }

    fn comment_mut(&mut self, id: u64) -> &mut Comment {
        self.comments.get_mut(&id).expect("the comment exists")
    }

    fn issue_summary(&self, number: u64) -> Value {
        let issue = &self.issues[&number];
        let labels: Vec<_> = issue.labels.iter().map(|name| json!({"name": name})).collect();
        json!({"number": number, "title": issue.title, "state": issue.state(), "labels": labels})
    }

    fn announce_comment(&mut self, id: u64, action: &str) {
        self.deliver("issue_comment", |repo| {
            let comment = &repo.comments[&id];
            let mut issue = repo.issue_summary(comment.issue);
            if repo.pulls.contains_key(&comment.issue) {
                issue["pull_request"] = json!({});
            }
            let user = json!({"login": comment.author});
            let comment = json!({"id": id, "body": comment.body, "user": user});
            json!({"action": action, "issue": issue, "comment": comment, "sender": user})
        });
    }
}

impl Issue {
    pub fn state(&self) -> &'static str {
        if self.closed_at.is_some() { "closed" } else { "open" }
    }
}
