use serde_json::Value;

use crate::program::{self, Folder, run, words};

/// Each record's workload and engine, once its shape has been checked.
fn measured(output: &str) -> Vec<String> {
    let name = |line: &str| {
        let record: Value = serde_json::from_str(line).unwrap();
        assert_eq!(record["samples"][0], record["value"], "{line}");
        assert!(
            record["value"].as_f64().unwrap() >= 0.0 && record["unit"].is_string(),
            "{line}"
        );
        format!(
            "{} {}",
            record["workload"].as_str().unwrap(),
            record["engine"].as_str().unwrap()
        )
    };
    output.lines().map(name).collect()
}

/// Runs `workloads` briefly, and expects each on exactly these engines.
fn check(workloads: &str, engines: &str) {
    let output = run(
        &format!("compare {workloads} --quick --seconds 10ms --json"),
        "",
    )
    .text();
    assert_eq!(measured(&output), each_on(workloads, engines));
}

fn each_on(workloads: &str, engines: &str) -> Vec<String> {
    let on_each = |workload| {
        words(engines)
            .into_iter()
            .map(move |it| format!("{workload} {it}"))
    };
    words(workloads).into_iter().flat_map(on_each).collect()
}

/// The workloads with a million processors share their code with these, and are slow unoptimised.
#[test]
fn scheduling_workloads_pass_their_own_checks_on_every_engine() {
    let pools = "turnwheel tokio mutex tokio-local";
    check(
        "wave relay yield tick-ns-100k busy-p99 quiet-p50 quiet-cpu priority",
        pools,
    );
    if cfg!(target_os = "linux") {
        check("memory-100k", pools);
    }
    check("skew yield-8w", "turnwheel tokio mutex");
    check("state-200ns churn ask-256", "turnwheel tokio tokio-local");
}

#[test]
fn timer_workloads_pass_their_own_checks_on_every_engine() {
    check(
        "timers",
        "turnwheel tokio mutex tokio-phases tokio-local-phases",
    );
    check("timer-cancel timer-reset", "turnwheel tokio tokio-local");
}

#[test]
fn message_workloads_pass_their_own_checks_on_every_engine() {
    let designs = "tokio-local tokio-vec tokio-local-vec";
    check(
        "mailbox mailbox-deep",
        &format!("turnwheel tokio mutex {designs}"),
    );
    check(
        "ping-pong big fj-create",
        &format!("turnwheel tokio {designs}"),
    );
    // These are slow unoptimised, and the engines' own code has been tried above.
    let line = "compare zipf counting --engines turnwheel --quick --seconds 10ms --json";
    assert_eq!(
        measured(&run(line, "").text()),
        ["zipf turnwheel", "counting turnwheel"]
    );
}

#[test]
fn feed_workloads_pass_their_own_checks_on_every_engine() {
    check(
        "feed-1 feed-100 feed-1-recv feed-100-recv",
        "turnwheel tokio tokio-vec tokio-broadcast",
    );
    check(
        "feed-ranges",
        "turnwheel tokio tokio-local tokio-vec tokio-local-vec",
    );
    if cfg!(target_os = "linux") {
        check("feed-memory", "turnwheel tokio tokio-vec");
    }
}

#[test]
fn fairness_workloads_pass_their_own_checks_and_a_name_brings_its_figures() {
    let output = run("compare flood background --quick --seconds 10ms --json", "").text();
    let figures = "flood flood-p99 flood-calm-p99 flood-added-p99 background background-time";
    assert_eq!(
        measured(&output),
        each_on(figures, "turnwheel tokio tokio-local no-groups")
    );
    check("blocked blocked-31 lone-128w", "turnwheel tokio");
    check("priority-burst", "turnwheel tokio tokio-local");
    check("shares shares-one-shard groups-1000", "turnwheel");
}

#[test]
fn the_table_has_a_ratio_for_each_peer_and_a_verdict() {
    let mut arguments = words(
        "compare quiet-p50 --rounds 2 --seconds 10ms --engines tokio-local,turnwheel --no-pin --other-build",
    );
    arguments.push(program::PATH);
    let table = Folder::new().run(&arguments, b"").text();
    for part in [
        "unpinned",
        "against tokio",
        " tokio-local ",
        "against other-build",
        "\nquiet-p50 ",
        "Targets met: ",
    ] {
        assert!(table.contains(part), "{part}: {table}");
    }
    assert!(
        !table.contains("mutex") && !table.contains("quiet-cpu"),
        "{table}"
    );
}

#[test]
fn bad_arguments_are_named() {
    for (line, cause) in [
        (
            "compare wave waves",
            "unknown workload \"waves\"; these exist:\ncore: wave wave-1m",
        ),
        ("compare --engines rayon", "turnwheel, tokio, mutex"),
        ("compare --rounds 0", "--rounds"),
        ("compare --seconds 0", "--seconds"),
        (
            "compare --glommio missing",
            "--glommio: missing is not a file",
        ),
        ("compare --engines glommio", "needs --glommio"),
        ("measure flood glommio", "perf/glommio"),
        ("compare --other-build missing", "missing is not a file"),
    ] {
        run(line, "").fails_with(cause);
    }
}
