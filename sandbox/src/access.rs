//! Who is calling: fixed tokens of each kind, and one GitHub App with its JWTs and installation tokens.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use serde_json::Value;

/// A classic personal token. It cannot write check runs.
pub const PERSONAL_TOKEN: &str = "sandbox-personal-token";
/// A fine-grained personal token. It can neither read nor write checks.
pub const FINE_GRAINED_TOKEN: &str = "sandbox-fine-grained-token";
/// A personal token without push access. It can comment, and sees public repositories only.
pub const READ_ONLY_TOKEN: &str = "sandbox-read-only-token";
/// A workflow's `GITHUB_TOKEN`.
pub const WORKFLOW_TOKEN: &str = "sandbox-workflow-token";

/// The owner of the personal tokens.
pub const USER_LOGIN: &str = "triager-bot";
pub const WORKFLOW_LOGIN: &str = "github-actions[bot]";
pub const APP_LOGIN: &str = "triager[bot]";
pub const APP_ID: u64 = 4242;
pub const APP_SLUG: &str = "triager";
pub const ACTIONS_SLUG: &str = "github-actions";
/// What registering the App hands out.
pub const WEBHOOK_SECRET: &str = "sandbox-webhook-secret";
pub const INSTALLATION_ID: u64 = 77;

const TOKEN_LIFETIME: i64 = 3600;
const MAX_JWT_LIFETIME: i64 = 600;
const BAD_CREDENTIALS: &str = "Bad credentials";
const UNREADABLE_JWT: &str = "A JSON web token could not be decoded";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Anonymous,
    Personal,
    FineGrained,
    ReadOnly,
    Workflow,
    Installation,
    AppJwt,
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub kind: Kind,
    pub login: String,
    expires_at: i64,
}

impl Caller {
    fn new(kind: Kind, login: &str) -> Self {
        Self { kind, login: login.to_owned(), expires_at: i64::MAX }
    }
}

pub struct Access {
    /// The working tokens. Remove one to revoke it.
    pub tokens: HashMap<String, Caller>,
    /// The App's RSA public key as DER. Without it only the claims of a JWT are checked.
    pub app_public_key: Option<Vec<u8>>,
    /// How many installation tokens have been made.
    pub issued: u64,
    /// The codes that registering an App from a manifest gave, each with the private key that it is exchanged for.
    pub manifest_codes: HashMap<String, String>,
}

impl Default for Access {
    fn default() -> Self {
        let tokens = [
            (PERSONAL_TOKEN, Kind::Personal, USER_LOGIN),
            (FINE_GRAINED_TOKEN, Kind::FineGrained, USER_LOGIN),
            (READ_ONLY_TOKEN, Kind::ReadOnly, USER_LOGIN),
            (WORKFLOW_TOKEN, Kind::Workflow, WORKFLOW_LOGIN),
        ];
        let tokens = tokens.into_iter().map(|(token, kind, login)| (token.into(), Caller::new(kind, login))).collect();
        Self { tokens, app_public_key: None, issued: 0, manifest_codes: HashMap::new() }
    }
}

impl Access {
    /// Makes an installation token, and gives it with the time at which it expires.
    pub fn issue_installation_token(&mut self, now: i64) -> (String, i64) {
        self.issued += 1;
        // Longer than the 40 characters that installation tokens once had.
        let token = format!("sandbox-installation-token-{:064}", self.issued);
        let expires_at = now + TOKEN_LIFETIME;
        self.tokens.insert(token.clone(), Caller { expires_at, ..Caller::new(Kind::Installation, APP_LOGIN) });
        (token, expires_at)
    }

    pub fn revoke_installation_tokens(&mut self) {
        self.tokens.retain(|_, caller| caller.kind != Kind::Installation);
    }

    /// Reads an `Authorization` header. The error is the message of a 401.
    pub(super) fn identify(&self, header: Option<&str>, now: i64) -> Result<Caller, &'static str> {
        let Some(header) = header else { return Ok(Caller::new(Kind::Anonymous, "")) };
        let (scheme, token) = header.split_once(' ').ok_or(BAD_CREDENTIALS)?;
        let bearer = scheme.eq_ignore_ascii_case("bearer");
        match self.tokens.get(token) {
            Some(caller) if now < caller.expires_at && (bearer || scheme == "token") => Ok(caller.clone()),
            None if bearer && token.split('.').count() == 3 => {
                self.check_jwt(token, now).map(|()| Caller::new(Kind::AppJwt, APP_SLUG))
            }
            _ => Err(BAD_CREDENTIALS),
        }
    }

    fn signed_claims(&self, jwt: &str) -> Option<Value> {
        let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
        let json = |part: &str| serde_json::from_slice::<Value>(&decode(part)?).ok();
        let (signed, signature) = jwt.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        if let Some(key) = &self.app_public_key {
            UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key)
                .verify(signed.as_bytes(), &decode(signature)?)
                .ok()?;
        }
        json(header).filter(|header| header["alg"] == "RS256").and(json(claims))
    }

    fn check_jwt(&self, jwt: &str, now: i64) -> Result<(), &'static str> {
        let claims = self.signed_claims(jwt).ok_or(UNREADABLE_JWT)?;
        let issuer = claims["iss"].as_u64().or_else(|| claims["iss"].as_str()?.parse().ok());
        let expires_at = claims["exp"].as_i64().unwrap_or(i64::MIN);
        if issuer != Some(APP_ID) {
            Err("'Issuer' claim ('iss') must name an App")
        } else if claims["iat"].as_i64().is_none_or(|issued_at| issued_at > now) {
            Err("'Issued at' claim ('iat') must be a time in the past")
        } else if expires_at <= now {
            Err("'Expiration time' claim ('exp') must be a time in the future")
        } else if expires_at > now + MAX_JWT_LIFETIME {
            Err("'Expiration time' claim ('exp') is too far in the future")
        } else {
            Ok(())
        }
    }
}
