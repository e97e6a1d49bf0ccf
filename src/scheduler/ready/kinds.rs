//! Type erasure for processors. A slot holds a thin pointer and the number of its processor's
//! type, which takes less room than `Box<dyn Processor>` and can be read atomically.

#![allow(unsafe_code)]

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::OnceLock;

use crate::scheduler::{Context, Events, Processor};
use crate::sync::sized;

/// A type's number takes this many bits.
pub(crate) const KIND_BITS: u32 = sized(10, 3);
const MAX_KINDS: usize = 1 << KIND_BITS;

/// Each function takes a pointer to a live `Box<P>` of the type that it was made for, held by no one else.
pub(crate) struct Methods {
    pub(crate) run: unsafe fn(NonNull<()>, Events, &mut Context<'_>) -> Events,
    pub(crate) as_any: fn(NonNull<()>) -> NonNull<dyn Any>,
    pub(crate) drop: unsafe fn(NonNull<()>),
}

impl Methods {
    fn of<P: Processor>() -> Self {
        Self {
            run: |boxed, events, cx| {
                // SAFETY: the contract of `Methods`.
                let processor = unsafe { boxed.cast::<P>().as_mut() };
                processor.run(events, cx)
            },
            as_any: |boxed| boxed.cast::<P>(),
            // SAFETY: the contract of `Methods`.
            drop: |boxed| drop(unsafe { Box::from_raw(boxed.cast::<P>().as_ptr()) }),
        }
    }
}

/// The number of `P` in one scheduler.
pub(crate) struct Kind<P>(u64, PhantomData<P>);

impl<P> Kind<P> {
    pub(crate) fn number(&self) -> u64 {
        self.0
    }
}

/// The numbers given out so far. Kept under the registry's lock.
pub(crate) type KindNumbers = BTreeMap<TypeId, usize>;

pub(crate) struct Kinds(Box<[OnceLock<Methods>; MAX_KINDS]>);

impl Kinds {
    pub(crate) fn new() -> Self {
        Self(Box::new([const { OnceLock::new() }; MAX_KINDS]))
    }

    /// `None` if there are too many types.
    pub(crate) fn of<P: Processor>(&self, numbers: &mut KindNumbers) -> Option<Kind<P>> {
        let number = numbers.get(&TypeId::of::<P>()).copied().or_else(|| {
            let number = numbers.len();
            self.0.get(number)?.set(Methods::of::<P>()).ok()?;
            numbers.insert(TypeId::of::<P>(), number);
            Some(number)
        })?;
        Some(Kind(number as u64, PhantomData))
    }

    /// The methods of the type whose number is in the low bits of `word`.
    #[inline]
    pub(crate) fn methods(&self, word: u64) -> Option<&Methods> {
        self.0[word as usize % MAX_KINDS].get()
    }
}
