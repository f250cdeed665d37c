//! What is kept of a server's answer.

/// The answer to an earlier request, for asking "has it changed?".
pub struct SavedResponse {
    pub etag: String,
    /// The address of the next page.
    pub next: Option<String>,
    pub body: serde_json::Value,
}
