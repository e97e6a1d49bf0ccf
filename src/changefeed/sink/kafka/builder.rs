//! A Kafka sink's settings.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use rdkafka::config::{ClientConfig, RDKafkaLogLevel};
use rdkafka::error::KafkaError;

use super::KafkaSink;
use super::reports::Reports;
use crate::changefeed::retry::Patience;
use crate::changefeed::url::{Url, invalid, parsed};

/// What the feed's guarantees rest on, under each of librdkafka's names for it.
const FIXED: [(&[&str], &str); 7] = [
    (&["acks", "request.required.acks"], "all"),
    // A retry then neither repeats nor reorders.
    (&["enable.idempotence"], "true"),
    // Else the queue behind a refused message goes on, and overtakes it.
    (&["enable.gapless.guarantee"], "true"),
    // A message that expired would leave a gap before later ones. The sink gives up on all at once.
    (&["message.timeout.ms", "delivery.timeout.ms"], "0"),
    (&["retries", "message.send.max.retries"], "2147483647"),
    // The same as Java's clients choose.
    (&["partitioner"], "murmur2"),
    (&["delivery.report.only.error"], "false"),
];

/// How a client proves who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SaslMechanism {
    /// `PLAIN` sends the password as it is, so use it with TLS.
    Plain,
    /// `SCRAM-SHA-256`.
    ScramSha256,
    /// `SCRAM-SHA-512`.
    ScramSha512,
}

impl SaslMechanism {
    fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }

    fn named(name: &str) -> io::Result<Self> {
        let mut all = [Self::Plain, Self::ScramSha256, Self::ScramSha512].into_iter();
        all.find(|it| it.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| invalid("sasl_mechanism is PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"))
    }
}

/// Builds a [`KafkaSink`]. Its `Debug` shows only the brokers.
#[derive(Clone)]
#[must_use]
pub struct KafkaSinkBuilder {
    brokers: String,
    tls: bool,
    sasl: bool,
    properties: BTreeMap<String, String>,
    patience: Patience,
}

impl KafkaSinkBuilder {
    pub(super) fn new(brokers: String) -> Self {
        let builder = Self {
            brokers,
            tls: false,
            sasl: false,
            properties: BTreeMap::new(),
            patience: Patience::default(),
        };
        builder
            .property("client.id", "turnwheel")
            // With more, order would rest on sequence numbers, which not every broker checks.
            .property("max.in.flight.requests.per.connection", "1")
            .property("queue.buffering.max.kbytes", "32768")
            .property("reconnect.backoff.max.ms", "2000")
    }

    /// Settings from `kafka://[USER:PASSWORD@]HOST:PORT[,HOST:PORT...][?NAME=VALUE&...]`.
    ///
    /// The names are `tls_enabled`, `ca_file`, `sasl_mechanism` (by default `PLAIN`), `sasl_user`,
    /// `sasl_password`, `max_message_bytes` and `retry_seconds`.
    ///
    /// # Errors
    ///
    /// If it is no such URL.
    pub fn from_url(url: &str) -> io::Result<Self> {
        let url = Url::parse(url)?;
        if url.scheme != "kafka" || !matches!(url.path, "" | "/") {
            return Err(invalid("a Kafka URL is kafka://HOST:PORT, with no path"));
        }
        let [tls, ca_file, mechanism, user, password, bytes, seconds] = url.parameters([
            "tls_enabled",
            "ca_file",
            "sasl_mechanism",
            "sasl_user",
            "sasl_password",
            "max_message_bytes",
            "retry_seconds",
        ])?;
        let mut builder = Self::new(url.host.to_owned());
        builder = match (parsed("tls_enabled", tls)?, ca_file) {
            (Some(false), Some(_)) => return Err(invalid("ca_file needs tls_enabled=true")),
            (_, Some(path)) => builder.ca_file(path),
            (tls, None) => builder.tls(tls.unwrap_or(false)),
        };
        match (url.credentials()?, user, password) {
            (None, None, None) if mechanism.is_none() => {}
            (Some((user, password)), None, None) | (None, Some(user), Some(password)) => {
                let mechanism = SaslMechanism::named(mechanism.as_deref().unwrap_or("PLAIN"))?;
                builder = builder.sasl(mechanism, &user, &password);
            }
            _ => return Err(invalid("SASL needs one user and one password")),
        }
        if let Some(bytes) = parsed::<u32>("max_message_bytes", bytes)? {
            builder = builder.property("message.max.bytes", &bytes.to_string());
        }
        if let Some(seconds) = parsed("retry_seconds", seconds)? {
            builder = builder.retry_for(Duration::from_secs(seconds));
        }
        Ok(builder)
    }

    /// Connects with TLS, and checks the brokers' certificates and names. Off by default.
    pub fn tls(mut self, on: bool) -> Self {
        self.tls = on;
        self
    }

    /// Connects with TLS, and trusts the certificates in this PEM file instead of the system's.
    pub fn ca_file(self, path: impl AsRef<Path>) -> Self {
        (self.tls(true)).property("ssl.ca.location", &path.as_ref().to_string_lossy())
    }

    /// Logs in with SASL.
    pub fn sasl(mut self, mechanism: SaslMechanism, user: &str, password: &str) -> Self {
        self.sasl = true;
        self.property("sasl.mechanisms", mechanism.name())
            .property("sasl.username", user)
            .property("sasl.password", password)
    }

    /// How long the brokers may acknowledge nothing before the feed fails. The default is five
    /// minutes.
    pub fn retry_for(mut self, limit: Duration) -> Self {
        self.patience.limit = limit;
        self
    }

    /// Sets a property of librdkafka, such as `compression.type` or `ssl.key.location`. The sink
    /// holds at most `queue.buffering.max.kbytes`, by default 32 MiB.
    pub fn property(mut self, name: &str, value: &str) -> Self {
        self.properties.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Starts the client, which connects in the background.
    ///
    /// # Errors
    ///
    /// If a broker's address is malformed, or a property is unknown, has a bad value, or is one
    /// that the feed's guarantees rest on, such as `acks`.
    pub fn build(self) -> io::Result<KafkaSink> {
        let is_address = |it: &str| {
            let (host, port) = it.trim().rsplit_once(':').unwrap_or_default();
            !host.is_empty() && port.parse::<u16>().is_ok()
        };
        if !self.brokers.split(',').all(is_address) {
            return Err(invalid("a Kafka broker is given as HOST:PORT"));
        }
        let protocol = match (self.sasl, self.tls) {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        config.set("security.protocol", protocol);
        config
            .set("log_level", "0")
            .set_log_level(RDKafkaLogLevel::Emerg);
        for (names, value) in FIXED {
            // librdkafka also takes a topic's properties with this prefix.
            let mut given = (self.properties.keys()).map(|it| it.trim_start_matches("topic."));
            if let Some(name) = given.find(|it| names.contains(it)) {
                return Err(invalid(format!(
                    "the sink's guarantees need {name}={value}"
                )));
            }
            config.set(names[0], value);
        }
        config.extend(self.properties);
        // Its threads would inherit a pinned worker's one CPU.
        let producer = crate::unpinned(|| config.create_with_context(Reports::default()));
        let producer = producer.map_err(|it| match it {
            // Its own text repeats the value, which may be a password.
            KafkaError::ClientConfig(_, why, name, _) => invalid(format!("{name}: {why}")),
            // Only its text is kept, as its `Debug` may hold the value too.
            other => invalid(other.to_string()),
        })?;
        let service = format!("Kafka at {}", self.brokers);
        Ok(KafkaSink::new(producer, service, self.patience))
    }
}

impl fmt::Debug for KafkaSinkBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("KafkaSinkBuilder");
        builder
            .field("brokers", &self.brokers)
            .finish_non_exhaustive()
    }
}
