//! How the model's values are written in columns.

use std::io::Write;

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSql, ToSqlOutput, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;
use strum::IntoEnumIterator;

use crate::model::{
    AsOf, CiSystem, Conclusion, Family, Interruption, JobId, LogCoverage, RepoName, Sha, Signature, Time, Trigger,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RepoId(i64);

/// A row of `failed_jobs`, which also holds the jobs that were cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FailedJobId(i64);

/// A row of `shas`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ShaId(pub i64);

/// A row of `job_keys`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct JobKeyId(pub i64);

macro_rules! integer_columns {
    ($($name:ty: $write:expr, $read:expr;)*) => {$(
        impl ToSql for $name {
            fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
                let write: fn($name) -> i64 = $write;
                Ok(write(*self).into())
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                let (read, number): (fn(i64) -> Option<$name>, i64) = ($read, value.as_i64()?);
                read(number).ok_or(FromSqlError::OutOfRange(number))
            }
        }
    )*};
}

integer_columns! {
    RepoId: |id| id.0, |number| Some(RepoId(number));
    FailedJobId: |id| id.0, |number| Some(FailedJobId(number));
    ShaId: |id| id.0, |number| Some(ShaId(number));
    JobKeyId: |id| id.0, |number| Some(JobKeyId(number));
    JobId: |id| id.0, |number| Some(JobId(number));
    Time: |time| time.0, |number| Some(Time(number));
    Signature: |it| it.0.cast_signed(), |number| Some(Signature(number.cast_unsigned()));
    Family: |it| it.0.cast_signed(), |number| Some(Family(number.cast_unsigned()));
    Conclusion: |it| it as i64, |number| Conclusion::from_repr(number.try_into().ok()?);
    Trigger: |it| it as i64, |number| Trigger::from_repr(number.try_into().ok()?);
    Interruption: |it| it as i64, |number| Interruption::from_repr(number.try_into().ok()?);
    LogCoverage: |it| it as i64, |number| LogCoverage::from_repr(number.try_into().ok()?);
}

/// For comparing with a column of times: `at <= ?`.
impl ToSql for AsOf {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(match self {
            Self::At(moment) => moment.0.into(),
            Self::Latest => i64::MAX.into(),
        })
    }
}

/// The trigger of a row `j` of `jobs`.
pub const TRIGGER: &str = "coalesce((SELECT trigger FROM events WHERE id = j.event), 0)";

/// The triggers of which something holds, for `(1 << trigger) & ?`.
pub struct Triggers(pub fn(Trigger) -> bool);

impl ToSql for Triggers {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(Trigger::iter().filter(|it| self.0(*it)).map(|it| 1_i64 << it as u8).sum::<i64>().into())
    }
}

/// The time from which a record applies. One without a date always has, so it sorts before every other.
pub struct ValidFrom(pub Option<Time>);

impl ToSql for ValidFrom {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.0.map_or(i64::MIN / 4, |time| time.0).into())
    }
}

macro_rules! text_columns {
    ($($name:ty),*) => {$(
        impl ToSql for $name {
            fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
                Ok(self.as_str().into())
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_str()?.parse().map_err(|error: String| FromSqlError::Other(error.into()))
            }
        }
    )*};
}

text_columns!(Sha, RepoName);

impl ToSql for CiSystem {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.name().unwrap_or_default().into())
    }
}

impl FromSql for CiSystem {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str().map(Self::named)
    }
}

fn unwritable(error: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
    rusqlite::Error::ToSqlConversionFailure(error.into())
}

pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        serde_json::to_string(&self.0).map(Into::into).map_err(unwritable)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_slice(value.as_bytes()?).map(Self).map_err(FromSqlError::other)
    }
}

/// JSON as text while it is short, and deflated in a blob once that pays.
pub struct Packed<T>(pub T);

impl<T: Serialize> ToSql for Packed<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        let json = serde_json::to_string(&self.0).map_err(unwritable)?;
        if json.len() < 512 {
            return Ok(json.into());
        }
        let mut packed = DeflateEncoder::new(Vec::new(), Compression::new(3));
        packed.write_all(json.as_bytes()).and_then(|()| packed.finish()).map(Into::into).map_err(unwritable)
    }
}

impl<T: DeserializeOwned> FromSql for Packed<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let ValueRef::Blob(packed) = value else {
            return Json::column_result(value).map(|Json(value)| Self(value));
        };
        let json = std::io::read_to_string(DeflateDecoder::new(packed)).map_err(FromSqlError::other)?;
        serde_json::from_str(&json).map(Self).map_err(FromSqlError::other)
    }
}

/// Signatures or families, eight bytes each.
pub struct Hashes<T>(pub Vec<T>);

impl<T: Ord> Hashes<T> {
    pub fn sorted(mut self) -> Vec<T> {
        self.0.sort_unstable();
        self.0.dedup();
        self.0
    }
}

macro_rules! hash_columns {
    ($($name:ident),*) => {$(
        impl ToSql for Hashes<$name> {
            fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
                Ok(self.0.iter().flat_map(|hash| hash.0.to_le_bytes()).collect::<Vec<u8>>().into())
            }
        }

        impl FromSql for Hashes<$name> {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                let (chunks, _) = value.as_blob_or_null()?.unwrap_or_default().as_chunks::<8>();
                Ok(Self(chunks.iter().map(|bytes| $name(u64::from_le_bytes(*bytes))).collect()))
            }
        }
    )*};
}

hash_columns!(Signature, Family);
