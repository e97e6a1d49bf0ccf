use serde_json::json;

use crate::program::{Ended, Folder, run, words};

fn record(workload: &str, engine: &str, value: f64) -> String {
    let record = json!({
        "workload": workload, "engine": engine, "value": value, "unit": "",
        "cpu": "Z80", "rounds": 5, "seconds": 0.3,
    });
    format!("{record}\n")
}

fn pair(workload: &str, turnwheel: f64, tokio: f64) -> String {
    record(workload, "turnwheel", turnwheel) + &record(workload, "tokio", tokio)
}

fn flood() -> String {
    pair("flood", 120.0, 480_000.0)
        + &pair("flood-p99", 340.0, 2_500_000.0)
        + &pair("flood-calm-p99", 30.0, 40.0)
}

const PAGE: &str = "\
Before
<!-- compare: messages -->
stale
<!-- end -->
Between
<!-- compare: scale -->
kept
<!-- end -->
After
";

fn folder_with(page: &str) -> Folder {
    let folder = Folder::new();
    std::fs::write(folder.path().join("page.md"), page).unwrap();
    folder
}

fn renew(folder: &Folder, input: &str) -> Ended {
    folder.run(&words("chart --page page.md"), input.as_bytes())
}

#[test]
fn a_page_gets_new_tables_that_name_the_best_design_and_keeps_the_rest() {
    let input = flood()
        + &pair("big", 6.0, 2.0)
        + &record("big", "tokio-vec", 24.0)
        + &record("big", "tokio-vec", 12.0)
        + &record("big", "mutex", 50.0);
    let folder = folder_with(PAGE);
    renew(&folder, &input).text();
    let table = "\
| Workload | Unit | turnwheel | Mutex | Best tokio | Its design | Ratio (range) | Hop, ns (samples) |
| --- | --- | ---: | ---: | ---: | --- | --- | ---: |
| `big` | Mmsg/s | 6.00 | 50.0 | 12.0 | `tokio-vec` | 0.50x | ? (0) |

Measured on `Z80` with `--rounds 5 --seconds 0.3`.";
    assert_eq!(folder.read("page.md"), PAGE.replace("stale", table));
    let svg = folder.read("ratios.svg");
    assert!(
        svg.contains(">0.50×<") && svg.contains(">tokio-vec<"),
        "{svg}"
    );
    assert!(!svg.contains("floor"), "{svg}");

    renew(&folder, &input).text();
    assert_eq!(folder.read("page.md"), PAGE.replace("stale", table));
}

#[test]
fn a_page_with_a_broken_mark_is_left_as_it_is() {
    for (page, cause) in [
        (
            PAGE.replacen("<!-- end -->", "", 1),
            "messages -->` lacks its",
        ),
        (
            PAGE.replace("scale", "scales"),
            "unknown workload \"scales\"",
        ),
        ("Only words".to_owned(), "page.md: it has no"),
    ] {
        let folder = folder_with(&page);
        renew(&folder, &(flood() + &pair("big", 6.0, 2.0))).fails_with(cause);
        assert_eq!(folder.read("page.md"), page);
    }
}

#[test]
fn an_unknown_designs_name_stays_out_of_the_output() {
    let input = flood() + &pair("big", 6.0, 2.0) + &record("big", "tokio<script>|", 3.0);
    let folder = folder_with(PAGE);
    renew(&folder, &input).text();
    for output in ["page.md", "ratios.svg"].map(|name| folder.read(name)) {
        assert!(
            output.contains("2.0") && !output.contains("script"),
            "{output}"
        );
    }
}

#[test]
fn the_flood_image_gives_each_wait_in_its_own_unit() {
    let folder = folder_with(PAGE);
    renew(&folder, &(flood() + &pair("big", 6.0, 2.0))).text();
    let svg = folder.read("flood.svg");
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
    renew(&folder_with(PAGE), &pair("wave", 1.0, 1.0)).fails_with("compare flood --json");
    run("chart missing.json", "").fails_with("missing.json: cannot open it");
}
