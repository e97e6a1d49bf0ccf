use serde_json::{Value, json};

use crate::program::{run, words};

fn names_and_requests(report: &Value) -> Vec<Value> {
    let tenants = report["tenants"].as_array().unwrap().iter();
    tenants
        .map(|tenant| json!([tenant["name"], tenant["requests"]]))
        .collect()
}

#[test]
fn tenants_a_flood_and_background_work_all_get_time() {
    let line = "--processors 30 --tenants 3 --flood 20 --background --cost 10us --rate 4000 --duration 0.5 --json";
    for (flags, has_groups) in [
        ("--workers 1", true),
        ("--workers 3", true),
        ("--no-groups", false),
    ] {
        let report = run(&format!("{line} {flags}"), "").json();
        let tenants = report["tenants"].as_array().unwrap();
        let requests = tenants
            .iter()
            .map(|tenant| tenant["requests"].as_u64().unwrap());
        assert_eq!(
            (tenants.len(), requests.sum()),
            (3, report["delivered"].as_u64().unwrap())
        );
        for tenant in tenants {
            assert_eq!(
                tenant["cpu_percent"].as_f64() > Some(0.0),
                has_groups,
                "{tenant}"
            );
        }
        for (kind, processors) in [("flood", 20), ("background", 16)] {
            assert_eq!(report[kind]["processors"], processors);
            assert!(report[kind]["cpu_percent"].as_f64() > Some(0.0), "{report}");
        }
    }
}

#[test]
fn the_most_tenants_fit_beside_a_flood_and_background_work() {
    let line =
        "--processors 4094 --tenants 4094 --flood 1 --background 1 --rate 1000 --duration 50ms";
    let text = run(line, "").text();
    assert!(text.contains("and 4074 more"), "{text}");
    run("--tenants 4095", "").fails_with("--tenants");
    run("--tenants 5 --processors 4", "").fails_with("each tenant needs one");
}

#[test]
fn with_no_flags_a_scene_follows_the_report() {
    let text = run("", "").text();
    let (_, scene) = text.split_once("Every event is accounted for.").unwrap();
    for label in ["no flood", "flood, without groups", "flood, with groups"] {
        let row = scene
            .lines()
            .find_map(|line| line.strip_prefix(label))
            .expect(label);
        let figures: Vec<f64> = (words(row).iter())
            .map(|figure| figure.trim_end_matches('%').parse().unwrap())
            .collect();
        assert!(figures[0] > 0.0 && figures[..6].is_sorted(), "{row}");
        assert_eq!(figures[6] > 0.0, label != "no flood", "{row}");
    }
}

#[test]
fn a_trace_gives_each_tenant_its_own_keys_and_ranges() {
    let file = "who,key,n\nbob,1,2\n\"a\"\"\x1b[0m\nb\",1,1\nbob,2,3\ncy,1,1\n";
    let line = "replay - --key key --tenant who --count n --ranges 2";
    let report = run(&format!("{line} --json"), file).json();
    assert_eq!(
        names_and_requests(&report),
        [
            json!(["a\"\x1b[0m\nb", 1]),
            json!(["bob", 5]),
            json!(["cy", 1])
        ]
    );
    assert_eq!(
        json!([report["processors"], report["trace"]["keys"]]),
        json!([3, 4])
    );
    assert!(!run(line, file).text().contains('\x1b'));
}

#[test]
fn tenants_that_are_spelled_nearly_alike_get_a_warning() {
    for other in ["ANN", "ann.", "ann\0"] {
        let report = run(
            "replay - --key key --tenant who --ranges 2 --json",
            format!("who,key\nann,1\n{other},1\n"),
        )
        .warns_of("count as two tenants")
        .json();
        let tenants = names_and_requests(&report);
        assert!(tenants.contains(&json!([other, 1])), "{tenants:?}");
    }
}

#[test]
fn a_trace_with_too_many_tenants_is_refused() {
    let file = |tenants: u32| {
        (0..tenants)
            .map(|tenant| format!("t{tenant},1\n"))
            .collect::<String>()
    };
    let line = "replay - --no-header --tenant 1 --key 2 --ranges 1 --json";
    assert_eq!(
        names_and_requests(&run(line, file(4096)).json()).len(),
        4096
    );
    run(line, file(4097)).fails_with("line 4097: there are more than 4096 tenants");
    run(line, "x".repeat(257) + ",1").fails_with("over 256 bytes");
}
