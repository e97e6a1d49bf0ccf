//! Switches the scheduler's `sync` module to loom, for this crate alone.

fn main() {
    println!("cargo::rustc-cfg=turnwheel_loom");
    println!("cargo::rustc-cfg=feature=\"rangefeed\"");
    let features = r#""feed", "metrics", "rangefeed", "tracing""#;
    println!("cargo::rustc-check-cfg=cfg(feature, values({features}))");
    println!("cargo::rerun-if-changed=build.rs");
}
