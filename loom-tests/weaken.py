#!/usr/bin/env python3
"""Weakens each ordering and removes each fence of the library in turn, and demands that a loom
model fails, or that unseen.toml says why none can. It builds once: the shim weakens at run time.

It tries the model that failed last time (caught.json, which it rewrites), and then those that
reach the call, cheapest first. --quick tries the first alone. If that model now passes and the
scheduler has changed since the record was made, the record is out of date, which counts as a skip.
"""

import argparse
import hashlib
import json
import os
import re
import resource
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

sys.dont_write_bytecode = True
from orderings import Weakening, fingerprint, in_library  # noqa: E402

HERE = Path(__file__).resolve().parent
CAUGHT, UNSEEN = HERE / "caught.json", HERE / "unseen.toml"
SECONDS_PER_MODEL = 600
SKIPPED = 77  # the exit status that .ci/run reports as a skip
# loom gave up, which shows nothing about the code.
NOT_EVIDENCE = re.compile(r"exceeded maximum number of branches|loom internal bug|left != right` failed\s+left: VersionVec")


class Survey(NamedTuple):
    build: str
    cpu_seconds: float
    sites: list[str]


class Models:
    """The built models, and what each reaches and costs. An earlier build's costs serve as estimates."""

    def __init__(self) -> None:
        command = ["cargo", "test", "-p", "loom-tests", "--lib", "--no-run", "--message-format=json-render-diagnostics"]
        build = subprocess.run(command, cwd=HERE.parent, stdout=subprocess.PIPE, text=True)
        if build.returncode != 0:
            sys.exit("the models do not compile")
        (self.binary,) = filter(None, (json.loads(line).get("executable") for line in build.stdout.splitlines()))
        listing = subprocess.check_output([self.binary, "--list"], text=True)
        self.names: list[str] = re.findall(r"^(?!shim::)(\S+): test$", listing, re.M)
        self.build = hashlib.sha256(Path(self.binary).read_bytes()).hexdigest()
        self.cache = Path(self.binary).with_name("loom-surveys.json")
        self.surveys = {model: Survey(*survey) for model, survey in read_json(self.cache).items()}

    def run(self, model: str, **variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.binary, "--exact", model, "--nocapture"],
            env=os.environ | variables | {"RUST_BACKTRACE": "0"},
            capture_output=True,
            text=True,
            timeout=SECONDS_PER_MODEL,
        )

    def cost(self, model: str) -> float:
        return (self.surveys.get(model) or self.survey(model)).cpu_seconds

    def survey(self, model: str) -> Survey:
        if model not in self.surveys or self.surveys[model].build != self.build:
            start = cpu_seconds_of_children()
            run = self.run(model, TURNWHEEL_LIST_SITES="1")
            if run.returncode != 0:
                sys.exit(f"{model} fails with nothing weakened:\n{run.stderr}")
            sites = [os.path.normpath(site) for site in re.findall(r"reached (\S+:\d+:\d+)$", run.stdout, re.M)]
            self.surveys[model] = Survey(self.build, cpu_seconds_of_children() - start, sites)
            self.cache.write_text(json.dumps(self.surveys))
        return self.surveys[model]

    def reaches(self, model: str, weakening: Weakening) -> bool:
        return weakening.site in self.survey(model).sites

    def catches(self, model: str, weakening: Weakening) -> bool:
        try:
            run = self.run(model, TURNWHEEL_WEAKEN=f"{weakening.site}:{weakening.argument}:{weakening.order}")
        except subprocess.TimeoutExpired:
            return False
        return run.returncode != 0 and not NOT_EVIDENCE.search(run.stderr)


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def read_json(path: Path) -> dict:
    return json.loads(path.read_text()) if path.exists() else {}


def write_record(caught: dict[str, str], scheduler: str) -> None:
    """`scheduler` is the fingerprint at the last run over all weakenings."""
    CAUGHT.write_text(json.dumps({"caught": caught, "scheduler": scheduler}, indent=0, sort_keys=True) + "\n")


def read_unseen() -> dict[str, str]:
    unseen = tomllib.loads(UNSEEN.read_text())
    for name, reason in unseen.items():
        if not isinstance(reason, str) or not reason.strip():
            sys.exit(f"{UNSEEN.name} gives no reason for: {name}")
    return unseen


def judge(weakening: Weakening, models: Models, last: str | None, options: argparse.Namespace) -> tuple[str, str]:
    """Returns the verdict, and the model that failed or else a remark."""
    if last in models.names and models.reaches(last, weakening) and models.catches(last, weakening):
        return "caught", last
    if options.quick:
        return "MISSED", f"{last} no longer fails"
    chosen = [model for model in models.names if options.models in model and models.cost(model) <= options.cheap]
    reaching = 0
    for model in sorted(chosen, key=models.cost):
        if models.reaches(model, weakening):
            if model != last and models.catches(model, weakening):
                return "caught", model
            reaching += 1
    remark = f"{reaching} of {len(chosen)} models reach {weakening.site}"
    return "MISSED" if reaching else "UNREACHED", remark


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the weakenings whose names contain one")
    parser.add_argument("--list", action="store_true", help="print each weakening and what is on record; run nothing")
    parser.add_argument("--quick", action="store_true", help="only those that caught.json has; the rest count as skipped")
    parser.add_argument("--new", action="store_true", help="only those that are on neither list")
    parser.add_argument("--unseen", action="store_true", help="also check that no model catches those of unseen.toml")
    parser.add_argument("--models", default="", metavar="WORD", help="search only the models whose names contain it")
    parser.add_argument("--cheap", default=float("inf"), type=float, metavar="SECONDS", help="search only the models that take no longer")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    weakenings = list(in_library(HERE.parent))
    names = {weakening.name for weakening in weakenings}
    unseen, record, code = read_unseen(), read_json(CAUGHT), fingerprint(HERE.parent)
    caught = {name: model for name, model in record["caught"].items() if name in names}
    chosen = [each for each in weakenings if any(word in each.name for word in options.words or [""])]
    if options.new:
        chosen = [each for each in chosen if each.name not in caught | unseen]
    if not chosen:
        sys.exit("no weakening matches")
    if options.list:
        for each in chosen:
            print(f"{each.name}  [{'unseen' if each.name in unseen else caught.get(each.name, 'NEW')}]")
        return

    # A model that fails often aborts.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    models, verdicts = Models(), Counter[str]()
    for name in sorted(unseen.keys() - names):
        verdicts["SKIPPED" if options.quick else "GONE"] += 1
        print(f"{UNSEEN.name} lists a weakening that no longer exists: {name}")
    for weakening in chosen:
        name = weakening.name
        if name in unseen and not options.unseen:
            verdict, remark = "unseen", UNSEEN.name
        elif options.quick and name not in caught:
            verdict, remark = "SKIPPED", "no model is known to catch it"
        else:
            verdict, remark = judge(weakening, models, caught.get(name), options)
            if name in unseen:
                verdict = "WRONGLY LISTED" if verdict == "caught" else "unseen"
            elif verdict == "caught":
                caught[name] = remark
            elif options.quick and record["scheduler"] != code:
                verdict, remark = "SKIPPED", f"out of date: {remark}"
            if not options.quick:
                write_record(caught, record["scheduler"])
        verdicts[verdict] += 1
        print(f"{verdict:9} {name}  [{remark}]", flush=True)
    print(f"{len(chosen)} weakenings:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    if verdicts.keys() - {"caught", "unseen", "SKIPPED"}:
        sys.exit(1)
    if chosen == weakenings and not options.quick:
        write_record(caught, code)
    sys.exit(SKIPPED if verdicts["SKIPPED"] else 0)


if __name__ == "__main__":
    main()
