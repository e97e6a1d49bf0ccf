//! The data directory: its lock, its format version, and whose it is.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use crate::config::{Config, Identity};

/// Covers the `FORMAT` file, the store's keys and values, and the commands in the log.
const FORMAT_VERSION: u64 = 1;
const FORMAT_FILE: &str = "FORMAT";
const UNFINISHED_FORMAT_FILE: &str = "FORMAT.new";

#[derive(Serialize, Deserialize)]
struct Format<T> {
    version: u64,
    #[serde(flatten)]
    contents: T,
}

/// An open directory. No other process can open it until this is dropped.
pub(crate) struct Directory {
    pub identity: Identity,
    pub store_path: PathBuf,
    _lock: File,
}

impl Directory {
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        let path = &config.dir;
        fs::create_dir_all(path)?;
        let lock = File::open(path)?;
        flock(&lock, FlockOperation::NonBlockingLockExclusive)
            .context("another process is using it")?;

        let stored = read_format(path)?;
        let ranges = config.ranges.or(stored.map(|identity| identity.ranges));
        let identity = Identity {
            id: config.id,
            nodes: config.nodes(),
            ranges: ranges.unwrap_or(Config::DEFAULT_RANGES),
        };
        match stored {
            None => create_format(path, identity)?,
            Some(stored @ Identity { id, nodes, ranges }) => ensure!(
                stored == identity,
                "it was created for node {id} of {nodes}, with {ranges} ranges; \
                 --id, --ranges and the number of --peers cannot change"
            ),
        }
        Ok(Self {
            identity,
            store_path: path.join("store"),
            _lock: lock,
        })
    }
}

fn read_format(path: &Path) -> anyhow::Result<Option<Identity>> {
    let text = match fs::read(path.join(FORMAT_FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    const DAMAGED: &str = "its FORMAT file is damaged";
    // The version comes first: another version may have other fields.
    let Format::<()> { version, .. } = serde_json::from_slice(&text).context(DAMAGED)?;
    ensure!(
        version == FORMAT_VERSION,
        "it has format version {version}, and this program reads version {FORMAT_VERSION}"
    );
    let format: Format<Identity> = serde_json::from_slice(&text).context(DAMAGED)?;
    ensure!(format.contents.ranges > 0, DAMAGED);
    Ok(Some(format.contents))
}

fn create_format(path: &Path, contents: Identity) -> anyhow::Result<()> {
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        if name != UNFINISHED_FORMAT_FILE && name != "lost+found" {
            bail!("it is not empty and has no FORMAT file, so it is not a node's directory");
        }
    }
    let version = FORMAT_VERSION;
    let text = serde_json::to_string(&Format { version, contents })?;
    let mut file = File::create(path.join(UNFINISHED_FORMAT_FILE))?;
    writeln!(file, "{text}")?;
    file.sync_all()?;
    fs::rename(path.join(UNFINISHED_FORMAT_FILE), path.join(FORMAT_FILE))?;
    // The directory may be as new as the file.
    File::open(path)?.sync_all()?;
    File::open(path.join(".."))?.sync_all()?;
    Ok(())
}
