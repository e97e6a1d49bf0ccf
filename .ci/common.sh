# Sourced by the scripts of this folder.
set -euo pipefail
cd "$(dirname "$0")/.."

# The exit status of a check that could not be made. It is neither a pass nor a failure.
readonly SKIPPED=77

skip() {
    echo "SKIPPED: $1"
    exit "$SKIPPED"
}

# use_conda_rust VERSION [PACKAGE...]: puts that Rust first on the path, and installs it if need be.
use_conda_rust() {
    local prefix="$PWD/target/rust-$1${2:+-$2}"
    command -v micromamba >/dev/null || return 1
    [ -x "$prefix/bin/cargo" ] || micromamba create -y -q -p "$prefix" -c conda-forge "rust=$1" "${@:2}" || return 1
    PATH="$prefix/bin:$PATH"
}

# Prints the features that a manifest declares, `default` included.
features_of() {
    python3 -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["features"])' <"$1"
}

# `cargo rustdoc --lib` with rustdoc's unstable options. Only rustdoc is told, as RUSTC_BOOTSTRAP
# would make cargo build the dependencies again.
unstable_rustdoc() {
    local wrapper="$PWD/target/unstable-rustdoc"
    mkdir -p target
    printf '#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$@"\n' >"$wrapper"
    chmod +x "$wrapper"
    RUSTDOC="$wrapper" cargo rustdoc --lib --target-dir "$PWD/target" "$@"
}
