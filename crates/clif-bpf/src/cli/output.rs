//! Writing to the standard streams and to files.

use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use same_file::Handle;
use tempfile::TempPath;

pub const STDOUT_FAILED: &str = "cannot write to standard output";

/// Writes a line to standard error, where a failure has nowhere to be told.
pub fn report(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

pub fn print(line: impl Display) -> Result<()> {
    to_stdout(format!("{line}\n").as_bytes())
}

pub fn to_stdout(bytes: &[u8]) -> Result<()> {
    let mut stream = Stream(io::stdout());
    let written = stream.write_all(bytes).and_then(|()| stream.flush());
    written.context(STDOUT_FAILED)
}

/// A stream for which a reader that has left, as `head` does, is not an error.
pub struct Stream<W>(pub W);

fn unless_closed<T>(result: io::Result<T>, otherwise: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(otherwise),
        result => result,
    }
}

impl<W: Write> Write for Stream<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(self.0.write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(self.0.flush(), ())
    }
}

/// Leaves either all of `bytes` in a regular file, or what was there before.
pub fn to_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut destination = Destination::open(path)?;
        destination.write_all(bytes)?;
        destination.finish()
    };
    write().with_context(|| cannot_write(path))
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Whether two paths lead to one regular file.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false)
}

pub fn is_stdout(path: &Path) -> bool {
    let is_its_file = || Some(Handle::from_path(path).ok()? == Handle::stdout().ok()?);
    path == Path::new("/dev/stdout") || path.is_file() && is_its_file() == Some(true)
}

/// Where output goes. A regular file stays as it was until [`finish`](Self::finish).
pub struct Destination {
    stream: BufWriter<Stream<Box<dyn Write>>>,
    /// The file that is being written, and the one that it will replace.
    replacement: Option<(TempPath, PathBuf)>,
}

impl Destination {
    pub fn open(path: &Path) -> io::Result<Self> {
        let new = |stream: Box<dyn Write>, replacement| Self {
            stream: BufWriter::new(Stream(stream)),
            replacement,
        };
        let existing = match fs::metadata(path) {
            Ok(metadata) => Some(metadata),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        if is_stdout(path) {
            return Ok(new(Box::new(io::stdout()), None));
        }
        let Some(path) =
            follow_links(path)?.filter(|_| existing.as_ref().is_none_or(fs::Metadata::is_file))
        else {
            return Ok(new(
                Box::new(OpenOptions::new().append(true).open(path)?),
                None,
            ));
        };

        let directory = path.parent().unwrap_or(&path);
        // Unlike the crate's own way of creating it, this gives the file the usual permissions.
        let file =
            tempfile::Builder::new().make_in(directory, |path| fs::File::create_new(path))?;
        if let Some(existing) = existing {
            if existing.permissions().readonly() {
                return Err(io::Error::new(
                    ErrorKind::PermissionDenied,
                    "the file is read-only",
                ));
            }
            file.as_file().set_permissions(existing.permissions())?;
        }
        let (file, temporary) = file.into_parts();
        Ok(new(Box::new(file), Some((temporary, path))))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.stream.flush()?;
        drop(self.stream);
        if let Some((temporary, path)) = self.replacement {
            temporary.persist(path)?;
        }
        Ok(())
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

/// Where a chain of symbolic links ends, even if nothing is there yet. `None` if it leads through
/// an open descriptor, as /dev/fd/3 does: that file must not be replaced.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    while let (Ok(target), Some(directory)) = (fs::read_link(&path), path.parent()) {
        let directory = directory.canonicalize()?;
        if directory.starts_with("/proc") {
            return Ok(None);
        }
        path = directory.join(target);
    }
    Ok(Some(path))
}
