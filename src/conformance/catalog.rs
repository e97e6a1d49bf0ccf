//! The check of a changefeed's catalog.

use std::slice;
use std::task::{Context, Poll};

use super::probe::{POLL, Probe, Verdict, failed};
use crate::kv::HostError;
use crate::wait::poll_for;

/// Waits for the catalog's answer, which may need a timestamp to be closed.
fn ask<T>(
    probe: &Probe<'_>,
    call: &str,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<Result<T, HostError>>,
) -> Result<T, String> {
    probe.wait_for(&format!("an answer to `{call}`"), || {
        probe.host.close().map_err(failed("close"))?;
        let answer = poll_for(true, POLL, &mut poll).ok().flatten();
        answer.transpose().map_err(failed(call))
    })
}

pub(super) fn keeps_its_promise(probe: &Probe<'_>) -> Result<Verdict, String> {
    let Some((catalog, name)) = probe.host.catalog() else {
        return Ok(Verdict::Skipped);
    };
    let start = probe.now()?;
    let table = ask(probe, "poll_table", |cx| {
        catalog.poll_table(cx, &name, start)
    })?;
    let id = table
        .ok_or_else(|| format!("it has no table {name:?} at {start}"))?
        .id();
    let history = |through| {
        ask(probe, "poll_history", |cx| {
            catalog.poll_history(cx, slice::from_ref(&id), start, through)
        })
    };
    let promised = history(probe.now()?)?.through();
    let Some(altered) = probe.host.alter_table() else {
        return Ok(Verdict::Skipped);
    };
    let at = altered.map_err(failed("alter_table"))?;
    if at <= promised {
        return Err(format!(
            "{name:?} changed at {at}, after an answer that was final through {promised}"
        ));
    }
    match history(at)?
        .versions()
        .iter()
        .any(|version| version.since() == at)
    {
        true => Ok(Verdict::Kept),
        false => Err(format!(
            "the history of {name:?} leaves out its change at {at}"
        )),
    }
}
