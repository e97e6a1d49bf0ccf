use crate::program::{Folder, run, run_with_stdout_closed, words};

#[test]
fn every_event_is_accounted_for_on_any_pool() {
    for (workers, pinning, processors) in [(1, "auto", 500), (2, "off", 1), (5, "auto", 500)] {
        let flags = format!("--workers {workers} --pinning {pinning} --processors {processors}");
        let report = run(&format!("{flags} --rate 10000 --duration 0.7 --json"), "").json();
        let count = |name: &str| report[name].as_u64().unwrap();

        assert_eq!(count("requests") + count("unsent"), 7_000);
        assert_eq!(count("delivered"), count("requests"));
        assert_eq!(count("reads"), count("requests") / 100);
        assert_eq!(count("restarts"), count("requests") / 1_000);
        assert!(count("broadcasts") >= 1 && count("bytes") >= 16 * count("writes"));
        assert_eq!(report["unaccounted"].as_array().unwrap().len(), 0);
        assert!(report["wait_us"]["p99.99"].as_f64().unwrap() > 0.0);

        let per_worker = report["workers"].as_array().unwrap();
        assert_eq!(per_worker.len(), workers);
        let served = per_worker
            .iter()
            .map(|worker| worker["requests"].as_u64().unwrap());
        assert_eq!(served.sum::<u64>(), count("delivered"));
        assert!(
            pinning != "off"
                || per_worker
                    .iter()
                    .all(|worker| worker["pinned_to"].is_null())
        );
    }
}

#[test]
fn an_impossible_rate_ends_and_says_so() {
    let report = run("--processors 100 --rate 1000000000 --duration 0.5", "").text();
    assert!(report.contains("cannot keep up with --rate"), "{report}");
    assert!(report.contains("Every event is accounted for."), "{report}");
}

#[test]
fn a_cost_keeps_the_worker_busy_and_lowers_the_default_rate() {
    let report = run(
        "--processors 10 --workers 1 --cost 2ms --duration 0.2 --json",
        "",
    )
    .json();
    assert_eq!(
        report["delivered"].as_u64().unwrap() + report["unsent"].as_u64().unwrap(),
        50
    );

    let line = "--processors 10 --workers 1 --cost 100ms --rate 1000 --duration 0.1 --json";
    let report = run(line, "").json();
    let delivered = report["delivered"].as_u64().unwrap();
    assert!(
        delivered <= 22,
        "only what fits into the overtime is sent: {report}"
    );
    assert_eq!(report["unsent"], 100 - delivered);
    assert!(report["seconds"].as_f64().unwrap() >= 0.1 * delivered as f64);
}

#[test]
fn the_percentile_file_covers_every_request() {
    let folder = Folder::new();
    let line = "--processors 10 --rate 5000 --duration 0.1 --json --hdr waits.hgrm";
    let report = folder.run(&words(line), b"").json();
    let file = folder.read("waits.hgrm");
    let mut lines = file
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("#["));
    assert_eq!(
        words(lines.next().unwrap()),
        ["Value", "Percentile", "TotalCount", "1/(1-Percentile)"]
    );

    let rows: Vec<Vec<f64>> = lines
        .map(|line| {
            words(line)
                .iter()
                .map(|cell| cell.parse().unwrap())
                .collect()
        })
        .collect();
    for column in 0..3 {
        assert!(rows.is_sorted_by_key(|row| row[column]), "{file}");
    }
    let [max, delivered] =
        [&report["wait_us"]["max"], &report["delivered"]].map(|value| value.as_f64().unwrap());
    assert_eq!(rows.last().unwrap(), &[max, 1.0, delivered]);
}

#[test]
fn bad_flags_are_named() {
    for (line, cause) in [
        ("--workers 0", "--workers"),
        ("--processors 0", "--processors"),
        ("--processors 99999999999", "--processors"),
        ("--rate 0", "--rate"),
        ("--cost 450", "with its unit"),
        ("--duration nan", "--duration"),
        ("--duration 1e300", "--duration"),
        ("--pinning some", "auto, off or a list"),
        ("--pinning 99999", "99999"),
        ("--hdr no/such/folder", "--hdr: cannot create"),
    ] {
        run(line, "").fails_with(cause);
    }
}

#[test]
fn a_closed_stdout_is_no_failure() {
    for line in [
        "--processors 10 --rate 100 --duration 10ms",
        "replay - --key k --ranges 1",
        "compare wave",
    ] {
        run_with_stdout_closed(line, "k\n1\n").text();
    }
}
