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
        "--- PASS: TestLogin2 (0.00s)",
        "PWD=/home/runner/work/shop2 OLDPWD=/home",
        "pass=12 fail=3 bypass=abc123",
        "Error: password: must be longer than 8 characters",
        "docker run -p 8080:80 mysql",
        "mysql -p shop < dump.sql",
        "mkdir -p build2",
        "usage: login [--db-password PASSWORD]",
        "tests/test_password:12: in test_login",
        "secret::tests::keeps_it ... FAILED",
        "Unexpected {token:3 line:4}",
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
        "could not connect with password: zq7zq7 to db-1",
        "user = ci password = zq7zq7 host = db",
        "password\tzq7zq7",
        "DB_PASSWORD\t=\tzq7zq7\t(from the file)",
        "got {User:ci Password:zq7 Host:db}",
        "map[api_key:zq7zq7 user:ci]",
        "map[Password:[zq7zq7]]",
        r#"Config { user: "ci", password: Some("zq7 zq7"), pwd: "zq7" }"#,
        r#"{"password": String("zq7zq7")}"#,
        r#"[("password", "zq7zq7")]"#,
        "Command '['deploy', '--password', 'zq7zq7']' returned non-zero exit status 1.",
        r#""deploy" "--auth-token" "zq7zq7" "--yes""#,
        r#"["docker", "login", "-u", "ci", "-p", "zq7zq7"]"#,
        "Server=db;Uid=ci;Pwd=zq7;",
        "Driver={x};Password={zq7;zq7};Server=db",
        "dial ci:zq7zq7@tcp(db:3306)/shop",
        "jdbc:oracle:thin:ci/zq7zq7@db:1521",
        "MYSQL_PWD=zq7zq7 mysql shop",
        "export DB_PASS=zq7zq7",
        "PASS=zq7zq7 PWD=zq7zq7",
        "mysql -h db -u root -pzq7zq7 shop",
        "sshpass -p zq7zq7 ssh db",
        "docker login -u ci -p 'zq7zq7' images.example.com",
        "redis-cli -h db -a zq7zq7 ping",
        "sqlcmd -S db -U sa -P Zq7zq7",
        "keytool -list -storepass zq7zq7",
        "openssl rsa -passin pass:zq7zq7",
        "POST https://discord.com/api/webhooks/1234567890/zq7zq7zq7zq7 failed",
        "https://acme.webhook.office.com/webhookb2/zq7zq7zq7@zq7/IncomingWebhook/zq7",
        "https://api.telegram.org/bot12345:zq7zq7zq7zq7zq7zq7/sendMessage",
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

#[test]
fn a_row_that_no_rule_takes_is_masked_wherever_it_is_quoted() {
    let leak = "connecting with password=hunter2abc";
    let log =
        super::step(&format!("echo {leak}"), &[leak, &format!("+ run {leak}"), "Error: no menu", leak, super::EXIT]);
    let found =
        super::SCANNER.scan_log(log.as_bytes(), crate::scan::LogContext { outline: true, ..Default::default() });
    let stored = serde_json::to_string(&found.unwrap()).unwrap();
    assert!(stored.contains("password=***") && !stored.contains("hunter2"), "{stored}");
}

#[test]
fn a_secret_is_known_by_its_name_whatever_follows_or_stands_between() {
    for form in [
        "refused token: @ host: db",
        "api_token = @ failed",
        "GITLAB_TOKEN\t@",
        "{User:ci Token:@ Host:db}",
        "map[token:@ user:ci]",
        "Config { token: Some(\"@\") }",
        "curl -H \"PRIVATE-TOKEN: @\" https://example.com",
        "deploy --auth-token @ --wait",
        "deploy --apikey @",
        "aws configure set aws_secret_access_key @",
        "environ({'STRIPE_KEY': '@'})",
        "docker login -u ci -p@",
        "sshpass -p@ ssh db",
        "['curl', '-u', 'ci:@', 'https://example.com']",
        "url: /services/T0000000/B0000000/@@",
        "url: /api/webhooks/123456789012/@@",
        "PASS=zqsevenq ./deploy",
        "KEYSTORE_PASS: zqsevenq",
        "{'pwd': 'zqsevenq'}",
        "deploy --pwd zqsevenq",
    ] {
        let masked = clean_text(&form.replace('@', "zq7f3k2m9x7q"));
        assert!(masked.contains("***") && !masked.contains("zq"), "{masked}");
        assert_eq!(clean_text(&masked), masked);
    }
    for text in
        ["Unexpected token: LeftParenthesis", "test auth::token::parses_v2_headers ... FAILED", "MUST_PASS=false"]
    {
        assert_eq!(clean_text(text), text);
    }
}
