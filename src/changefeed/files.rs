//! Durable and exclusive writes, shared by the sink, the progress file and the registry.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

#[cfg(unix)]
use rustix::fs::{FlockOperation, flock};
#[cfg(unix)]
use rustix::io::Errno;

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
struct PathError {
    path: PathBuf,
    source: io::Error,
}

/// Puts the path into an error's message.
pub(super) fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |source| {
        let path = path.to_owned();
        io::Error::new(source.kind(), PathError { path, source })
    }
}

pub(super) fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// Makes the creation or the renaming of `path` durable. Only Unix can sync a directory.
pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        let parent = path.parent().filter(|it| !it.as_os_str().is_empty());
        File::open(parent.unwrap_or(Path::new(".")))?.sync_all()?;
    }
    Ok(())
}

/// A file that no other `ExclusiveFile` has open, in any process. Others may still read it.
#[derive(Debug)]
pub(super) struct ExclusiveFile(pub File);

impl ExclusiveFile {
    /// Opens or creates the file. The claim ends with this value or with its process.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        #[cfg(windows)]
        {
            const FILE_SHARE_READ: u32 = 1;
            std::os::windows::fs::OpenOptionsExt::share_mode(&mut options, FILE_SHARE_READ);
        }
        // Appending follows a truncation by someone else. Windows allows none, and in that mode
        // would refuse ours too.
        let options = options.read(true).write(true).append(cfg!(unix));
        Self::claim(options.create(true).open(path)?)
    }

    /// Claims an open file, or on Unix a directory.
    pub fn claim(file: File) -> io::Result<Self> {
        // Other errors mean that the file system has no locks, which is no reason to refuse it.
        #[cfg(unix)]
        if flock(&file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            let message = "another changefeed is using it";
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
        }
        Ok(Self(file))
    }
}

impl Write for ExclusiveFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(unix)]
impl Drop for ExclusiveFile {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned holds a copy of the descriptor.
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}
