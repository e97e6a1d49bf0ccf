//! What a workload is, and how one is found by name.

use std::fmt::Write;

use anyhow::{Context, Result};

use super::trial::{Engine, Trial};
use super::{feeds, workloads};

/// One experiment, run in a process of its own for each engine and round.
pub struct Workload {
    /// What it yields. The first figure names the workload.
    pub figures: &'static [Figure],
    pub engines: &'static [Engine],
    /// Checks its own result, and returns one value for each figure.
    pub measure: fn(&Trial) -> Result<Vec<f64>>,
}

/// A workload with one figure.
macro_rules! workload {
    ($figure:expr, $engines:expr, |$trial:ident| $value:expr) => {
        $crate::compare::catalog::Workload {
            figures: &[$figure],
            engines: $engines,
            measure: |$trial| Ok(vec![$value?]),
        }
    };
}
pub(super) use workload;

/// One row of the table.
pub struct Figure {
    pub name: &'static str,
    pub unit: &'static str,
    pub better: Better,
    /// What it must reach, and what it is meant to.
    pub floor: Target,
    pub aim: Target,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Better {
    Higher,
    Lower,
}

#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// At least this many times better than the best tokio design: a third of its memory is `TimesTokio(3.0)`.
    TimesTokio(f64),
    /// This value or better, in the figure's unit.
    Value(f64),
}

impl Figure {
    pub const fn higher(name: &'static str, unit: &'static str) -> Self {
        Self {
            name,
            unit,
            better: Better::Higher,
            floor: Target::None,
            aim: Target::None,
        }
    }

    pub const fn lower(name: &'static str, unit: &'static str) -> Self {
        Self {
            better: Better::Lower,
            ..Self::higher(name, unit)
        }
    }

    pub const fn floor(self, floor: Target) -> Self {
        Self { floor, ..self }
    }

    pub const fn times_tokio(self, floor: f64, aim: f64) -> Self {
        Self {
            floor: Target::TimesTokio(floor),
            aim: Target::TimesTokio(aim),
            ..self
        }
    }

    /// How many times better `ours` is than `theirs`.
    pub fn advantage(&self, ours: f64, theirs: f64) -> f64 {
        match self.better {
            Better::Higher => ours / theirs,
            Better::Lower => theirs / ours,
        }
    }
}

impl Workload {
    pub fn name(&self) -> &'static str {
        self.figures[0].name
    }

    /// Figures in bytes come from the resident set, which not every platform reports.
    pub fn reads_memory(&self) -> bool {
        self.figures.iter().any(|figure| figure.unit == "B")
    }
}

struct Group {
    name: &'static str,
    by_default: bool,
    workloads: &'static [Workload],
}

const GROUPS: &[Group] = &[
    Group {
        name: "core",
        by_default: true,
        workloads: workloads::CORE,
    },
    Group {
        name: "messages",
        by_default: true,
        workloads: workloads::MESSAGES,
    },
    Group {
        name: "services",
        by_default: true,
        workloads: workloads::SERVICES,
    },
    Group {
        name: "feeds",
        by_default: true,
        workloads: feeds::WORKLOADS,
    },
    Group {
        name: "fairness",
        by_default: true,
        workloads: workloads::FAIRNESS,
    },
    Group {
        name: "scale",
        by_default: false,
        workloads: workloads::SCALE,
    },
    Group {
        name: "crowded",
        by_default: false,
        workloads: workloads::CROWDED,
    },
];

impl Group {
    fn figures(&self) -> impl Iterator<Item = &'static Figure> + use<> {
        self.workloads.iter().flat_map(|workload| workload.figures)
    }
}

pub fn figures() -> impl Iterator<Item = &'static Figure> {
    GROUPS.iter().flat_map(Group::figures)
}

/// Whether a ratio against tokio says something: not of a speed-up, nor where it has no groups,
/// nor of a tail that the machine's own pauses fill.
pub fn is_charted(figure: &Figure) -> bool {
    let is_this = |other: &Figure| other.name == figure.name;
    let mut fairness = workloads::FAIRNESS.iter().flat_map(|it| it.figures);
    figure.unit != "x"
        && figure.name != "busy-p99"
        && default_figures().any(is_this)
        && !fairness.any(is_this)
}

/// The figures that `compare` measures when given no names.
fn default_figures() -> impl Iterator<Item = &'static Figure> {
    GROUPS
        .iter()
        .filter(|group| group.by_default)
        .flat_map(Group::figures)
}

/// Finds the workload that yields the named figure.
pub fn find(name: &str) -> Result<&'static Workload> {
    GROUPS
        .iter()
        .flat_map(|group| group.workloads)
        .find(|workload| workload.figures.iter().any(|figure| figure.name == name))
        .with_context(|| {
            format!(
                "unknown workload {name:?}; these exist:\n{}",
                listing().trim_end()
            )
        })
}

/// Turns names of figures and groups into workloads, each with the figures wanted from it.
pub fn select(names: &[String]) -> Result<Vec<(&'static Workload, Vec<&str>)>> {
    let mut wanted: Vec<&str> = Vec::new();
    if names.is_empty() {
        wanted.extend(default_figures().map(|figure| figure.name));
    }
    for name in names {
        match GROUPS.iter().find(|group| group.name == name) {
            Some(group) => wanted.extend(group.figures().map(|figure| figure.name)),
            // A name brings the workload's figures that are named after it, as `flood-p99` is.
            None => {
                let names = find(name)?.figures.iter().map(|figure| figure.name);
                wanted.extend(names.filter(|figure| figure.starts_with(name.as_str())));
            }
        }
    }
    let mut selection: Vec<(&Workload, Vec<&str>)> = Vec::new();
    for name in wanted {
        let workload = find(name)?;
        match selection
            .iter_mut()
            .find(|(chosen, _)| chosen.name() == workload.name())
        {
            Some((_, figures)) => figures.push(name),
            None => selection.push((workload, vec![name])),
        }
    }
    Ok(selection)
}

/// One line for each group, with its workloads.
pub fn listing() -> String {
    GROUPS.iter().fold(String::new(), |mut text, group| {
        let names: Vec<&str> = group.figures().map(|figure| figure.name).collect();
        let _ = writeln!(text, "{}: {}", group.name, names.join(" "));
        text
    })
}
