//! Sorts records within a limit on memory, through temporary files if they don't fit.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::env;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};

/// This many files of one size are merged into one, which bounds the number that are open.
const FAN_IN: usize = 16;

pub trait Record: Ord + Clone + Send + Sync {
    fn write(&self, file: &mut impl Write) -> io::Result<()>;
    fn read(file: &mut impl Read) -> io::Result<Self>;
    fn heap_bytes(&self) -> usize {
        0
    }
}

pub fn write_words<const N: usize>(file: &mut impl Write, words: [u64; N]) -> io::Result<()> {
    file.write_all(words.map(u64::to_ne_bytes).as_flattened())
}

pub fn read_words<const N: usize>(file: &mut impl Read) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    file.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u64::from_ne_bytes))
}

pub struct Sorter<T> {
    records: Vec<T>,
    used: usize,
    limit: usize,
    /// Sorted files, each with the number of merges that made it, which falls along the list.
    files: Vec<(u32, File)>,
}

impl<T: Record> Sorter<T> {
    /// `limit` is in bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            records: Vec::new(),
            used: 0,
            limit,
            files: Vec::new(),
        }
    }

    pub fn push(&mut self, record: T) -> Result<()> {
        // Twice, as the list is copied when it grows.
        self.used += 2 * size_of::<T>() + record.heap_bytes();
        self.records.push(record);
        if self.used > self.limit {
            self.spill().with_context(trouble)?;
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        self.records.sort_unstable();
        self.used = 0;
        self.files.push((0, save(self.records.drain(..).map(Ok))?));
        while let Some(first) = self.files.len().checked_sub(FAN_IN)
            && let merges = self.files[first].0
            && self.files[first..].iter().all(|file| file.0 == merges)
        {
            let merged = save(Merge::<T>::new(
                self.files[first..].iter().map(|file| &file.1),
            )?)?;
            self.files.truncate(first);
            self.files.push((merges + 1, merged));
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted<T>> {
        if self.files.is_empty() {
            self.records.sort_unstable();
            return Ok(Sorted::InMemory(self.records));
        }
        self.spill().with_context(trouble)?;
        Ok(Sorted::InFiles(
            self.files.into_iter().map(|file| file.1).collect(),
        ))
    }
}

pub enum Sorted<T> {
    InMemory(Vec<T>),
    InFiles(Vec<File>),
}

impl<T: Record> Sorted<T> {
    /// One pass in order. It borrows exclusively, as a file has one position.
    pub fn read(&mut self) -> Result<Box<dyn Iterator<Item = Result<T>> + Send + '_>> {
        Ok(match self {
            Self::InMemory(records) => Box::new(records.iter().cloned().map(Ok)),
            Self::InFiles(files) => {
                let merge = Merge::new(files.iter()).with_context(trouble)?;
                Box::new(merge.map(|record| record.with_context(trouble)))
            }
        })
    }
}

fn trouble() -> String {
    format!(
        "cannot keep the trace in temporary files in {}; set TMPDIR, or raise --max-memory",
        env::temp_dir().display()
    )
}

/// The file has no name, so it is gone however the process ends.
fn save<T: Record>(records: impl Iterator<Item = io::Result<T>>) -> io::Result<File> {
    let mut file = BufWriter::new(tempfile::tempfile()?);
    for record in records {
        record?.write(&mut file)?;
    }
    Ok(file.into_inner()?)
}

struct Merge<'a, T> {
    files: Vec<BufReader<&'a File>>,
    /// The first unread record of each file that has one.
    heads: BinaryHeap<Reverse<(T, usize)>>,
}

impl<'a, T: Record> Merge<'a, T> {
    fn new(files: impl Iterator<Item = &'a File>) -> io::Result<Self> {
        let mut merge = Self {
            files: files.map(BufReader::new).collect(),
            heads: BinaryHeap::new(),
        };
        for index in 0..merge.files.len() {
            merge.files[index].rewind()?;
            merge.refill(index)?;
        }
        Ok(merge)
    }

    fn refill(&mut self, index: usize) -> io::Result<()> {
        let file = &mut self.files[index];
        if !file.fill_buf()?.is_empty() {
            self.heads.push(Reverse((T::read(file)?, index)));
        }
        Ok(())
    }
}

impl<T: Record> Iterator for Merge<'_, T> {
    type Item = io::Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        let Reverse((record, index)) = self.heads.pop()?;
        Some(self.refill(index).map(|()| record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Record for u64 {
        fn write(&self, file: &mut impl Write) -> io::Result<()> {
            write_words(file, [*self])
        }

        fn read(file: &mut impl Read) -> io::Result<Self> {
            read_words(file).map(|[word]| word)
        }
    }

    #[test]
    fn any_limit_gives_the_same_order_from_few_files() {
        let mut random = fastrand::Rng::with_seed(3);
        let numbers: Vec<u64> = (0..3000).map(|_| random.u64(..1000)).collect();
        let mut expected = numbers.clone();
        expected.sort_unstable();
        for limit in [100, 5000, usize::MAX] {
            let mut sorter = Sorter::new(limit);
            for &number in &numbers {
                sorter.push(number).unwrap();
                assert!(sorter.records.len() * 8 <= limit && sorter.files.len() < 3 * FAN_IN);
            }
            let mut sorted = sorter.finish().unwrap();
            for _pass in 0..2 {
                let found: Result<Vec<u64>> = sorted.read().unwrap().collect();
                assert_eq!(found.unwrap(), expected, "{limit}");
            }
        }
    }
}
