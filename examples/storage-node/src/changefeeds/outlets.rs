//! The sinks and registries that the operator has named. A request never has a URL.

use std::str::FromStr;
use std::{fmt, io};

use anyhow::{Context, ensure};
use turnwheel::changefeed::{Endpoint, SchemaRegistry, Sink, open_registry, open_sink};

/// Where a node's changefeeds may go. The simulation has its own.
pub(crate) trait Destinations: Send + Sync {
    /// Refuses names that this node was not given.
    fn check(&self, sink: &str, registry: Option<&str>) -> Result<(), String>;

    /// Whether the sink takes one feed at a time, and is locked while it is open.
    fn is_exclusive(&self, sink: &str) -> bool;

    fn sink(&self, name: &str) -> io::Result<Box<dyn Sink>>;

    fn registry(&self, name: &str) -> io::Result<Box<dyn SchemaRegistry>>;
}

/// The options that name sinks and registries.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Outlets {
    /// A sink that changefeeds may name: kafka://, http://, https:// or file:///. Repeatable
    #[arg(long = "sink", value_name = "NAME=URL")]
    pub sinks: Vec<NamedUrl>,
    /// A schema registry that changefeeds may name: http://, https:// or file:///. Repeatable
    #[arg(long = "registry", value_name = "NAME=URL")]
    pub registries: Vec<NamedUrl>,
}

/// `NAME=URL`. It is checked later, as the parser of options would print a password.
#[derive(Clone)]
pub struct NamedUrl {
    name: String,
    url: String,
}

impl FromStr for NamedUrl {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, url) = text.split_once('=').unwrap_or_default();
        let (name, url) = (name.trim().into(), url.trim().into());
        Ok(Self { name, url })
    }
}

impl fmt::Debug for NamedUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NamedUrl").finish_non_exhaustive()
    }
}

impl NamedUrl {
    fn has_scheme(&self, scheme: &str) -> bool {
        let start = self.url.get(..scheme.len());
        start.is_some_and(|it| it.eq_ignore_ascii_case(scheme))
    }
}

fn find<'a>(kind: &str, known: &'a [NamedUrl], name: &str) -> Result<&'a NamedUrl, String> {
    known.iter().find(|it| it.name == name).ok_or_else(|| {
        let names = Vec::from_iter(known.iter().map(|it| &it.name));
        format!("\"{kind}\" must be a name that the node got with --{kind}, one of {names:?}")
    })
}

impl Outlets {
    /// Opens no folder, which a feed on another node may have locked.
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        for (flag, all) in [("--sink", &self.sinks), ("--registry", &self.registries)] {
            for (position, outlet @ NamedUrl { name, url }) in all.iter().enumerate() {
                let is_name = !name.is_empty() && !name.contains("://");
                ensure!(is_name, "{flag} takes NAME=URL");
                let is_new = all[..position].iter().all(|it| it.name != *name);
                ensure!(is_new, "{flag} names {name} twice");
                let checked = match flag {
                    _ if outlet.has_scheme("file:///") => Ok(()),
                    "--sink" => open_sink(url).map(drop),
                    _ => Endpoint::new(url).map(drop),
                };
                checked.with_context(|| format!("{flag} {name}"))?;
            }
        }
        Ok(())
    }
}

impl Destinations for Outlets {
    fn check(&self, sink: &str, registry: Option<&str>) -> Result<(), String> {
        find("sink", &self.sinks, sink)?;
        let registry = registry.map(|name| find("registry", &self.registries, name));
        registry.transpose().map(drop)
    }

    fn is_exclusive(&self, sink: &str) -> bool {
        find("sink", &self.sinks, sink).is_ok_and(|it| it.has_scheme("file:"))
    }

    fn sink(&self, name: &str) -> io::Result<Box<dyn Sink>> {
        let sink = find("sink", &self.sinks, name).map_err(io::Error::other)?;
        open_sink(&sink.url)
    }

    fn registry(&self, name: &str) -> io::Result<Box<dyn SchemaRegistry>> {
        let registry = find("registry", &self.registries, name).map_err(io::Error::other)?;
        open_registry(&registry.url)
    }
}
