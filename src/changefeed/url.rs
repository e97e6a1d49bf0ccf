//! Takes a URL apart. It may hold secrets, so no error repeats it.

use std::io;

use percent_encoding::percent_decode_str;

/// `SCHEME://[USER[:PASSWORD]@]HOST[/PATH][?QUERY]`, where HOST may be empty or a list.
pub(super) struct Url<'a> {
    /// In lower case.
    pub scheme: String,
    pub userinfo: Option<&'a str>,
    pub host: &'a str,
    pub path: &'a str,
    pub query: Option<&'a str>,
}

impl<'a> Url<'a> {
    pub fn parse(url: &'a str) -> io::Result<Self> {
        let parts = url.trim().split_once("://");
        let (scheme, rest) = parts.ok_or_else(|| invalid("a URL begins with SCHEME://"))?;
        if rest.contains('#') {
            return Err(invalid("write a # in a URL as %23"));
        }
        let (rest, query) = (rest.split_once('?')).map_or((rest, None), |it| (it.0, Some(it.1)));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (userinfo, host) =
            (authority.rsplit_once('@')).map_or((None, authority), |it| (Some(it.0), it.1));
        let scheme = scheme.to_ascii_lowercase();
        Ok(Self {
            scheme,
            userinfo,
            host,
            path,
            query,
        })
    }

    /// The user and the password.
    #[cfg(any(feature = "kafka", feature = "schema-registry", feature = "webhook"))]
    pub fn credentials(&self) -> io::Result<Option<(String, String)>> {
        let both = self
            .userinfo
            .map(|it| it.split_once(':').unwrap_or((it, "")));
        both.map(|(user, password)| Ok((decode(user)?, decode(password)?)))
            .transpose()
    }

    /// The path that a `file` URL names.
    #[cfg(any(feature = "rolling-files", feature = "schema-registry"))]
    pub fn folder(&self) -> io::Result<std::path::PathBuf> {
        let is_local = self.userinfo.is_none() && matches!(self.host, "" | "localhost");
        if self.scheme != "file" || !is_local || self.path.is_empty() {
            return Err(invalid(
                "a folder's URL is file:///FOLDER, with three slashes",
            ));
        }
        // On Windows a drive follows the slash.
        Ok(decode(&self.path[usize::from(cfg!(windows))..])?.into())
    }

    /// The query's values, in the order of `names`. It may have no others.
    #[cfg(any(feature = "kafka", feature = "rolling-files"))]
    pub fn parameters<const N: usize>(&self, names: [&str; N]) -> io::Result<[Option<String>; N]> {
        let mut values = [const { None }; N];
        let pairs = self.query.unwrap_or("").split('&');
        for (number, pair) in (1..).zip(pairs).filter(|it| !it.1.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            // It goes unnamed, as it may be the end of a password that holds an `&`.
            let unknown = || {
                format!(
                    "the URL's parameter {number} is none of {}",
                    names.join(", ")
                )
            };
            let at = names.iter().position(|it| it.eq_ignore_ascii_case(name));
            values[at.ok_or_else(|| invalid(unknown()))?] = Some(decode(value)?);
        }
        Ok(values)
    }
}

/// A parameter's value as a number or a flag.
#[cfg(any(feature = "kafka", feature = "rolling-files"))]
pub(super) fn parsed<T>(name: &str, value: Option<String>) -> io::Result<Option<T>>
where
    T: std::str::FromStr<Err: std::fmt::Display>,
{
    let parsed = value.map(|it| it.to_ascii_lowercase().parse()).transpose();
    parsed.map_err(|error| invalid(format!("the URL's {name} is invalid: {error}")))
}

fn decode(text: &str) -> io::Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    (decoded.map(Into::into)).map_err(|_| invalid("a %-escape in the URL is not UTF-8"))
}

pub(super) fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, reason.into())
}
