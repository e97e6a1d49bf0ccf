use serde_json::{Value, json};

use crate::program::run;

const REPLAY: &str = "replay - --key key --time time --size size --ranges 200";

/// Requests of 2 KiB at one time, spread over so many keys.
fn burst(time: u32, requests: u32, keys: u32) -> String {
    (0..requests)
        .map(|request| format!("{time},{},2048\n", request % keys))
        .collect()
}

fn replay(flags: &str, rows: &str) -> Value {
    run(
        &format!("{REPLAY} --json {flags}"),
        format!("time,key,size\n{rows}"),
    )
    .json()
}

#[test]
fn requests_cost_their_time() {
    let report = replay(
        "--workers 1 --cost 2ms --cost-per-kib 4ms",
        &burst(0, 20, 20),
    );
    assert!(report["seconds"].as_f64().unwrap() >= 0.2);
    assert!(report.get("workers_needed").is_none());
}

#[test]
fn a_generous_target_is_met_by_a_real_run_of_one_worker() {
    let report = replay("--cost 100us --target-p99 10m", &burst(0, 100, 100));
    assert_eq!(report["workers_needed"], 1);
    assert_eq!(report["sizing"]["simulated"], false);
    assert_eq!(report["delivered"], 100);
    assert_eq!(
        report["sizing"]["checks"][0]["measured_p99_us"],
        report["wait_us"]["p99"]
    );
}

#[test]
fn a_long_trace_is_simulated_and_checked_on_its_busiest_stretch() {
    // Of 200 requests of 1 ms, the 198th waits for 4 others with 40 workers, and for 5 with 39.
    let rows = [burst(0, 1, 1), burst(86_400, 200, 200)].concat();
    for cost in ["--cost 1ms", "--cost 200us --cost-per-kib 400us"] {
        let report = replay(&format!("{cost} --target-p99 4.5ms --workers 1"), &rows);
        assert_eq!(report["workers_needed"], 40);
        let sizing = &report["sizing"];
        assert_eq!(
            json!([
                sizing["simulated"],
                sizing["requests"],
                sizing["checked_requests"],
                report["delivered"]
            ]),
            json!([true, 201, 200, 200])
        );
        let checks = sizing["checks"].as_array().unwrap();
        assert!(sizing["cores"] == 1 || checks[1]["workers"] == 2);
        assert_eq!(
            (checks[0]["simulated_p99_us"].as_f64().unwrap() / 1e3).round(),
            197.0
        );
        assert!(checks[0]["measured_p99_us"].as_f64().unwrap() >= 197e3);
    }
}

#[test]
fn no_pool_is_enough_for_one_hot_key() {
    let (flags, rows) = ("--cost 1ms --target-p99 20ms", burst(0, 100, 1));
    assert_eq!(
        replay(flags, &rows).get("workers_needed"),
        Some(&Value::Null)
    );
    let text = run(
        &format!("{REPLAY} {flags}"),
        format!("time,key,size\n{rows}"),
    )
    .text();
    assert!(
        text.contains("no number is enough (by simulation)") && text.contains("hot key"),
        "{text}"
    );
}

#[test]
fn flags_that_cannot_size_a_pool_are_named() {
    for (flags, cause) in [
        ("--target-p99 20ms", "--time"),
        ("--time t --target-p99 20", "with its unit"),
        (
            "--time t --target-p99 20ms --speed max",
            "a number for --speed",
        ),
        (
            "--time t --target-p99 20ms --speed 1e-300",
            "over ten years",
        ),
        ("--check-for 5", "--target-p99"),
        ("--cost-per-kib 1us", "needs --size"),
        (
            "--size s --cost-per-kib 1s",
            "line 3: a request of 99999 bytes",
        ),
    ] {
        run(
            &format!("replay - --key k {flags}"),
            "k,t,s\n1,1,1\n1,2,99999\n",
        )
        .fails_with(cause);
    }
}
