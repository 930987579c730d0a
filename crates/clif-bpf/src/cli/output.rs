//! Writing to the standard streams and to files.

use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use same_file::Handle;

/// Writes a line to standard error, where a failure has nowhere to be told.
pub fn report(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

pub fn print(line: impl Display) -> Result<()> {
    to_stdout(format!("{line}\n").as_bytes())
}

pub fn to_stdout(bytes: &[u8]) -> Result<()> {
    stream(io::stdout(), bytes).context("cannot write to standard output")
}

/// A reader that has left, as `head` does, is not an error.
fn stream(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Leaves either all of `bytes` in a regular file, or what was there before.
pub fn to_file(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

/// Whether two paths lead to one regular file.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false)
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let existing = match fs::metadata(path) {
        Ok(metadata) => Some(metadata),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    if path == Path::new("/dev/stdout")
        || path.is_file() && Handle::from_path(path).ok() == Some(Handle::stdout()?)
    {
        return stream(io::stdout(), bytes);
    }
    let Some(path) =
        follow_links(path)?.filter(|_| existing.as_ref().is_none_or(fs::Metadata::is_file))
    else {
        return stream(OpenOptions::new().append(true).open(path)?, bytes);
    };

    let directory = path.parent().unwrap_or(&path);
    // Unlike the crate's own way of creating it, this gives the file the usual permissions.
    let mut file =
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
    file.as_file_mut().write_all(bytes)?;
    file.persist(path)?;
    Ok(())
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
