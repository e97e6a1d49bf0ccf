//! Schemas in a directory.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::SchemaRegistry;
use crate::changefeed::files::{naming, sync_parent, write_synced};

/// A registry that keeps each schema in a file named `ID.avsc`, whatever its subject.
///
/// Any number of feeds and processes may share the directory. Its file system must have hard links.
#[derive(Clone, Debug)]
pub struct DirectoryRegistry {
    directory: PathBuf,
}

impl DirectoryRegistry {
    /// Opens the directory, and creates it if need be.
    ///
    /// # Errors
    ///
    /// If it can't be created.
    pub fn open(directory: impl Into<PathBuf>) -> io::Result<Self> {
        let directory = directory.into();
        fs::create_dir_all(&directory)
            .and_then(|()| sync_parent(&directory))
            .map_err(naming(&directory))?;
        Ok(Self { directory })
    }

    /// The schema with this ID, for decoding a message.
    ///
    /// # Errors
    ///
    /// If there is none, or it can't be read.
    pub fn schema(&self, id: u32) -> io::Result<String> {
        let path = self.path(id);
        fs::read_to_string(&path).map_err(naming(&path))
    }

    fn path(&self, id: u32) -> PathBuf {
        self.directory.join(format!("{id}.avsc"))
    }

    fn holds(&self, id: u32, schema: &str) -> io::Result<bool> {
        Ok(fs::read(self.path(id))? == schema.as_bytes())
    }

    fn find_or_add(&self, schema: &str) -> io::Result<u32> {
        let mut ids: Vec<u32> = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let name = entry?.file_name();
            let stem = name.to_str().and_then(|name| name.strip_suffix(".avsc"));
            ids.extend(stem.and_then(|stem| {
                let id = stem.parse::<u32>().ok();
                id.filter(|id| id.to_string() == stem)
            }));
        }
        ids.sort_unstable();
        for &id in &ids {
            if self.holds(id, schema)? {
                return Ok(id);
            }
        }
        let draft = format!("{}-{:016x}.tmp", std::process::id(), fastrand::u64(..));
        let draft = self.directory.join(draft);
        let added = write_synced(&draft, schema.as_bytes())
            .and_then(|()| self.link(&draft, schema, ids.last().copied().unwrap_or(0)));
        // A draft that stays behind is never read.
        let _ = fs::remove_file(&draft);
        added
    }

    /// Unlike a rename, a link fails if its name is taken, so racing writers can't share an ID.
    fn link(&self, draft: &Path, schema: &str, highest: u32) -> io::Result<u32> {
        // Confluent's clients read an ID as a signed number.
        for id in highest.saturating_add(1)..=i32::MAX.cast_unsigned() {
            match fs::hard_link(draft, self.path(id)) {
                Ok(()) => return Ok(id),
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                Err(_) if self.holds(id, schema)? => return Ok(id),
                Err(_) => {}
            }
        }
        Err(io::Error::other("no schema IDs are left"))
    }
}

impl SchemaRegistry for DirectoryRegistry {
    fn register(&self, _subject: &str, schema: &str) -> io::Result<u32> {
        self.find_or_add(schema)
            // Also for a schema that was found: whoever added it may not have synced yet.
            .and_then(|id| sync_parent(&self.path(id)).map(|()| id))
            .map_err(naming(&self.directory))
    }
}
