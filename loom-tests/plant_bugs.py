#!/usr/bin/env python3
"""Shows that the loom models catch mistakes of logic: plants one at a time in a copy of the library,
and demands that the model named for it passes without the bug and fails with it. Each costs a build,
so a weaker ordering or a missing fence is left to weaken.py.

Usage: plant_bugs.py [WORD...]   (only the bugs whose names contain a word)
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
WORK = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "planted"
SECONDS_PER_MODEL = 300


class Bug(NamedTuple):
    name: str
    model: str
    right: str  # stands once in all of src/
    wrong: str


BUGS = [
    Bug(
        "a subscriber that enlists without a second look",
        "outbox::a_subscriber_hears_of_an_event_and_then_of_the_end",
        "let is_readable = state.buffer.is_readable();",
        "let is_readable = false;",
    ),
    Bug(
        "a set's member armed after its lock",
        "outbox::a_set_hears_of_each_event_with_no_further_traffic",
        "let (rest, duties) = state.was_read();\n        drop(state);",
        """let rest = state.buffer.rest();
        drop(state);
        let (_, duties) = self.state.lock().was_read();""",
    ),
    Bug(
        "a writer that enlists after the pool's lock",
        "byte_pool::one_release_wakes_every_writer_that_it_has_room_for",
        "if let Some(waiter) = waiter\n            && account.waiters",
        """drop(account);
        let mut account = self.account.lock();
        if let Some(waiter) = waiter && account.waiters""",
    ),
    Bug(
        "a skipped write",
        "post::flag_already_set",
        "// Release pairs with the Acquire in `take`",
        "if next == word { return Posted::Merged; }\n//",
    ),
    # Two steps weaker, and weaken.py takes one.
    Bug(
        "a relaxed post",
        "post::flag_already_set",
        "(word, next, Ordering::SeqCst,",
        "(word, next, Ordering::Acquire,",
    ),
    Bug(
        "no second look before sleeping",
        "sleep::sleep_and_wake",
        "shared.is_finished() || ready.find_work().is_some()",
        "shared.is_finished()",
    ),
    Bug(
        "the generation checked outside the CAS",
        "lifecycle::stale_id",
        "Err(actual) => word = actual,",
        "Err(actual) => return self.post(Snapshot(actual).generation(), post),",
    ),
    Bug(
        "shutdown by draining queues",
        "lifecycle::shutdown_with_a_post_in_flight",
        "stopped += ready.post_to(ready.table.occupied_in(block), Events::STOPPED);",
        # Stops the idle processors, and trusts the queues to hold all the others.
        """let idle = ready.table.occupied_in(block).filter(|slot| slot.snapshot().is_idle_and_ordinary());
        let mut slots: Vec<_> = idle.collect();
        for ticket in Vec::from_iter(std::iter::from_fn(|| ready.shards[0].inbox.pop())) {
            let runnable = ready.table.redeem(ticket);
            slots.push(runnable.slot());
            ready.claimed(runnable, false).enqueue_at_home();
        }
        stopped += ready.post_to(slots.into_iter(), Events::STOPPED);""",
    ),
    Bug(
        "going idle without a CAS",
        "post::two_posts_reach_a_run_once_each",
        "let idle = quiet & !SCHEDULED;",
        """let idle = quiet & !SCHEDULED;
        if self.0.load(Ordering::Acquire) == quiet {
            self.0.swap(idle, Ordering::Release);
            return Finished::Idle;
        }""",
    ),
    Bug(
        "a tail hint past the seal",
        "inbox::a_producer_follows_two_growths",
        "if index != SEAL {",
        "if true {",
    ),
    Bug(
        "a searcher that wakes no successor",
        "sleep::a_blocked_run_strands_no_bulk_post",
        "self.pay_debt();\n        let ready = self.ready;",
        "let ready = self.ready;",
    ),
    Bug(
        "a sweep that passes a running processor",
        "broadcast::a_sweep_reminds_a_processor_that_another_worker_holds",
        "Self(RECHECK);",
        "Self(0);",
    ),
    Bug(
        "a turn that ignores a visit",
        "visit::a_post_neither_overlaps_a_visit_nor_is_lost",
        "visits.visiting.load(Ordering::SeqCst) == slot.index()",
        "false",
    ),
    Bug(
        "a turn deferred without a second look",
        "visit::a_post_neither_overlaps_a_visit_nor_is_lost",
        "self.visiting.load(Ordering::SeqCst) == index",
        "true",
    ),
]


def copy_sources() -> None:
    """A workspace of loom-tests alone, with fresh times so that cargo builds it again."""
    for folder in ("src", "loom-tests"):
        shutil.rmtree(WORK / folder, ignore_errors=True)
        shutil.copytree(ROOT / folder, WORK / folder, copy_function=shutil.copy)
    shutil.copy(ROOT / "Cargo.lock", WORK)
    manifest = (ROOT / "Cargo.toml").read_text()
    settings = manifest[manifest.index("[workspace.package]") : manifest.index("[lints]")]
    profile = "[profile.dev]\ndebug = false\n[profile.dev.package.loom]\nopt-level = 3\n"
    members = '[workspace]\nmembers = ["loom-tests"]\nresolver = "3"\n'
    (WORK / "Cargo.toml").write_text(members + settings + profile)


def files_with(text: str) -> list[Path]:
    """Each file of the copy, as often as it holds the text."""
    return [path for path in (WORK / "src").rglob("*.rs") for _ in range(path.read_text().count(text))]


def cargo_test(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = ["cargo", "test", "--target-dir", str(WORK / "target"), "--lib", *arguments]
    return subprocess.run(command, cwd=WORK, capture_output=True, text=True, timeout=SECONDS_PER_MODEL)


def passes(model: str) -> bool:
    build = cargo_test("--no-run")
    if build.returncode != 0:
        sys.exit(f"the copy does not compile:\n{build.stderr}")
    run = cargo_test("--", "--exact", f"models::{model}")
    if "running 1 test" not in run.stdout:
        sys.exit(f"there is no model {model}")
    return run.returncode == 0


def main() -> None:
    words = sys.argv[1:]
    bugs = [bug for bug in BUGS if not words or any(word in bug.name for word in words)]
    if not bugs:
        sys.exit(f"no bug's name contains any of {words}")
    copy_sources()
    if stale := [f"{bug.name}: {bug.right!r}" for bug in bugs if len(files_with(bug.right)) != 1]:
        sys.exit("src/ must hold the text of each bug once:\n" + "\n".join(stale))
    for model in sorted({bug.model for bug in bugs}):
        if not passes(model):
            sys.exit(f"{model} fails with no bug planted")
    missed = 0
    for bug in bugs:
        (path,) = files_with(bug.right)
        source = path.read_text()
        path.write_text(source.replace(bug.right, bug.wrong))
        is_caught = not passes(bug.model)
        path.write_text(source)
        missed += not is_caught
        print(f"{'caught' if is_caught else 'MISSED'}  {bug.name}  ({bug.model})", flush=True)
    print(f"{len(bugs) - missed} of {len(bugs)} planted bugs failed their model")
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
