"""What --energy-changed says of real projects' releases, through their own tests alone.

    python benchmarks/changed.py FOLDER [--only PATTERN ...] [--tests-only]

The cases are in changed.toml. In a speed-up, main is the release that announced it, and the working
tree has the named code of the release before. In an ordinary change, main is one release and the
working tree is the next. FOLDER keeps the sdists, an environment for each project, and each case's
repository and output. The totals cover all the cases in FOLDER, whenever they ran.
"""

import argparse
import ast
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatch
from pathlib import Path

import tomllib

HERE = Path(__file__).resolve().parent
GATE = "--energy-against=main", "--energy-changed"
TIMES, EXTRA_SECONDS = 3, 30


@dataclass
class Case:
    project: str
    before: str
    after: str
    changelog: str
    file: str = ""
    """Only a speed-up has one."""
    undo: list[str] = field(default_factory=list)
    """The functions or classes to take from the release before. With none, the whole file."""
    needs: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        if not self.file:
            return f"ordinary-{self.project}-{self.after}"
        return "-".join(["undone", self.project, self.after, *self.undo[:1]])


@dataclass
class Outcome:
    exit_code: int
    regressed: dict[str, float]
    changed: int
    measured: int
    plain_seconds: float
    gated_seconds: float

    @property
    def in_time(self) -> bool:
        return self.gated_seconds <= TIMES * self.plain_seconds + EXTRA_SECONDS

    def __str__(self) -> str:
        grown = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in self.regressed.items())
        return (
            f"exit {self.exit_code}, {self.measured} of {self.changed} functions measured, "
            f"{self.plain_seconds:.1f} s alone, {self.gated_seconds:.1f} s gated "
            f"({'in time' if self.in_time else 'TOO SLOW'}), regressed: {grown or 'none'}"
        )


def read_cases() -> list[Case]:
    data = tomllib.loads((HERE / "changed.toml").read_text())
    rows = [*data["speed_ups"], *data["ordinary"]]
    return [Case(**data["projects"].get(row["project"], {}) | row) for row in rows]


def run(folder: Path, *command: str | Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def release(folder: Path, project: str, version: str) -> Path:
    if not (kept := folder / "releases" / f"{project}-{version}").exists():
        kept.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            wanted = "--no-deps", "--no-binary", project, f"{project}=={version}"
            run(Path(scratch), sys.executable, "-m", "pip", "download", *wanted)
            with tarfile.open(next(Path(scratch).iterdir())) as archive:
                archive.extractall(unpacked := Path(scratch, "unpacked"), filter="data")
            next(unpacked.iterdir()).rename(kept)
    return kept


def lines_of(source: str) -> dict[str, slice]:
    """Where each function, class and method is, with its decorators."""

    def within(body: list[ast.stmt], prefix: str) -> dict[str, slice]:
        found = {}
        for node in body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                first = min(each.lineno for each in (node, *node.decorator_list))
                found[prefix + node.name] = slice(first - 1, node.end_lineno)
                found |= within(node.body, f"{prefix}{node.name}.")
        return found

    return within(ast.parse(source).body, "")


def undone(faster: str, slower: str, names: list[str]) -> str:
    """A helper that the faster release no longer has goes at the end."""
    for name in names:
        lines = faster.split("\n")
        place = lines_of(faster).get(name, slice(len(lines), None))
        lines[place] = slower.split("\n")[lines_of(slower)[name]]
        faster = "\n".join(lines)
    return faster if names else slower


def check_out(source: Path, work: Path) -> None:
    unwanted = shutil.ignore_patterns("*.egg-info")
    shutil.copytree(source, work, ignore=unwanted, copy_function=shutil.copy, dirs_exist_ok=True)
    run(work, "git", "add", "--all", "--force")


def make_repository(folder: Path, case: Case, work: Path) -> None:
    before, after = (release(folder, case.project, each) for each in (case.before, case.after))
    work.mkdir(parents=True)
    run(work, "git", "init", "--initial-branch=main")
    (work / ".git/info/exclude").write_text("__pycache__\n*.egg-info\n")
    check_out(after if case.file else before, work)
    run(work, "git", "-c", "user.name=x", "-c", "user.email=x@example.com", "commit", "-m", "x")
    if case.file:
        faster, slower = ((each / case.file).read_text() for each in (after, before))
        (work / case.file).write_text(undone(faster, slower, case.undo))
    else:
        run(work, "git", "rm", "-r", ".")
        check_out(after, work)


def install(folder: Path, case: Case, work: Path) -> Path:
    """As the project's developers would have it: editable. Gives the environment's Python."""
    python = folder / "environments" / case.project / "bin" / "python"
    pip = sys.executable, "-m", "pip", "--python", python, "install"
    if not python.exists():
        run(folder, sys.executable, "-m", "venv", "--without-pip", python.parents[1])
        run(folder, *pip, "--editable", HERE.parent)
    run(folder, *pip, "--editable", work, *case.needs)
    return python


def pytest(python: Path, work: Path, log: str, *arguments: str) -> tuple[int, float]:
    """Gives the exit code and the seconds."""
    command, start = [str(python), "-m", "pytest", *arguments], time.perf_counter()
    with work.with_name(log).open("w") as file:
        print(*command, file=file, flush=True)
        done = subprocess.run(command, cwd=work, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    return done.returncode, time.perf_counter() - start


def try_one(folder: Path, case: Case, tests_only: bool) -> Outcome | str:
    shutil.rmtree(folder / case.name, ignore_errors=True)
    make_repository(folder, case, work := folder / case.name / "work")
    python = install(folder, case, work)
    pytest(python, work, "plain.txt", *case.arguments, "--collect-only")  # neither run compiles
    failed, plain = pytest(python, work, "plain.txt", *case.arguments)
    if failed or tests_only:
        return f"its tests {'FAIL' if failed else 'pass'} by themselves, in {plain:.1f} s"
    report = work.with_name("results.json")
    arguments = *case.arguments, *GATE, f"--energy-report={report}"
    exit_code, gated = pytest(python, work, "gated.txt", *arguments)
    data = json.loads(report.read_bytes()) if report.exists() else {}
    regressed = {
        result["id"]: check["new"] / check["old"]
        for result in data.get("results", ())
        for check in result.get("checks", {}).values()
        if check["verdict"] == "regressed"
    }
    measured = [each["measured"] for each in data.get("changed", ())]
    outcome = Outcome(exit_code, regressed, len(measured), sum(measured), plain, gated)
    work.with_name("outcome.json").write_text(json.dumps(asdict(outcome)))
    return outcome


def print_totals(folder: Path, cases: list[Case]) -> None:
    speed_ups, ordinary = list[Outcome](), list[Outcome]()
    for case in cases:
        if (file := folder / case.name / "outcome.json").exists():
            (speed_ups if case.file else ordinary).append(Outcome(**json.loads(file.read_bytes())))
    both = speed_ups + ordinary
    print(
        f"{len(both)} of {len(cases)} cases have run. The gate fails "
        f"{sum(bool(each.regressed) for each in speed_ups)} of {len(speed_ups)} undone speed-ups "
        f"and {sum(bool(each.exit_code) for each in ordinary)} of {len(ordinary)} ordinary "
        f"changes. {sum(each.in_time for each in both)} took at most {TIMES} times as long as "
        f"the tests alone, plus {EXTRA_SECONDS} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=["*"], help="such as 'undone-tomlkit-*'")
    parser.add_argument("--tests-only", action="store_true", help="check the set-up, and no gate")
    options = parser.parse_args()
    folder, cases = options.folder.resolve(), read_cases()
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for case in cases:
        if any(fnmatch(case.name, pattern) for pattern in options.only):
            print(f"{case.name}: {try_one(folder, case, options.tests_only)}", flush=True)
    print_totals(folder, cases)


if __name__ == "__main__":
    main()
