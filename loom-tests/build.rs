//! Switches the scheduler's `sync` module to loom, for this crate alone.

fn main() {
    println!("cargo::rustc-cfg=turnwheel_loom");
    println!("cargo::rustc-cfg=feature=\"rangefeed\"");
    println!(
        "cargo::rustc-check-cfg=cfg(feature, values(\"metrics\", \"rangefeed\", \"tracing\"))"
    );
    println!("cargo::rerun-if-changed=build.rs");
}
