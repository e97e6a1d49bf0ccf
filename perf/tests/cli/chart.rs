use serde_json::json;

use crate::program::{Folder, run, words};

fn record(workload: &str, engine: &str, value: f64) -> String {
    let record = json!({"workload": workload, "engine": engine, "value": value, "unit": ""});
    format!("{record}\n")
}

fn pair(workload: &str, turnwheel: f64, tokio: f64) -> String {
    record(workload, "turnwheel", turnwheel) + &record(workload, "tokio", tokio)
}

#[test]
fn the_image_and_the_table_name_the_best_design() {
    let input = pair("big", 6.0, 2.0)
        + &record("big", "tokio-vec", 24.0)
        + &record("big", "tokio-vec", 12.0)
        + &record("big", "mutex", 50.0);
    let svg = run("chart", &input).text();
    assert!(
        svg.contains(">0.50×<") && svg.contains(">tokio-vec<"),
        "{svg}"
    );
    let table = run("chart --markdown", &input).text();
    let row = "| `big` | Mmsg/s | 6.00 | 12.0 | `tokio-vec` | 0.50x | 1x: **missed** | 1.5x | `mutex` 50.0 |";
    assert!(table.lines().nth(2).unwrap().starts_with(row), "{table}");
}

#[test]
fn an_unknown_designs_name_stays_out_of_the_output() {
    let input = pair("big", 6.0, 2.0) + &record("big", "tokio<script>|", 3.0);
    for line in ["chart", "chart --markdown"] {
        let output = run(line, &input).text();
        assert!(
            output.contains("2.0") && !output.contains("script"),
            "{output}"
        );
    }
}

#[test]
fn the_flood_image_gives_each_wait_in_its_own_unit() {
    let input = pair("flood", 120.0, 480_000.0)
        + &pair("flood-p99", 340.0, 2_500_000.0)
        + &pair("flood-calm-p99", 30.0, 40.0);
    let svg = run("chart --flood", &input).text();
    for part in [
        "with groups<",
        ">120 µs<",
        ">480 ms<",
        ">2.5 s<",
        ">40.0 µs<",
    ] {
        assert!(svg.contains(part), "{part}: {svg}");
    }
    assert!(!svg.contains("no groups"), "{svg}");
}

#[test]
fn ratios_follow_each_figures_direction_and_losses_are_drawn() {
    let input =
        pair("wave", 12.0, 3.0) + &pair("memory", 50.0, 150.0) + &pair("quiet-cpu", 2.0, 1.6);
    let svg = run("chart", &input).text();
    for part in [
        ">wave<",
        ">4.0×<",
        ">memory ↓<",
        ">3.0×<",
        ">0.80×<",
        "12.0 / 3.0 Mruns/s",
    ] {
        assert!(svg.contains(part), "{part}: {svg}");
    }
    let folder = Folder::new();
    assert_eq!(
        folder
            .run(&words("chart - --output chart.svg"), input.as_bytes())
            .text(),
        ""
    );
    assert_eq!(folder.read("chart.svg"), svg);
}

#[test]
fn bad_input_is_named() {
    run("chart", pair("wave", 1.0, 1.0) + "workload unit").fails_with("line 3");
    run("chart", pair("wave", 1.0, 0.0)).fails_with("not above zero");
    run("chart", "").fails_with("no workload");
    run("chart --markdown", "").fails_with("no workload");
    run("chart --flood", pair("wave", 1.0, 1.0)).fails_with("compare flood --json");
    run("chart missing.json", "").fails_with("missing.json: cannot open it");
}
