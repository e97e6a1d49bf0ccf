#!/usr/bin/env python3
"""Shows that the loom models catch mistakes of logic. It plants all of planted.toml in a copy of the
library, each behind a switch so that one build serves, and demands that the model named for a bug
passes without it and fails with it. A weaker ordering or a missing fence is left to weaken.py.
A bug that no longer fits the library counts as skipped.

Usage: plant_bugs.py [WORD...]   (only the bugs whose names contain a word)
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
WORK = TARGET / "planted"
SECONDS_PER_MODEL = 600
SKIPPED = 77  # the exit status that .ci/run reports as a skip
SWITCH = """
static PLANTED: std::sync::LazyLock<String> =
    std::sync::LazyLock::new(|| std::env::var("TURNWHEEL_PLANTED").unwrap());
"""


class Bug(NamedTuple):
    name: str
    model: str
    right: str
    wrong: str


def copy_sources() -> None:
    """A workspace of the models alone. Under another name, it can share the built dependencies."""
    for folder in ("src", "loom-tests"):
        shutil.rmtree(WORK / folder, ignore_errors=True)
        shutil.copytree(ROOT / folder, WORK / folder, copy_function=shutil.copy)
    shutil.copy(ROOT / "Cargo.lock", WORK)
    manifest = (ROOT / "Cargo.toml").read_text()
    settings = manifest[manifest.index("[workspace.package]") : manifest.index("[lints]")]
    profile = "[profile.dev]\ndebug = false\n[profile.dev.package.loom]\nopt-level = 3\ndebug-assertions = false\n"
    members = '[workspace]\nmembers = ["loom-tests"]\nresolver = "3"\n'
    (WORK / "Cargo.toml").write_text(members + settings + profile)
    package, root = WORK / "loom-tests/Cargo.toml", WORK / "loom-tests/src/lib.rs"
    package.write_text(package.read_text().replace('"loom-tests"', '"planted-bugs"'))
    root.write_text(root.read_text() + SWITCH)


def plant(bug: Bug) -> bool:
    """False unless the library holds the bug's text exactly once."""
    paths = [path for path in (WORK / "src").rglob("*.rs") for _ in range(path.read_text().count(bug.right))]
    if len(paths) == 1:
        wrong = bug.wrong.replace("PLANTED", f"(*crate::PLANTED == {json.dumps(bug.name)})")
        paths[0].write_text(paths[0].read_text().replace(bug.right, wrong))
    return len(paths) == 1


def build() -> str | None:
    command = ["cargo", "test", "--target-dir", str(TARGET), "--lib", "--no-run", "--message-format=json"]
    output = subprocess.run(command, cwd=WORK, stdout=subprocess.PIPE, text=True).stdout
    messages = [json.loads(line) for line in output.splitlines()]
    for message in messages:
        if message.get("message", {}).get("level") == "error":
            print(message["message"]["rendered"])
    return next(filter(None, (message.get("executable") for message in messages)), None)


def passes(binary: str, model: str, planted: str) -> bool:
    variables = os.environ | {"TURNWHEEL_PLANTED": planted, "RUST_BACKTRACE": "0"}
    command = [binary, "--exact", f"models::{model}"]
    return subprocess.run(command, env=variables, capture_output=True, timeout=SECONDS_PER_MODEL).returncode == 0


def main() -> None:
    listed = tomllib.loads((ROOT / "loom-tests/planted.toml").read_text())
    words = sys.argv[1:] or [""]
    bugs = [Bug(name, **bug) for name, bug in listed.items() if any(word in name for word in words)]
    if not bugs:
        sys.exit(f"no bug's name contains any of {words}")
    copy_sources()
    planted = [bug for bug in bugs if plant(bug)]
    binary = build()
    if binary is None:
        print("SKIPPED: the copy does not compile with the bugs in it")
        sys.exit(SKIPPED)

    # A model that fails often aborts.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    models = subprocess.check_output([binary, "--list"], text=True)
    planted = [bug for bug in planted if f"models::{bug.model}: test" in models]
    for model in sorted({bug.model for bug in planted}):
        if not passes(binary, model, ""):
            sys.exit(f"{model} fails with no bug planted")
    verdicts = []
    for bug in bugs:
        if bug not in planted:
            verdicts.append("SKIPPED")
        else:
            verdicts.append("MISSED" if passes(binary, bug.model, bug.name) else "caught")
        print(f"{verdicts[-1]:8}{bug.name}  [{bug.model}]", flush=True)
    print(f"{verdicts.count('caught')} of {len(bugs)} planted bugs failed their model")
    sys.exit(1 if "MISSED" in verdicts else SKIPPED if "SKIPPED" in verdicts else 0)


if __name__ == "__main__":
    main()
