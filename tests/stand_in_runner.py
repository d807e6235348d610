"""A machine that runs action.yml as GitHub's runner does, and a server for a private repository."""

import base64
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import yaml
from repositories import git

from pytest_energy.github.action import run_step

ROOT = Path(__file__).parents[1]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
TOKEN = "the-workflows-token"


class Runner:
    """A workflow's machine. `source` is where the test makes commits, and `remote` is GitHub."""

    def __init__(self, folder, source, monkeypatch):
        self.folder, self.source, self.patch = folder, source, monkeypatch
        self.remote, self.checkout = folder / "o/r", folder / "checkout"
        git(folder, "init", "-q", "--bare", "--template=", str(self.remote))
        (gh := folder / "bin/gh").parent.mkdir()
        gh.write_text(f"#!{sys.executable} -IS\n{(ROOT / 'tests/stand_in_gh.py').read_text()}")
        gh.chmod(0o755)
        (folder / "server").write_text('{"comments": [], "requests": [], "faults": []}')
        monkeypatch.setenv("PATH", str(gh.parent), prepend=os.pathsep)
        files = {"GH_SERVER": "server", "GITHUB_EVENT_PATH": "event", "RUNNER_TEMP": "",
                 "GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "summary"}  # fmt: skip
        variables = {name: str(folder / file) for name, file in files.items()} | {
            "GITHUB_REPOSITORY": "o/r", "GITHUB_SERVER_URL": "https://github.invalid",
            "GITHUB_ACTION_PATH": str(ROOT), "GIT_CONFIG_COUNT": "0", "GIT_TERMINAL_PROMPT": "0",
            "GH_TOKEN": "", "no_proxy": "127.0.0.1",
        }  # fmt: skip
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    def start(self, ref="refs/heads/main", checked_out=None, **event):
        """Check out as actions/checkout does, one commit and detached, for an event on `ref`."""
        git(self.source, "push", "-qf", str(self.remote), "refs/*:refs/*")
        sha, wanted = git(self.remote, "rev-parse", ref, checked_out or ref).split()
        shutil.rmtree(self.checkout, ignore_errors=True)
        git(self.folder, "init", "-q", "--template=", "checkout")
        git(self.checkout, "remote", "add", "origin", self.remote.as_uri())
        git(self.checkout, "fetch", "-q", "--depth=1", "origin", wanted)
        git(self.checkout, "checkout", "-q", wanted)
        self.patch.chdir(self.checkout)
        self.announce(ref, sha, **event)

    def announce(self, ref, sha, **event):
        repository = {"id": 1, "default_branch": "main"}
        (self.folder / "event").write_text(json.dumps({"repository": repository, **event}))
        self.patch.setenv("GITHUB_SHA", sha)
        self.patch.setenv("GITHUB_REF", ref)

    def open_pull_request(self, base="main"):
        """Describe a request to merge the branch `topic`, and make GitHub's trial merge."""
        git(self.source, "checkout", "-q", "--detach", base)
        git(self.source, "merge", "-q", "--no-ff", "--no-edit", "topic")
        git(self.source, "update-ref", "refs/pull/7/merge", "HEAD")
        head = {"sha": git(self.source, "rev-parse", "topic"), "repo": {"full_name": "o/r"}}
        request = {"number": 7, "head": head, "base": {"ref": base, "repo": {"id": 1}}}
        self.serve(pull_request=request)
        return request

    def run(self, in_shells=False, **given):
        """Run the steps but for the upload, and give the first exit code that is not 0.

        Unless they are to run `in_shells`, they run in this process, which is far quicker.
        """
        inputs = {name: each["default"] for name, each in ACTION["inputs"].items()}
        inputs |= {"python": sys.executable, "token": TOKEN}
        inputs |= {name.replace("_", "-"): value for name, value in given.items()}
        known, code = {f"inputs.{name}": value for name, value in inputs.items()}, 0
        (self.folder / "summary").write_text("")
        for step in (step for step in ACTION["runs"]["steps"] if "run" in step):
            assert "${{" not in step["run"]
            if not (_holds(step["if"], known) if "if" in step else code == 0):
                continue
            (self.folder / "output").write_text("")
            with self.patch.context() as patch:
                for name, value in step["env"].items():
                    patch.setenv(name, re.sub(r"\${{ (\S+) }}", lambda m: known[m[1]], value))
                ended = _run(step["run"], in_shells)
            code = code or ended
            outputs = dict(line.split("=", 1) for line in self.read("output").splitlines())
            known.update({f"steps.{step.get('id')}.outputs.{k}": v for k, v in outputs.items()})
            if step.get("id") == "gate":
                self.outputs = outputs
        return code

    def read(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    def serve(self, **state):
        """Change what the stand-in for gh knows."""
        (self.folder / "server").write_text(json.dumps(self.server | state))

    @property
    def server(self):
        return json.loads(self.read("server"))

    @property
    def comments(self):
        return [each["body"] for each in self.server["comments"]]


def _holds(condition, known):
    first, *comparisons = condition.strip("${} ").split(" && ")
    assert first == "!cancelled()"
    return all(
        (known.get(name, "") == value.strip("'")) == (operator == "==")
        for name, operator, value in map(str.split, comparisons)
    )


def _run(script, in_shell):
    if in_shell:
        return subprocess.call(["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script])
    return run_step(script.split()[-1]) if "__main__.py" in script else 0


def header_for(token):
    return "basic " + base64.b64encode(f"x-access-token:{token}".encode()).decode()


@contextlib.contextmanager
def private_server(folder, tokens):
    """Serve the repositories under `folder` to these tokens. Gives the URL, and what came in."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            received.append(given := self.headers.get_all("Authorization", []))
            if given not in ([header_for(token)] for token in tokens):
                return self.send_error(400 if len(given) > 1 else 404)
            path, _, query = self.path.partition("?")
            variables = {
                "PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(folder),
                "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "x", "REQUEST_METHOD": self.command,
                "PATH_INFO": path, "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            }  # fmt: skip
            done = subprocess.run(
                ["git", "http-backend"], input=body, env=variables, capture_output=True
            )
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + done.stdout)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()
