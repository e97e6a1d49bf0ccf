//! The subscriber's end: one stream, or many.

mod set;
mod subscription;

pub use set::SubscriptionSet;
pub use subscription::Subscription;
