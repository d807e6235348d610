"""Real git repositories and wheels, for the tests of --energy-against."""

import subprocess
import zipfile

AGAINST, REPORT = "--energy-against=main", "--energy-report=out.json"
IGNORED = "__pycache__ out.json stdout stderr runpytest* _version.py *.so cost.txt"


def git(place, *arguments):
    settings = ["user.name=t", "user.email=t@example.com", "commit.gpgsign=false"]
    options = [word for each in (*settings, "protocol.file.allow=always") for word in ("-c", each)]
    folder = getattr(place, "path", place)
    done = subprocess.run(["git", *options, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(place, files=None):
    folder = getattr(place, "path", place)
    for name, text in {".gitignore": IGNORED.replace(" ", "\n"), **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "--allow-empty", "-qm", "state")
    return git(folder, "rev-parse", "HEAD")


def package(project, joules, megabytes=0, folder="src/shop"):
    project.write(f"{folder}/__init__.py", "from . import _version\nfrom .core import *\n")
    project.write(f"{folder}/_version.py", "")
    project.write(f"{folder}/core.py", f"JOULES, MEGABYTES = {joules}, {megabytes}\n")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def verdicts(project):
    return {
        (r["id"].partition("::test_")[2], r["name"]): r["verdict"]
        for r in project.results()
        if r["gated"]
    }


def distribution(name, version, files):
    """The files of an installed distribution, with its record."""
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return files | {f"{info}/RECORD": "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])}


def install(site, name, version, files):
    for file, text in distribution(name, version, files).items():
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        (site / file).write_text(text)


def wheel(folder, name, version, files):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file, text in distribution(name, version, files).items():
            archive.writestr(file, text)
