//! Posts to an HTTP service, with retries. The webhook and the schema registry share it.

use std::fmt;
use std::io::{self, Read};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::{HeaderValue, StatusCode, Uri, header};
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, TlsProvider, parse_pem};
use ureq::{Agent, Proxy};

use super::SinkContext;
use super::retry::{Patience, gave_up};
use super::url::{Url, invalid};

/// No more of an answer's body is read.
const MAX_ANSWER_BYTES: u64 = 64 << 10;
/// The client adds a timeout to an `Instant`, and panics if that overflows.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Where a webhook or a schema registry is, and how to reach it.
///
/// Any part of its URL but the host may be a secret, so errors and `Debug` show only that.
///
/// ```
/// use std::time::Duration;
/// use turnwheel::changefeed::Endpoint;
///
/// let endpoint = Endpoint::new("https://example.com/hooks/orders")?
///     .authorization("Bearer s3cret")?
///     .retry_for(Duration::from_secs(3600));
/// assert!(!format!("{endpoint:?}").contains("s3cret"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    /// `SCHEME://HOST:PORT`.
    origin: String,
    path: String,
    /// Empty, or with its `?`.
    query: String,
    is_loopback: bool,
    authorization: Option<HeaderValue>,
    roots: RootCerts,
    timeout: Duration,
    retry_for: Duration,
}

impl Endpoint {
    /// An `http://` or `https://` URL. `USER:PASSWORD@` before the host means basic authentication.
    ///
    /// # Errors
    ///
    /// If it is no such URL.
    pub fn new(url: &str) -> io::Result<Self> {
        let url = Url::parse(url)?;
        if !matches!(url.scheme.as_str(), "http" | "https") {
            return Err(invalid("the URL must begin with http:// or https://"));
        }
        let origin = format!("{}://{}", url.scheme, url.host);
        let query = url.query.map_or(String::new(), |it| format!("?{it}"));
        let uri = format!("{origin}{}{query}", url.path).parse::<Uri>();
        let uri = uri.map_err(|error| invalid(format!("the URL is malformed: {error}")))?;
        let host = uri.host().unwrap_or("");
        if host.is_empty() || (host != url.host && uri.port_u16().is_none()) {
            return Err(invalid("the URL's host or port is malformed"));
        }
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let endpoint = Self {
            origin,
            path: url.path.to_owned(),
            query,
            is_loopback: host == "localhost" || address.is_ok_and(|it| it.is_loopback()),
            authorization: None,
            roots: RootCerts::PlatformVerifier,
            timeout: Duration::from_secs(10),
            retry_for: Patience::default().limit,
        };
        let Some((user, password)) = url.credentials()? else {
            return Ok(endpoint);
        };
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        endpoint.authorization(&format!("Basic {encoded}"))
    }

    /// Sends this as the `Authorization` header.
    ///
    /// # Errors
    ///
    /// If it holds a character that a header can't, such as a line end.
    pub fn authorization(mut self, value: &str) -> io::Result<Self> {
        let value = HeaderValue::from_str(value.trim());
        let mut value = value.map_err(|_| invalid("the authorization has a control character"))?;
        value.set_sensitive(true);
        self.authorization = Some(value);
        Ok(self)
    }

    /// Trusts the certificates in this PEM text, instead of the system's.
    ///
    /// # Errors
    ///
    /// If it holds none, or one that is malformed.
    pub fn root_certificates(mut self, pem: &[u8]) -> io::Result<Self> {
        let malformed = |error: &dyn fmt::Display| invalid(format!("a bad certificate: {error}"));
        let mut roots: Vec<Certificate<'static>> = Vec::new();
        for item in parse_pem(pem) {
            if let PemItem::Certificate(root) = item.map_err(|it| malformed(&it))? {
                // The client would leave it out in silence.
                native_tls::Certificate::from_der(root.der()).map_err(|it| malformed(&it))?;
                roots.push(root);
            }
        }
        if roots.is_empty() {
            return Err(invalid("the PEM text holds no certificate"));
        }
        self.roots = RootCerts::new_with_certs(&roots);
        Ok(self)
    }

    /// How long one request may take before it is tried again. The default is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How long one request is retried before the feed fails. The default is five minutes.
    pub fn retry_for(mut self, limit: Duration) -> Self {
        self.retry_for = limit;
        self
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut endpoint = f.debug_struct("Endpoint");
        endpoint
            .field("origin", &self.origin)
            .finish_non_exhaustive()
    }
}

/// An answer that another attempt would not change.
pub(super) struct Answer {
    pub status: StatusCode,
    #[cfg_attr(not(feature = "schema-registry"), allow(dead_code))]
    pub body: Vec<u8>,
}

enum Failure {
    Passing { why: String, wait: Duration },
    Lasting(io::Error),
}

#[derive(Clone)]
pub(super) struct HttpClient {
    endpoint: Endpoint,
    agent: Agent,
    /// A 2xx answer whose body breaks off is retried. Otherwise its status is enough.
    pub needs_body: bool,
}

impl HttpClient {
    pub fn new(endpoint: Endpoint) -> Self {
        let tls = TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(endpoint.roots.clone());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(Proxy::try_from_env().filter(|_| !endpoint.is_loopback))
            .timeout_global(Some(endpoint.timeout.min(LONGEST_TIMEOUT)))
            .http_status_as_error(false)
            // A redirect would turn the POST into a GET, whose success means nothing.
            .max_redirects(0)
            .user_agent(concat!("turnwheel/", env!("CARGO_PKG_VERSION")));
        let agent = config.build().new_agent();
        Self {
            endpoint,
            agent,
            needs_body: false,
        }
    }

    pub fn origin(&self) -> &str {
        &self.endpoint.origin
    }

    /// Posts to the endpoint's path, or to `below` it. Retries time-outs, broken connections, 408,
    /// 429 and 5xx, but not for long once `feed` is stopped.
    pub fn post(
        &self,
        below: &str,
        content_type: &str,
        body: &[u8],
        feed: Option<&SinkContext>,
    ) -> io::Result<Answer> {
        let Endpoint {
            origin,
            path,
            query,
            ..
        } = &self.endpoint;
        let patience = Patience {
            limit: self.endpoint.retry_for,
            feed: feed.cloned(),
        };
        let url = match below {
            "" => format!("{origin}{path}{query}"),
            _ => format!("{origin}{}/{below}{query}", path.trim_end_matches('/')),
        };
        let (since, mut failures) = (Instant::now(), 0u32);
        loop {
            match self.attempt(&url, content_type, body) {
                Ok(answer) => return Ok(answer),
                Err(Failure::Lasting(error)) => return Err(error),
                Err(Failure::Passing { why, wait }) => {
                    failures = failures.saturating_add(1);
                    if !patience.back_off(since, failures, wait, &format!("{origin}: {why}")) {
                        return Err(gave_up(origin, since, &why));
                    }
                }
            }
        }
    }

    fn attempt(&self, url: &str, content_type: &str, body: &[u8]) -> Result<Answer, Failure> {
        let mut request = self.agent.post(url).content_type(content_type);
        if let Some(value) = &self.endpoint.authorization {
            request = request.header(header::AUTHORIZATION, value);
        }
        let mut response = request.send(body).map_err(|error| self.judge(error))?;
        let (status, mut body) = (response.status(), Vec::new());
        // Reading the body frees the connection for the next request.
        let reader = response.body_mut().as_reader();
        let read = reader.take(MAX_ANSWER_BYTES).read_to_end(&mut body);
        if status.is_server_error() || matches!(status.as_u16(), 408 | 429) {
            let wait = response.headers().get(header::RETRY_AFTER);
            let wait = wait.and_then(retry_after).unwrap_or_default();
            let why = match wait.as_secs() {
                0 => format!("it answered {status}"),
                seconds => format!("it answered {status}, and to retry after {seconds} s"),
            };
            return Err(Failure::Passing { why, wait });
        }
        match read {
            Err(error) if status.is_success() && self.needs_body => Err(self.judge(error.into())),
            _ => Ok(Answer { status, body }),
        }
    }

    fn judge(&self, error: ureq::Error) -> Failure {
        use ureq::Error::{BadUri, ConnectionFailed, HostNotFound, Io, Protocol, Timeout};
        let origin = self.origin();
        match error {
            Io(_) | Timeout(_) | HostNotFound | ConnectionFailed | Protocol(_) => {}
            // A handshake that was cut short is an outage. A certificate that is refused is not.
            ureq::Error::NativeTls(ref tls) if !tls.to_string().contains("certificate") => {}
            ureq::Error::ConnectProxyFailed(_) => {}
            BadUri(_) => return Failure::Lasting(invalid(format!("{origin}: a malformed URL"))),
            other => return Failure::Lasting(io::Error::other(format!("{origin}: {other}"))),
        }
        Failure::Passing {
            why: error.to_string(),
            wait: Duration::ZERO,
        }
    }
}

impl fmt::Debug for HttpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}

/// The header holds seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let at = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text);
        (at.ok()?.duration_since(jiff::Timestamp::now()).try_into()).ok()
    })
}
