//! Which links lead where, and what the config may say. No request is sent.

use std::sync::Arc;

use super::{Report, Sites, check_config, suggest_config};
use crate::clock::{Clock, SystemClock};
use crate::config::Settings;
use crate::model::{Job, JobId, JobKey};

const CONFIG: &str = r#"ci = [
    { system = "jenkins", url = "https://ci.example.com/jenkins" },
    { system = "circleci" },
    { system = "buildkite", url = "https://buildkite.com/acme" },
    { system = "azure" },
    { system = "prow", url = "https://prow.example.com" },
]"#;

fn sites() -> Sites {
    let clock: Arc<dyn Clock> = Arc::new(SystemClock);
    Sites::new(&Settings::parse(CONFIG, "the test").unwrap().config, |_| None, &clock).unwrap()
}

#[test]
fn links_of_one_build_are_told_from_those_of_another() {
    let builds: &[&[&str]] = &[
        &[
            "https://ci.example.com/jenkins/job/shop/job/PR-7/3/display/redirect",
            "https://ci.example.com/jenkins/view/All/job/shop/job/PR-7/3/",
        ],
        &["https://ci.example.com/jenkins/job/shop/job/fix%252Fcart/3/console"],
        &["https://circleci.com/gh/acme/shop/36?utm_source=x", "https://circleci.com/github/acme/shop/36"],
        &[
            "https://app.circleci.com/pipelines/gh/acme/shop/9/workflows/9b17-c635?utm_campaign=x",
            "https://app.circleci.com/pipelines/github/acme/shop/9/workflows/9b17-c635/jobs/37",
        ],
        &["https://app.circleci.com/pipelines/circleci/7Yq/3Kd/9/workflows/9b17-c635"],
        &["https://buildkite.com/acme/shop/builds/68", "https://buildkite.com/acme/shop/builds/68#13c8-e4a3"],
        &["https://buildkite.com/acme/shop/builds/69"],
        &[
            "https://dev.azure.com/acme/My%20Shop/_build/results?buildId=16",
            "https://dev.azure.com/acme/My%20Shop/_build/results?buildId=16&view=logs&jobId=aa83",
        ],
        &[
            "https://prow.example.com/view/gs/logs/pr-logs/pull/7/pull-unit/1595",
            "https://prow.example.com/view/gcs/logs/pr-logs/pull/7/pull-unit/1595/",
        ],
    ];
    let sites = sites();
    let located = |link: &str| sites.locate(link).unwrap_or_else(|| panic!("{link} leads nowhere"));
    for (index, links) in builds.iter().enumerate() {
        assert!(links.iter().all(|link| located(link).is_same_build(&located(links[0]))), "{links:?}");
        assert!(builds[..index].iter().all(|other| !located(other[0]).is_same_build(&located(links[0]))), "{links:?}");
    }
}

#[test]
fn a_link_outside_the_configured_addresses_or_without_a_build_leads_nowhere() {
    let sites = sites();
    for link in [
        "https://ci.example.com.example.org/jenkins/job/shop/3/",
        "https://ci.example.com@example.org/jenkins/job/shop/3/",
        "https://someone@ci.example.com/jenkins/job/shop/3/",
        "http://ci.example.com/jenkins/job/shop/3/",
        "https://ci.example.com:8443/jenkins/job/shop/3/",
        "https://ci.example.com/jenkins-old/job/shop/3/",
        "https://ci.example.com/jenkins/../other/job/shop/3/",
        "https://ci.example.com/jenkins/job/..%2F..%2Fother/3/",
        "https://ci.example.com/jenkins/job/shop/job/PR-7/display/redirect",
        "https://buildkite.com/other/shop/builds/68",
        "https://buildkite.com/acme/shop/builds/latest",
        "https://circleci.com/gh/acme/shop",
        "https://dev.azure.com/acme/shop/_build/results?buildId=16/logs",
        "https://prow.example.com/view/gs/logs/pull-unit%0A%2Fapprove/1595",
        "https://prow.example.com/view/gs/storage/v1/b/1",
        "no address",
    ] {
        assert!(sites.locate(link).is_none(), "{link}");
    }
}

#[test]
fn a_faulty_entry_is_named() {
    let fault =
        |text: &str| format!("{:#}", check_config(&Settings::parse(text, "the test").unwrap().config.ci).unwrap_err());
    assert!(
        fault("ci = [{ system = 'azure' }, { system = 'travis' }]")
            .starts_with("[[ci]] entry 2: `system` is \"travis\"")
    );
    assert!(fault("[[ci]]\nsystem = 'jenkins'").contains("Jenkins needs a `url`"));
}

#[test]
fn the_suggested_lines_configure_the_link_that_they_came_from() {
    for (name, link) in [
        (
            "continuous-integration/jenkins/branch",
            "https://ci.example.com/jenkins/job/shop/job/main/3/display/redirect",
        ),
        ("ci/circleci: build", "https://circleci.com/gh/acme/shop/36"),
        ("buildkite/shop", "https://buildkite.com/acme/shop/builds/68"),
        ("shop-ci", "https://dev.azure.com/acme/shop/_build/results?buildId=16"),
        ("pull-unit", "https://prow.example.com/view/gs/logs/pr-logs/pull/7/pull-unit/1595"),
    ] {
        let job = Job::new(JobId(1), "abc".parse().unwrap(), JobKey { name: name.to_owned(), ..JobKey::default() });
        let report = Report { job, link: Some(link.to_owned()), description: String::new(), version: 1 };
        let config = Settings::parse(&suggest_config(&report).unwrap().1, "the test").unwrap().config;
        let clock: Arc<dyn Clock> = Arc::new(SystemClock);
        assert!(Sites::new(&config, |_| None, &clock).unwrap().locate(link).is_some(), "{link}");
        assert!(
            suggest_config(&Report { link: Some("https://example.com/coverage/1".to_owned()), ..report }).is_none()
                || name.contains("circleci")
        );
    }
}
