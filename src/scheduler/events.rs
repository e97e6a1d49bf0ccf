//! The flags that say why a processor runs.

bitflags::bitflags! {
    /// What a processor has to do. Flags coalesce: a run receives the union of all that was
    /// scheduled since the last one.
    ///
    /// The sixteen `USER` flags are the embedder's. Unnamed bits are delivered like the rest, but
    /// a later release may give them a meaning.
    ///
    /// ```
    /// use turnwheel::Events;
    ///
    /// const RAFT_READY: Events = Events::USER_0;
    /// assert!((RAFT_READY | Events::TICK).contains(RAFT_READY));
    /// ```
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
    pub struct Events: u32 {
        /// A request is waiting in a queue of the processor's own.
        const REQUEST = 1;
        /// Data is waiting.
        const QUEUED_DATA = 1 << 1;
        /// It is time to push old transactions.
        const PUSH_TXN = 1 << 2;
        /// This is the last run. To schedule or return this flag is to stop the processor.
        const STOPPED = 1 << 3;
        /// Tick periods have passed; [`Context::ticks`](crate::Context::ticks) says how many.
        const TICK = 1 << 4;
        /// For the embedder.
        const USER_0 = 1 << 16;
        /// For the embedder.
        const USER_1 = 1 << 17;
        /// For the embedder.
        const USER_2 = 1 << 18;
        /// For the embedder.
        const USER_3 = 1 << 19;
        /// For the embedder.
        const USER_4 = 1 << 20;
        /// For the embedder.
        const USER_5 = 1 << 21;
        /// For the embedder.
        const USER_6 = 1 << 22;
        /// For the embedder.
        const USER_7 = 1 << 23;
        /// For the embedder.
        const USER_8 = 1 << 24;
        /// For the embedder.
        const USER_9 = 1 << 25;
        /// For the embedder.
        const USER_10 = 1 << 26;
        /// For the embedder.
        const USER_11 = 1 << 27;
        /// For the embedder.
        const USER_12 = 1 << 28;
        /// For the embedder.
        const USER_13 = 1 << 29;
        /// For the embedder.
        const USER_14 = 1 << 30;
        /// For the embedder.
        const USER_15 = 1 << 31;
    }
}
