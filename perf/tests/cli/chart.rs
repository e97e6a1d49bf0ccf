use serde_json::json;

use crate::program::{Folder, run, words};

fn pair(workload: &str, turnwheel: f64, tokio: f64) -> String {
    [("turnwheel", turnwheel), ("tokio", tokio)]
        .map(|(engine, value)| {
            format!(
                "{}\n",
                json!({"workload": workload, "engine": engine, "value": value, "unit": ""})
            )
        })
        .concat()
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
    run("chart missing.json", "").fails_with("missing.json: cannot open it");
}
