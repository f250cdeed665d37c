//! Starts a command, passes signals to it and its output on, and keeps a copy of that output on disk.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Seek, Write};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::process::Command;
use tokio::time::Instant;

use super::signals::Signals;
use crate::cli::server::PASSWORD;

const CHUNK_BYTES: usize = 64 << 10;
/// Of longer output no copy is kept.
const MOST_KEPT_BYTES: u64 = 1 << 30;
/// After so many small reads, output is let gather for a moment, which saves most system calls. Not from the start,
/// since it blurs the order between the two streams.
const SMALL_READS: u32 = 2_000;
const GATHER_FOR: Duration = Duration::from_millis(1);
const CATCH_UP_FOR: Duration = Duration::from_millis(200);
/// A process that the command left running may hold its pipes for ever.
const LINGER_FOR: Duration = Duration::from_secs(2);
/// No pipe holds more, so what comes beyond it after the exit is not the command's.
const PIPE_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    Shown,
    Hidden,
}

pub struct Ended {
    pub status: ExitStatus,
    /// Both streams, interleaved by lines.
    pub output: io::Result<File>,
    /// The last line that was shown has no end.
    pub has_open_line: bool,
}

struct Spool {
    file: io::Result<BufWriter<File>>,
    bytes: u64,
}

impl Spool {
    fn new() -> Self {
        // `/tmp` may be held in memory.
        let folder = std::env::var_os("RUNNER_TEMP").map_or_else(std::env::temp_dir, Into::into);
        let file = tempfile::tempfile_in(folder).map(|file| BufWriter::with_capacity(CHUNK_BYTES, file));
        Self { file, bytes: 0 }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        let Ok(file) = &mut self.file else { return };
        let written = match self.bytes > MOST_KEPT_BYTES {
            true => Err(io::Error::other("it is over the limit of 1 GiB")),
            false => file.write_all(bytes),
        };
        if let Err(error) = written {
            self.file = Err(error);
        }
    }

    fn take(&mut self) -> io::Result<File> {
        let mut file = std::mem::replace(&mut self.file, Err(ErrorKind::BrokenPipe.into()))?.into_inner()?;
        file.rewind().map(|()| file)
    }
}

/// One of the command's pipes, as the thread that empties it and the one that waits share it.
#[derive(Default)]
struct Stream {
    is_closed: AtomicBool,
    is_writing: AtomicBool,
    has_open_line: AtomicBool,
    /// How much has been passed on, and how much copied, which comes first.
    bytes: AtomicU64,
    kept_bytes: AtomicU64,
    pipe: Weak<io::PipeReader>,
    /// The start of a line, held back so that the other stream does not cut into it.
    unended: Mutex<Vec<u8>>,
}

fn lock<T>(value: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    value.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Stream {
    fn pump(&self, pipe: Arc<io::PipeReader>, mut shown: impl Write, spool: &Mutex<Spool>, ahead: Option<&Stream>) {
        let (mut buffer, mut small_reads) = (vec![0; CHUNK_BYTES], 0_u32);
        let ended = loop {
            let chunk = match pipe.as_ref().read(&mut buffer) {
                Ok(0) => break Ok(()),
                Ok(length) => &buffer[..length],
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => break Err(error),
            };
            self.is_writing.store(true, Relaxed);
            ahead.into_iter().for_each(Stream::catch_up);
            self.keep(chunk, spool);
            self.kept_bytes.fetch_add(chunk.len() as u64, Relaxed);
            // Closing the pipe then tells the command what it would have been told without a wrapper.
            if let Err(error) = write_all(&mut shown, chunk) {
                break Err(error);
            }
            self.has_open_line.store(!chunk.ends_with(b"\n"), Relaxed);
            self.bytes.fetch_add(chunk.len() as u64, Relaxed);
            self.is_writing.store(false, Relaxed);
            if chunk.len() < CHUNK_BYTES / 16 {
                small_reads = small_reads.saturating_add(1);
                if small_reads > SMALL_READS {
                    std::thread::sleep(GATHER_FOR);
                }
            }
        };
        if let Err(error) = ended {
            lock(spool).file = Err(error);
        }
        self.is_closed.store(true, Relaxed);
    }

    /// Waits until what is in the pipe now has been copied. A tool's last word on standard error would otherwise land
    /// inside the report before it, and change that failure's family.
    fn catch_up(&self) {
        let (kept, start) = (self.kept_bytes.load(Relaxed), std::time::Instant::now());
        let wanted = kept + self.pipe.upgrade().map_or(0, |pipe| waiting_bytes(&pipe));
        while self.kept_bytes.load(Relaxed) < wanted && start.elapsed() < CATCH_UP_FOR {
            std::thread::sleep(GATHER_FOR);
        }
    }

    fn keep(&self, chunk: &[u8], spool: &Mutex<Spool>) {
        let mut unended = lock(&self.unended);
        let end = memchr::memrchr(b'\n', chunk).map(|at| at + 1);
        let (lines, rest) = chunk.split_at(end.unwrap_or(if unended.len() > CHUNK_BYTES { chunk.len() } else { 0 }));
        if !lines.is_empty() {
            let mut spool = lock(spool);
            spool.add(&unended);
            spool.add(lines);
            unended.clear();
        }
        unended.extend_from_slice(rest);
    }

    /// Waits until all that the command itself printed has been passed on.
    async fn drain(&self, ended_at: Instant) {
        let at_exit = self.bytes.load(Relaxed);
        let mut last_progress = (at_exit, ended_at);
        while !self.is_closed.load(Relaxed) {
            let bytes = self.bytes.load(Relaxed);
            // A slow reader holds up the thread, which must then get the time to take the rest from the pipe.
            if self.is_writing.load(Relaxed) && bytes == last_progress.0 {
                last_progress.1 = Instant::now();
            }
            last_progress.0 = bytes;
            if last_progress.1.elapsed() > LINGER_FOR
                || (bytes - at_exit > PIPE_BYTES && ended_at.elapsed() > LINGER_FOR)
            {
                return;
            }
            tokio::time::sleep(GATHER_FOR).await;
        }
    }
}

#[cfg(unix)]
fn waiting_bytes(pipe: &io::PipeReader) -> u64 {
    rustix::io::ioctl_fionread(pipe).unwrap_or(0)
}

#[cfg(not(unix))]
fn waiting_bytes(_: &io::PipeReader) -> u64 {
    0
}

/// The parent may have left the descriptor non-blocking.
fn write_all(out: &mut impl Write, mut bytes: &[u8]) -> io::Result<()> {
    loop {
        let step = if bytes.is_empty() { out.flush().map(|()| None) } else { out.write(bytes).map(Some) };
        match step {
            Ok(None) => return Ok(()),
            Ok(Some(0)) => return Err(ErrorKind::WriteZero.into()),
            Ok(Some(length)) => bytes = &bytes[length..],
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                std::thread::sleep(GATHER_FOR);
            }
            Err(error) => return Err(error),
        }
    }
}

/// Whether standard output and standard error lead to one place, as after `2>&1`. One pipe then keeps their order.
fn streams_are_joined() -> bool {
    #[cfg(unix)]
    {
        use std::os::fd::{AsFd, BorrowedFd};
        use std::os::unix::fs::MetadataExt;
        let place = |fd: BorrowedFd| {
            File::from(fd.try_clone_to_owned().ok()?).metadata().ok().map(|file| (file.dev(), file.ino()))
        };
        place(io::stdout().as_fd()).is_some_and(|out| Some(out) == place(io::stderr().as_fd()))
    }
    #[cfg(not(unix))]
    false
}

/// An error means that it did not start.
pub async fn run(words: &[OsString], output: Visibility, signals: &mut Signals) -> io::Result<Ended> {
    let (program, arguments) = words.split_first().ok_or(ErrorKind::NotFound)?;
    let (spool, mut streams) = (Arc::new(Mutex::new(Spool::new())), Vec::<Arc<Stream>>::new());
    let mut pipe_to = |shown: Box<dyn Write + Send>| {
        let (reader, writer) = io::pipe().map(|(reader, writer)| (Arc::new(reader), writer))?;
        let stream = Arc::new(Stream { pipe: Arc::downgrade(&reader), ..Stream::default() });
        let (spool, ahead) = (Arc::clone(&spool), streams.first().cloned());
        streams.push(Arc::clone(&stream));
        std::thread::Builder::new().spawn(move || stream.pump(reader, shown, &spool, ahead.as_deref())).map(|_| writer)
    };
    let out = pipe_to(if output == Visibility::Shown { Box::new(io::stdout()) } else { Box::new(io::sink()) })?;
    let is_apart = output == Visibility::Shown && !streams_are_joined();
    let err = if is_apart { pipe_to(Box::new(io::stderr()))? } else { out.try_clone()? };
    let start = |program: &OsString| {
        Command::new(program)
            .args(arguments)
            .env_remove(PASSWORD)
            .stdout(out.try_clone()?)
            .stderr(err.try_clone()?)
            .spawn()
    };
    // On Windows `npm` and its like are batch files, and only `.exe` is implied.
    let endings: &[&str] = if cfg!(windows) { &[".cmd", ".bat"] } else { &[] };
    let mut child = endings.iter().fold(start(program), |started, ending| match started {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            start(&[program.as_os_str(), ending.as_ref()].into_iter().collect())
        }
        started => started,
    })?;
    drop((out, err));
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            signal = signals.next() => child.id().into_iter().for_each(|id| signal.pass_to(id)),
        }
    };
    let drained = futures_util::future::join_all(streams.iter().map(|stream| stream.drain(Instant::now())));
    let is_drained = tokio::select! {
        _ = drained => true,
        () = signals.stop() => false,
    };
    for stream in &streams {
        let mut unended = lock(&stream.unended);
        if !unended.is_empty() {
            unended.push(b'\n');
            lock(&spool).add(&std::mem::take(&mut *unended));
        }
    }
    let output = if is_drained { lock(&spool).take() } else { Err(ErrorKind::Interrupted.into()) };
    Ok(Ended { status, output, has_open_line: streams.iter().any(|it| it.has_open_line.load(Relaxed)) })
}
