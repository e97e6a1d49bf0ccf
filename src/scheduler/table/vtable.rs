//! Type erasure for processors. A slot holds a thin pointer and the number of its processor's
//! type, which takes less room than `Box<dyn Processor>` and can be read atomically.

use std::any::TypeId;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::slot::Vtable;
use crate::scheduler::Processor;
use crate::sync::sized;

/// A type's number takes this many bits.
pub(super) const TYPE_BITS: u32 = sized(10, 3);
const MAX_TYPES: usize = 1 << TYPE_BITS;
pub(super) const CACHE_LINE: usize = 64;

/// The number of `P` in the `Vtables` that it borrows.
pub(crate) struct TypeNumber<'a, P> {
    pub(super) vtables: &'a Vtables,
    pub(super) number: u64,
    of: PhantomData<P>,
}

/// A hash table that only grows, so that finding a type takes no lock.
pub(crate) struct Vtables {
    entries: Box<[OnceLock<Vtable>; MAX_TYPES]>,
    /// Some type is larger than a cache line. Only prefetching depends on it.
    has_large: AtomicBool,
}

impl Vtables {
    pub(super) fn new() -> Self {
        Self {
            entries: Box::new([const { OnceLock::new() }; MAX_TYPES]),
            has_large: AtomicBool::new(false),
        }
    }

    /// `None` if there are too many types.
    pub(crate) fn number<P: Processor>(&self) -> Option<TypeNumber<'_, P>> {
        let (wanted, mut start) = (TypeId::of::<P>(), Folded(0));
        wanted.hash(&mut start);
        let make = || {
            self.has_large
                .fetch_or(size_of::<P>() > CACHE_LINE, Ordering::Relaxed);
            Vtable::of::<P>()
        };
        (0..MAX_TYPES)
            .map(|offset| (start.finish() as usize).wrapping_add(offset) % MAX_TYPES)
            .find(|&number| self.entries[number].get_or_init(make).type_id == wanted)
            .map(|number| TypeNumber {
                vtables: self,
                number: number as u64,
                of: PhantomData,
            })
    }

    /// The vtable whose number is in the low bits of `word`.
    #[inline(always)]
    pub(super) fn get(&self, word: u64) -> Option<&Vtable> {
        self.entries[word as usize % MAX_TYPES].get()
    }

    #[inline(always)]
    pub(super) fn has_large(&self) -> bool {
        self.has_large.load(Ordering::Relaxed)
    }
}

/// A `TypeId` is a hash already.
struct Folded(u64);

impl Hasher for Folded {
    fn write(&mut self, bytes: &[u8]) {
        let fold = |hash: u64, &byte: &u8| hash.rotate_left(8) ^ u64::from(byte);
        self.0 = bytes.iter().fold(self.0, fold);
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        self.0 ^= word;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
