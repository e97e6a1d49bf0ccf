//! The parameters of a URL.

use bytes::Bytes;
use turnwheel::kv::{Span, Timestamp};

use super::{Refusal, percent_decode};
use crate::ranges::END_OF_KEYS;

pub(super) struct Query<'a>(Vec<(&'a str, Bytes)>);

impl<'a> Query<'a> {
    /// Refuses any parameter but those in `names`.
    pub fn parse(uri: &'a axum::http::Uri, names: &[&str]) -> Result<Self, Refusal> {
        let parameters = uri.query().unwrap_or("").split('&');
        let parse = |parameter: &'a str| {
            let (name, text) = parameter.split_once('=').unwrap_or((parameter, ""));
            if !names.contains(&name) {
                let known = match names {
                    [] => "this path takes no query".into(),
                    _ => format!("the parameters are: {}", names.join(", ")),
                };
                return Err(invalid(name, &known));
            }
            Ok((name, percent_decode(name, &text.replace('+', " "))?))
        };
        let parsed = parameters.filter(|it| !it.is_empty()).map(parse);
        parsed.collect::<Result<_, _>>().map(Self)
    }

    fn get(&self, name: &str) -> Option<&Bytes> {
        self.0.iter().rfind(|it| it.0 == name).map(|it| &it.1)
    }

    /// Makes an empty value mean the same as none.
    pub fn without_empty(mut self) -> Self {
        self.0.retain(|(_, value)| !value.is_empty());
        self
    }

    pub fn key(&self, name: &str) -> Option<Bytes> {
        self.get(name).filter(|key| !key.is_empty()).cloned()
    }

    /// From `start` and `end`.
    pub fn span(&self) -> Result<Span, Refusal> {
        let (start, end) = (self.key("start"), self.key("end"));
        let span = Span::new(start.unwrap_or_default(), end.unwrap_or(END_OF_KEYS));
        span.map_err(|_| Refusal::bad_request("`start` must be below `end`"))
    }

    pub fn timestamp(&self, name: &str) -> Result<Option<Timestamp>, Refusal> {
        let parsed = self
            .get(name)
            .map(|it| String::from_utf8_lossy(it).parse::<Timestamp>());
        parsed
            .transpose()
            .map_err(|error| invalid(name, &error.to_string()))
    }

    /// `hint` says what a valid value is.
    pub fn value<T: std::str::FromStr>(
        &self,
        name: &str,
        hint: &str,
    ) -> Result<Option<T>, Refusal> {
        let parsed = self.get(name).map(|it| String::from_utf8_lossy(it).parse());
        parsed.transpose().map_err(|_| invalid(name, hint))
    }
}

fn invalid(name: &str, why: &str) -> Refusal {
    Refusal::bad_request(format!("`{name}` is invalid: {why}"))
}
