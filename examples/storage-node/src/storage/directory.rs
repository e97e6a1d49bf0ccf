//! The data directory: its lock, its format version, and whose it is.
//!
//! A new store, empty or migrated, is built beside its place. Writing `FORMAT` commits to it, and
//! then it is moved there. So a start that is killed at any point leaves something to go on from.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use tracing::info;

use super::lsm::Lsm;
use super::migration::OldStore;
use super::{HOW_TO_REPLACE, Store};
use crate::config::{Config, Identity};

/// Covers the `FORMAT` file, the store's keys and values, and the commands in the log.
const FORMAT_VERSION: u64 = 2;
const FORMAT_FILE: &str = "FORMAT";
const UNFINISHED_FORMAT_FILE: &str = "FORMAT.new";
const STORE: &str = "store";
const NEW_STORE: &str = "store.new";
const COPY_OF_OLD_STORE: &str = "store.copy";

#[derive(Serialize, Deserialize)]
struct Format<T> {
    version: u64,
    #[serde(flatten)]
    contents: T,
}

/// An open directory. No other process can open it until this is dropped.
pub(crate) struct Directory {
    pub identity: Identity,
    pub store: Store,
    _lock: File,
}

impl Directory {
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        let path = &config.dir;
        fs::create_dir_all(path)?;
        let lock = File::open(path)?;
        flock(&lock, FlockOperation::NonBlockingLockExclusive)
            .context("another process is using it")?;

        let format = read_format(path)?;
        let stored = format.as_ref().map(|format| format.contents);
        let ranges = config.ranges.or(stored.map(|identity| identity.ranges));
        let identity = Identity {
            id: config.id,
            nodes: config.nodes(),
            ranges: ranges.unwrap_or(Config::DEFAULT_RANGES),
        };
        if let Some(stored @ Identity { id, nodes, ranges }) = stored {
            ensure!(
                stored == identity,
                "it was created for node {id} of {nodes}, with {ranges} ranges; \
                 --id, --ranges and the number of --peers cannot change"
            );
        }
        match format.map(|format| format.version) {
            None => create(path, identity)?,
            Some(FORMAT_VERSION) => {}
            Some(_) => migrate(path, identity)?,
        }
        move_new_store_into_place(path)?;
        let engine = open_store(&path.join(STORE), Lsm::open)?;
        Ok(Self {
            identity,
            store: Store::new(Arc::new(engine)),
            _lock: lock,
        })
    }
}

fn read_format(path: &Path) -> anyhow::Result<Option<Format<Identity>>> {
    let text = match fs::read(path.join(FORMAT_FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    let damaged = || format!("its FORMAT file is damaged. {HOW_TO_REPLACE}");
    // The version comes first: another version may have other fields.
    let Format::<()> { version, .. } = serde_json::from_slice(&text).ok().with_context(damaged)?;
    ensure!(
        (1..=FORMAT_VERSION).contains(&version),
        "it has format version {version}, and this program reads 1 to {FORMAT_VERSION}"
    );
    let format: Format<Identity> = serde_json::from_slice(&text).ok().with_context(damaged)?;
    ensure!(format.contents.ranges > 0, damaged());
    Ok(Some(format))
}

fn create(path: &Path, identity: Identity) -> anyhow::Result<()> {
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        if name != UNFINISHED_FORMAT_FILE && name != NEW_STORE && name != "lost+found" {
            bail!("it is not empty and has no FORMAT file, so it is not a node's directory");
        }
    }
    remove_tree(&path.join(NEW_STORE))?;
    Lsm::create(&path.join(NEW_STORE))?;
    write_format(path, identity)?;
    // The directory may be as new as the file.
    sync_directory(&path.join(".."))
}

fn migrate(path: &Path, identity: Identity) -> anyhow::Result<()> {
    info!("migrating the directory to format {FORMAT_VERSION}");
    let (new, copy) = (path.join(NEW_STORE), path.join(COPY_OF_OLD_STORE));
    remove_tree(&new)?;
    remove_tree(&copy)?;
    let copied = open_store(&path.join(STORE), |old| OldStore::open(old, &copy))
        .and_then(|old| old.copy_to(&Lsm::create(&new)?));
    remove_tree(&copy)?;
    copied?;
    write_format(path, identity)
}

fn move_new_store_into_place(path: &Path) -> anyhow::Result<()> {
    if path.join(NEW_STORE).try_exists()? {
        remove_tree(&path.join(STORE))?;
        fs::rename(path.join(NEW_STORE), path.join(STORE))?;
        sync_directory(path)?;
    }
    Ok(())
}

/// Adds to a failure what the operator can do about it.
fn open_store<T>(path: &Path, open: impl FnOnce(&Path) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let name = path.display();
    ensure!(path.try_exists()?, "{name} is missing. {HOW_TO_REPLACE}");
    // fjall answers some damage with a panic.
    let opened = catch_unwind(AssertUnwindSafe(|| open(path)));
    let opened = opened.unwrap_or_else(|_| Err(anyhow!("the engine cannot parse its files")));
    opened.map_err(|error| {
        let mut causes = error.chain().filter_map(|it| it.downcast_ref());
        if causes.any(is_outside_the_store) {
            return error;
        }
        anyhow!("{name} is damaged: {error:#}. {HOW_TO_REPLACE}")
    })
}

/// Nobody should be told to throw a directory away because the disk is full.
fn is_outside_the_store(error: &std::io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        StorageFull | QuotaExceeded | FileTooLarge | PermissionDenied | ReadOnlyFilesystem
    )
}

fn write_format(path: &Path, contents: Identity) -> anyhow::Result<()> {
    let version = FORMAT_VERSION;
    let text = serde_json::to_string(&Format { version, contents })?;
    let mut file = File::create(path.join(UNFINISHED_FORMAT_FILE))?;
    writeln!(file, "{text}")?;
    file.sync_all()?;
    // The new store's name must not be lost while `FORMAT` is kept.
    sync_directory(path)?;
    fs::rename(path.join(UNFINISHED_FORMAT_FILE), path.join(FORMAT_FILE))?;
    sync_directory(path)
}

fn sync_directory(path: &Path) -> anyhow::Result<()> {
    Ok(File::open(path)?.sync_all()?)
}

fn remove_tree(path: &Path) -> anyhow::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => Ok(removed?),
    }
}
