use serde_json::Value;

use crate::program::{self, Folder, run, words};

/// Each record's workload and engine, once its shape has been checked.
fn measured(output: &str) -> Vec<String> {
    let name = |line: &str| {
        let record: Value = serde_json::from_str(line).unwrap();
        assert_eq!(record.as_object().unwrap().len(), 4, "{line}");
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

/// The workloads with a million processors share their code with these, and are slow unoptimised.
#[test]
fn workloads_pass_their_own_checks_on_every_engine() {
    let mut workloads = words(
        "wave relay yield tick-ns-100k busy-p99 quiet-p50 quiet-cpu skew priority mailbox timers yield-8w",
    );
    workloads.extend(cfg!(target_os = "linux").then_some("memory-100k"));
    let output = run(
        &format!(
            "compare {} --rounds 1 --seconds 20ms --json",
            workloads.join(" ")
        ),
        "",
    )
    .text();
    let expected: Vec<String> = (workloads.iter())
        .flat_map(|workload| {
            ["turnwheel", "tokio", "mutex"].map(|engine| format!("{workload} {engine}"))
        })
        .collect();
    assert_eq!(measured(&output), expected);
}

#[test]
fn feed_workloads_pass_their_own_checks() {
    let output = run("compare feeds --rounds 1 --seconds 10ms --json", "").text();
    assert!(
        measured(&output).contains(&"feed-ranges turnwheel".to_owned()),
        "{output}"
    );
}

#[test]
fn the_table_has_a_ratio_for_each_peer_and_a_verdict() {
    let mut arguments = words(
        "compare quiet-p50 --rounds 2 --seconds 10ms --engines tokio,turnwheel --no-pin --other-build",
    );
    arguments.push(program::PATH);
    let table = Folder::new().run(&arguments, b"").text();
    for part in [
        "unpinned",
        "against tokio",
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
        ("compare --other-build missing", "missing is not a file"),
    ] {
        run(line, "").fails_with(cause);
    }
}
