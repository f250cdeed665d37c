//! Spoils an answer in the way that [`Faults::damaged`](crate::Faults::damaged) asks for.

use std::io;
use std::time::Duration;

use axum::body::Body;
use futures_util::stream::{self, StreamExt};
use serde_json::Value;

use super::exchange::{Reply, not_found, refuse};
use crate::faults::Damage;

const BYTE_EVERY: Duration = Duration::from_millis(100);

pub fn apply_to_reply(damage: Option<Damage>, mut reply: Reply) -> Reply {
    match (damage, &mut reply.body) {
        (Some(Damage::Refused), _) => return refuse(403, "Resource not accessible by integration").into(),
        (Some(Damage::NotFound), _) => return not_found().into(),
        (Some(Damage::ServerError), _) => return refuse(500, "Server Error").into(),
        (Some(Damage::EmptyList), Some(body)) => {
            lists(body).for_each(Vec::clear);
            body.get_mut("total_count").into_iter().for_each(|count| *count = 0.into());
        }
        (Some(Damage::ItemMissing), Some(body)) => lists(body).for_each(|list| drop(list.pop())),
        _ => {}
    }
    reply
}

/// The answer itself, or its fields.
fn lists(body: &mut Value) -> impl Iterator<Item = &mut Vec<Value>> {
    let candidates = match body {
        Value::Object(fields) => fields.values_mut().collect(),
        other => vec![other],
    };
    candidates.into_iter().filter_map(Value::as_array_mut)
}

pub fn apply_to_body(damage: Option<Damage>, mut bytes: Vec<u8>) -> Body {
    match damage {
        Some(Damage::EmptyBody) => Body::empty(),
        Some(Damage::BrokenOff) => {
            bytes.truncate(bytes.len() / 2);
            // Yielding lets the server send the first half.
            let broken = stream::once(tokio::task::yield_now()).map(|()| Err(io::Error::other("broken off")));
            Body::from_stream(stream::iter([Ok(bytes)]).chain(broken))
        }
        Some(Damage::Trickle) => Body::from_stream(stream::repeat(" ").then(|byte| async move {
            tokio::time::sleep(BYTE_EVERY).await;
            io::Result::Ok(byte)
        })),
        _ => bytes.into(),
    }
}
