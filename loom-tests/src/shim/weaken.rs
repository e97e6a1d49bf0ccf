//! Lets `weaken.py` try every weakening on one build.
//!
//! | Variable | Effect |
//! |---|---|
//! | `TURNWHEEL_WEAKEN=FILE:LINE:COLUMN:N:ORDERING` | That call's ordering number N, from 0, becomes ORDERING. A `Relaxed` fence is none |
//! | `TURNWHEEL_LIST_SITES` | Prints each call with an ordering above `Relaxed`, when it is first reached |

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};

struct Weakening {
    file: String,
    line: u32,
    column: u32,
    argument: usize,
    order: Ordering,
}

impl Weakening {
    fn parse(text: &str) -> Option<Self> {
        let [file, line, column, argument, order] = text.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let mut orders = [Relaxed, Acquire, Release, AcqRel].into_iter();
        Some(Self {
            file: file.to_owned(),
            line: line.parse().ok()?,
            column: column.parse().ok()?,
            argument: argument.parse().ok()?,
            order: orders.find(|known| format!("{known:?}") == order)?,
        })
    }

    fn is_at(&self, site: &Location<'_>) -> bool {
        (site.line(), site.column()) == (self.line, self.column)
            && site.file().ends_with(&self.file)
    }
}

static WEAKENING: LazyLock<Option<Weakening>> = LazyLock::new(|| {
    let text = std::env::var("TURNWHEEL_WEAKEN").ok()?;
    Some(Weakening::parse(&text).expect("TURNWHEEL_WEAKEN must be FILE:LINE:COLUMN:N:ORDERING"))
});
static LISTS_SITES: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("TURNWHEEL_LIST_SITES").is_some());

thread_local! {
    static REACHED: RefCell<BTreeSet<(u32, u32, &'static str)>> = RefCell::default();
}

/// The orderings that the calling operation is to use.
#[track_caller]
pub(super) fn at_call_site<const N: usize>(mut orders: [Ordering; N]) -> [Ordering; N] {
    let site = Location::caller();
    if *LISTS_SITES
        && orders != [Relaxed; N]
        && REACHED
            .with_borrow_mut(|reached| reached.insert((site.line(), site.column(), site.file())))
    {
        println!("reached {site}");
    }
    if let Some(weakening) = WEAKENING.as_ref().filter(|weakening| weakening.is_at(site)) {
        orders[weakening.argument] = weakening.order;
    }
    orders
}
