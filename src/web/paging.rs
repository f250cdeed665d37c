//! Long lists are cut into pages, counted from 1 by `?page=`.

use askama::Template;

use super::context::Params;
use super::response::PageError;
use crate::store::Slice;

/// It bounds how many rows a query skips.
const LAST_PAGE: usize = 2_000;

pub struct Paging<'a> {
    params: &'a Params,
    page: usize,
    size: usize,
}

#[derive(Template)]
#[template(path = "pages/pager.html")]
pub struct Pager {
    page: usize,
    previous: Option<String>,
    next: Option<String>,
}

impl<'a> Paging<'a> {
    pub fn new(params: &'a Params, size: usize) -> Self {
        Self {
            params,
            size,
            page: params.field("page").and_then(|page| page.parse().ok()).unwrap_or(1).clamp(1, LAST_PAGE),
        }
    }

    pub fn slice(&self) -> Slice {
        Slice { skip: (self.page - 1) * self.size, most: self.size }
    }

    fn link(&self, page: usize) -> String {
        let kept = self.params.query.iter().filter(|(name, _)| name != "page");
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        format!("?{}", query.extend_pairs(kept).append_pair("page", &page.to_string()).finish())
    }

    /// For a list whose length is known.
    pub fn pager(&self, total: usize) -> Result<Pager, PageError> {
        if self.page > 1 && total <= self.slice().skip {
            return Err(PageError::PastTheEnd { first_page: self.link(1) });
        }
        let has_next = total > self.page * self.size && self.page < LAST_PAGE;
        Ok(Pager {
            page: self.page,
            previous: (self.page > 1).then(|| self.link(self.page - 1)),
            next: has_next.then(|| self.link(self.page + 1)),
        })
    }

    /// For a list that is too long to count: one row more is asked for, to see whether there is another page.
    pub fn fetch<T>(&self, rows: impl FnOnce(Slice) -> anyhow::Result<Vec<T>>) -> Result<(Vec<T>, Pager), PageError> {
        let slice = self.slice();
        let mut rows = rows(Slice { most: slice.most + 1, ..slice })?;
        let pager = self.pager(slice.skip + rows.len())?;
        rows.truncate(slice.most);
        Ok((rows, pager))
    }
}
