//! Writes a system's own list of failed tests as JUnit XML, so that one reader makes the failures of all.

use quick_xml::escape::escape;

use super::build::{Log, TestResults};
use crate::http::Result;

#[derive(Default)]
pub struct FailedTest {
    pub class: Option<String>,
    pub name: String,
    pub file: Option<String>,
    pub message: Option<String>,
    pub trace: Option<String>,
}

pub fn as_results(tests: impl IntoIterator<Item = FailedTest>) -> Result<TestResults> {
    let attribute = |name: &str, value: Option<&str>| {
        value.map(|value| format!(" {name}=\"{}\"", escape(value))).unwrap_or_default()
    };
    let case = |test: FailedTest| {
        format!(
            "<testcase{}{}{}><failure{}>{}</failure></testcase>\n",
            attribute("classname", test.class.as_deref()),
            attribute("name", Some(&test.name)),
            attribute("file", test.file.as_deref()),
            attribute("message", test.message.as_deref()),
            escape(test.trace.as_deref().unwrap_or_default())
        )
    };
    let cases: String = tests.into_iter().map(case).collect();
    if cases.is_empty() {
        return Ok(TestResults::default());
    }
    let mut report = Log::empty();
    report.append(format!("<testsuite>\n{cases}</testsuite>").as_bytes())?;
    Ok(TestResults { reports: vec![report.text], is_partial: false })
}
