//! What the node needs of a disk. fjall provides it, and so does the simulation.

use std::ops::Range;

use bytes::Bytes;

/// A key and its value.
pub(crate) type Row = (Bytes, Bytes);
pub(crate) type Rows<'a> = Box<dyn DoubleEndedIterator<Item = anyhow::Result<Row>> + 'a>;
/// A key and its new value. `None` deletes.
pub(crate) type Change = (Vec<u8>, Option<Vec<u8>>);

/// One ordered map. After a failed `commit` or `sync`, the node must stop.
pub(crate) trait Engine: Send + Sync {
    /// Makes the changes readable. A crash keeps the commits up to some point, each one whole.
    /// No key may be given two different values.
    fn commit(&self, changes: Vec<Change>) -> anyhow::Result<()>;

    /// Makes every earlier commit durable.
    fn sync(&self) -> anyhow::Result<()>;

    /// The rows as they are at the call. `keys` must not end before it starts.
    fn scan(&self, keys: Range<&[u8]>) -> Rows<'_>;
}
