//! No secret reaches a failure, a stored log or a cleaned text.

use super::bytes::cleaned;
use super::{EXIT, scan, step};
use crate::sanitize::clean_text;

#[test]
fn secrets_are_masked_wherever_text_goes() {
    let filler = "Zq7".repeat(12);
    let secrets = [
        format!("ghp_{filler}"),
        format!("github_pat_{filler}"),
        format!("glpat-{filler}"),
        format!("npm_{filler}"),
        format!("xoxb-{filler}"),
        format!("AKIA{}", "ZQ7Z".repeat(4)),
        format!("eyJ{filler}.eyJ{filler}.{filler}"),
        "https://ci:Zq7@git.example.com/a".to_owned(),
        "postgres://ci:p@Zq7@db.example.com/a".to_owned(),
        format!("https://{filler}@git.example.com/a"),
        format!("https://blob.example.com/a?se=1&sig={filler}"),
        format!("Authorization: Bearer {filler}"),
        "DB_PASSWORD=Zq7Zq7".to_owned(),
        format!("{{\"api_key\": \"{filler}\"}}"),
        format!("--token {filler}"),
        format!("gh\x1b[0mp_{filler}"),
        format!("-----BEGIN RSA PRIVATE KEY-----\n{filler}\nZq7Z==\n-----END RSA PRIVATE KEY-----"),
        format!("-----BEGIN PRIVATE KEY-----\\n{filler}\\n-----END PRIVATE KEY-----"),
    ];
    for secret in secrets {
        let log = step("ship", &[&format!("Error: refused {secret}"), EXIT]);
        let outputs = [serde_json::to_string(&scan(&log)).unwrap(), cleaned(log.as_bytes()), clean_text(&log)];
        for output in outputs {
            assert!(output.contains("***") && !output.to_lowercase().contains("zq7"), "{output}");
        }
    }
}

#[test]
fn ordinary_text_is_not_taken_for_a_secret() {
    for text in [
        "SyntaxError: Unexpected token 'export'",
        "test_token[password] FAILED",
        "https://example.com:8080/@scope/a",
        "token: expected",
        "    token = get_token(user)",
        "password = form.read()",
        "assert secret == expected",
        "FATAL: password authentication failed for user",
        "http://localhost:4873/menu@1.2.0",
        "<password>${env.PASSWORD}</password>",
    ] {
        assert_eq!(clean_text(text), text);
    }
}

#[test]
fn a_secret_is_masked_however_its_key_and_value_are_spelled() {
    let key = "Zq7".repeat(21);
    for text in [
        "aws_secret_access_key = Zq7/Zq7+Zq7",
        "password = zq7 and more zq7",
        "  db_password: Zq7",
        "  password: >-\n    zq7 zq7",
        r#"{"client_secret":"zq7 \" zq7","a":1}"#,
        r#"body="{\"password\": \"zq7 zq7\"}""#,
        "{:api_key => 'zq7zq7'}",
        "<password>zq7 & zq7</password>",
        "<password>\n  zq7zq7\n</password>",
        r#"<add key="ClearTextPassword" value="zq7zq7" />"#,
        "postgres://ci:zq7/#?zq7@db.example.com/a",
        "postgres://ci:12/zq7@db.example.com/a",
        "> Cookie: a=1; session=zq7zq7",
        "{'Set-Cookie': 'id=zq7zq7; Path=/'}",
        "X-Auth-Token: zq7zq7zq7",
        r#"Authorization: Digest username="a", response="zq7zq7""#,
        "curl -sS -u ci:zq7zq7 https://files.example.com",
        &format!(
            "\"-----BEGIN PRIVATE KEY-----\\n\" +\n\"{key}\\n\" +\n\"Zq7Z==\\n\" +\n\"-----END PRIVATE KEY-----\""
        ),
        &format!("> -----BEGIN EC PRIVATE KEY-----\n> {key}\n> Zq7Z\n> -----END EC PRIVATE KEY-----"),
        &format!(r#"\"-----BEGIN PRIVATE KEY-----\\n{key}\\n-----END PRIVATE KEY-----\""#),
    ] {
        let log = step("ship", &[text, "Error: refused", EXIT]);
        for output in [serde_json::to_string(&scan(&log)).unwrap(), cleaned(log.as_bytes()), clean_text(text)] {
            assert!(output.contains("***") && !output.to_lowercase().contains("zq7"), "{text}\n{output}");
        }
    }
}
