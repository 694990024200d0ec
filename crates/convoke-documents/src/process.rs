//! Both sides of the child process that parses a document. The child is this same program. It gets the file on its
//! standard input, and prints the result as JSON.

use crate::document::Job;
use crate::format::{Format, format_of};
use crate::{Document, ReadError, Scan};
use serde::de::DeserializeOwned;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

pub const MAX_DOCUMENT_BYTES: usize = 128 << 20;
const MAX_SECONDS: u64 = 120;
const MAX_MEMORY_GIB: u64 = 2;
const MAX_CHILDREN: usize = 4;
/// How many scanned pages are shown at once.
pub const MAX_SCANS: usize = 8;
/// The child's first argument. The second is its [`Job`].
const CHILD_FLAG: &str = "--read-document";
const TOO_SLOW_EXIT_CODE: i32 = 124;

/// Starting a program that does not call [`serve_if_asked`] would run all of its `main` again.
static CAN_SERVE: AtomicBool = AtomicBool::new(false);
static CHILDREN: Mutex<usize> = Mutex::new(0);
static CHILD_ENDED: Condvar = Condvar::new();

/// Blocks until the document is read.
pub fn read(bytes: &[u8]) -> Result<Document, ReadError> {
    check(bytes)?;
    in_child(bytes, &Job::Markdown)
}

/// The pictures of the first [`MAX_SCANS`] of these pages. One that cannot be decoded is left out.
pub fn read_scans(bytes: &[u8], pages: impl Iterator<Item = usize>) -> Result<Vec<Scan>, ReadError> {
    let pages: Vec<_> = pages.take(MAX_SCANS).collect();
    if pages.is_empty() { Ok(Vec::new()) } else { in_child(bytes, &Job::Scans(pages)) }
}

/// Like [`read`], but each sheet's text is CSV, with numbers unrounded and dates as `2026-01-05`.
pub fn read_sheets(bytes: &[u8]) -> Result<Document, ReadError> {
    if check(bytes)? != Format::Spreadsheet {
        return Err(ReadError::NotSpreadsheet);
    }
    in_child(bytes, &Job::Csv)
}

fn check(bytes: &[u8]) -> Result<Format, ReadError> {
    let format = format_of(bytes).ok_or_else(|| ReadError::Damaged("its format is unknown".into()))??;
    if bytes.len() > MAX_DOCUMENT_BYTES {
        return Err(ReadError::TooLarge(MAX_DOCUMENT_BYTES >> 20));
    }
    Ok(format)
}

fn in_child<T: DeserializeOwned>(bytes: &[u8], job: &Job) -> Result<T, ReadError> {
    if !CAN_SERVE.load(Ordering::Relaxed) {
        return Err(ReadError::NotEnabled);
    }
    let count = || CHILDREN.lock().unwrap_or_else(PoisonError::into_inner);
    *CHILD_ENDED
        .wait_while(count(), |count| *count == MAX_CHILDREN)
        .unwrap_or_else(PoisonError::into_inner) += 1;
    let output = run_child(bytes, job);
    *count() -= 1;
    CHILD_ENDED.notify_one();
    let output = output.map_err(|error| ReadError::Process(error.to_string()))?;
    match output.status.code() {
        Some(0) => {
            serde_json::from_slice(&output.stdout).map_err(|error| ReadError::Process(error.to_string()))?
        }
        Some(TOO_SLOW_EXIT_CODE) => Err(ReadError::TooSlow(MAX_SECONDS)),
        _ => Err(ReadError::Crashed(MAX_MEMORY_GIB)),
    }
}

fn run_child(bytes: &[u8], job: &Job) -> io::Result<std::process::Output> {
    // On Linux this path still leads to the running program after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg(CHILD_FLAG).arg(serde_json::to_string(job)?).env_clear();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn()?;
    // The child reads all its input before it prints anything.
    let written = child.stdin.take().map_or(Ok(()), |mut input| input.write_all(bytes));
    let output = child.wait_with_output()?;
    written.map(|()| output)
}

/// If this process was started to parse a document, does so and exits. A program that reads documents calls this first.
pub fn serve_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == CHILD_FLAG) {
        std::process::exit(i32::from(
            serve(arguments.next().unwrap_or_default().as_encoded_bytes()).is_err(),
        ));
    }
    CAN_SERVE.store(true, Ordering::Relaxed);
}

fn serve(job: &[u8]) -> io::Result<()> {
    let job = serde_json::from_slice(job)?;
    // The child keeps its own time, so that it ends even if its parent was killed.
    std::thread::spawn(|| {
        std::thread::sleep(Duration::from_secs(MAX_SECONDS));
        std::process::exit(TOO_SLOW_EXIT_CODE);
    });
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        for (resource, bytes) in [(Resource::Data, MAX_MEMORY_GIB << 30), (Resource::Core, 0)] {
            let limit = Some(getrlimit(resource).current.map_or(bytes, |current| current.min(bytes)));
            setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
        }
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let result = check(&bytes).and_then(|format| parse(format, bytes, job));
    let mut output = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut output, &result)?;
    output.flush()
}

#[cfg(feature = "formats")]
use crate::readers::parse;

#[cfg(not(feature = "formats"))]
fn parse(_: Format, _: Vec<u8>, _: Job) -> Result<serde_json::Value, ReadError> {
    Err(ReadError::NotBuilt)
}
