//! What librdkafka reports back. It calls in here only while the sink polls it.

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::ProducerContext;
use rdkafka::{ClientContext, Message};

use crate::sync::Mutex;

/// No more of a key goes into an error.
const SHOWN_KEY_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Reports(pub Mutex<Tally>);

#[derive(Default)]
pub(super) struct Tally {
    /// Calls of any kind.
    pub events: u64,
    pub acknowledged: u64,
    /// Failed connections that have not been counted as retries yet.
    pub retries: u64,
    /// The last failure that may pass.
    pub trouble: Option<String>,
    /// The first failure that will not.
    pub refusal: Option<Refusal>,
}

pub(super) struct Refusal {
    pub text: String,
    /// The error and the size of the message, if it was one that was refused.
    message: Option<(KafkaError, usize)>,
}

/// Says which message was refused, and why.
pub(super) fn refusal(topic: &str, key: Option<&[u8]>, size: usize, error: &KafkaError) -> String {
    let what = key.map_or("a resolved message".into(), |key| {
        let shown = &key[..key.len().min(SHOWN_KEY_BYTES)];
        match str::from_utf8(shown) {
            Ok(text) if !text.contains(char::is_control) => format!("the row with key {text}"),
            _ => format!("the row with key {}", shown.escape_ascii()),
        }
    });
    format!("{what} of topic {topic:?} ({size} bytes) was refused: {error}")
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        let mut tally = self.0.lock();
        tally.events += 1;
        let is_lasting = match error.rdkafka_error_code() {
            // It only sums up the failures before it, which say more.
            Some(RDKafkaErrorCode::AllBrokersDown) => return,
            // The report of the refused message is on its way, and names the row.
            Some(RDKafkaErrorCode::Fatal) if reason.contains("gap-less") => return,
            // A login that a broken connection or a time-out cut short has this code too.
            Some(RDKafkaErrorCode::Authentication) => !reason.contains("failed: Local: "),
            Some(RDKafkaErrorCode::Fatal) => true,
            _ => reason.contains("certificate verify failed"),
        };
        if is_lasting {
            let (text, message) = (reason.to_owned(), None);
            tally.refusal.get_or_insert(Refusal { text, message });
        } else {
            tally.retries += 1;
            tally.trouble = Some(reason.to_owned());
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        let mut tally = self.0.lock();
        tally.events += 1;
        let Err((error, message)) = outcome else {
            tally.acknowledged += 1;
            return;
        };
        // The queue is purged after a fatal error, which is reported by itself.
        if error.rdkafka_error_code() == Some(RDKafkaErrorCode::PurgeQueue) {
            return;
        }
        // A broker refuses a whole batch, and its largest message is the likeliest cause.
        let size = message.key_len() + message.payload_len();
        let is_outweighed = |known: &Refusal| {
            (known.message.as_ref()).is_some_and(|it| it.0 == *error && it.1 < size)
        };
        if tally.refusal.as_ref().is_none_or(is_outweighed) {
            let text = refusal(message.topic(), message.key(), size, error);
            let message = Some((error.clone(), size));
            tally.refusal = Some(Refusal { text, message });
        }
    }
}
