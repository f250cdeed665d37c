//! A log that is too long for one line travels gzipped, in `log_part` records.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::bufread::MultiGzDecoder;
use serde::{Deserialize, Serialize};

use crate::model::{CiSystem, Job, JobId};

const PART_BYTES: usize = 3 << 20;

#[derive(Serialize, Deserialize)]
pub struct LogPart {
    job: JobId,
    #[serde(default)]
    source: CiSystem,
    /// From 0.
    index: usize,
    /// Base64.
    gzip: String,
}

pub fn split<'a>(job: &'a Job, gzip: &'a [u8]) -> impl ExactSizeIterator<Item = LogPart> + 'a {
    let part = |(index, bytes)| LogPart {
        job: job.id,
        source: job.source.clone(),
        index,
        gzip: BASE64_STANDARD.encode(bytes),
    };
    gzip.chunks(PART_BYTES).enumerate().map(part)
}

/// Keeps parts in a temporary file until all have come, since records may be in any order.
#[derive(Default)]
pub struct HeldParts {
    file: Option<File>,
    /// Where each starts and ends.
    places: HashMap<(CiSystem, JobId), BTreeMap<usize, (u64, u64)>>,
}

impl HeldParts {
    pub fn add(&mut self, part: LogPart) -> Result<()> {
        let bytes = BASE64_STANDARD.decode(part.gzip).context("`gzip` is not Base64")?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(&bytes)?;
        self.places.entry((part.source, part.job)).or_default().insert(part.index, (start, bytes.len() as u64));
        Ok(())
    }

    /// The log's text.
    pub fn join(&mut self, job: &(CiSystem, JobId), count: usize) -> Result<impl Read + use<>> {
        let (places, mut joined) = (self.places.remove(job).unwrap_or_default(), tempfile::tempfile()?);
        ensure!(
            places.keys().copied().eq(0..count),
            "its log has {count} parts, and the file does not hold just those"
        );
        for (file, (start, length)) in self.file.iter().cycle().zip(places.into_values()) {
            let mut file: &File = file;
            file.seek(SeekFrom::Start(start))?;
            io::copy(&mut file.take(length), &mut joined)?;
        }
        joined.rewind()?;
        Ok(MultiGzDecoder::new(BufReader::new(joined)))
    }
}
