"""``gh api --include`` for one pull request, whose server is the JSON file $GH_SERVER.

It picks the host and the token, prints a response and exits as gh does.
"""

import json
import os
import sys

_, api, include, _, method, path, *more = sys.argv
assert (api, include) == ("api", "--include")
with open(os.environ["GH_SERVER"]) as file:
    server = json.load(file)
host = os.environ.get("GH_HOST", "github.com")
in_cloud = host == "github.com" or host.endswith(".ghe.com")
token = os.environ.get("GH_TOKEN" if in_cloud else "GH_ENTERPRISE_TOKEN")
server["requests"].append([host, token, os.environ.get("GH_TOKEN")])
user = {"login": "robot", "type": "User"} if token == "personal" else {"type": "Bot"}


def serve():
    comments = server["comments"]
    if (method != "GET" and token == "read-only") or (path == "user" and token != "personal"):
        return 403, {"message": "Resource not accessible by integration"}
    body = json.load(sys.stdin)["body"] if more == ["--input", "-"] else ""
    if len(body) > 65536:
        return 422, {"message": "Validation Failed"}
    if path in ("user", "repos/o/r/pulls/7"):
        return 200, user if path == "user" else server["pull_request"]
    if method == "GET":
        query = path.removeprefix("repos/o/r/issues/7/comments?per_page=")
        size, page = map(int, query.split("&page="))
        return 200, comments[size * (page - 1) : size * page]
    if (method, path) == ("POST", "repos/o/r/issues/7/comments"):
        comments.append({"id": len(comments), "user": user, "body": body})
        return 201, comments[-1]
    assert method == "PATCH"
    comment = comments[int(path.removeprefix("repos/o/r/issues/comments/"))]
    comment["body"] = body
    return 200, comment


# The next requests' faults. Status 0 is no connection; one that is `late` follows the work.
fault = server["faults"].pop(0) if server["faults"] else {}
status, answer = serve() if not fault or fault.get("late") else (None, None)
status, answer = fault.get("status", status), fault.get("body", answer)
with open(os.environ["GH_SERVER"], "w") as file:
    json.dump(server, file)
if not status:
    sys.exit(f"error connecting to {host}")
print(f"HTTP/2.0 {status} Reason")
content = "" if answer is None else json.dumps(answer)
print(*fault.get("headers", []), "Server: GitHub.com", "", content, sep="\r\n")
if status > 299:
    said = f"gh: {answer.get('message')} (HTTP {status})" if answer else None
    sys.exit(said or "unexpected end of JSON input")
