"""``gh api`` for a pull request's comments, which it keeps in the file $GH_COMMENTS."""

import json
import os
import re
import sys
from pathlib import Path

_, api, _, method, path, *more = sys.argv
store, token = Path(os.environ["GH_COMMENTS"]), os.environ["GH_TOKEN"]
comments = json.loads(store.read_text())
user = {"login": "robot", "type": "User"} if token == "personal" else {"type": "Bot"}
if (method != "GET" and token == "read-only") or (path == "user" and token != "personal"):
    sys.exit("gh: Resource not accessible by integration (HTTP 403)")
body = json.load(sys.stdin)["body"] if more == ["--input", "-"] else ""
if len(body) > 65536:
    sys.exit("gh: Validation Failed (HTTP 422)")
if path == "user":
    answer = user
elif method == "GET":
    listing = r"repos/o/r/issues/7/comments\?per_page=(\d+)&page=(\d+)"
    size, page = map(int, re.fullmatch(listing, path).groups())
    answer = comments[size * (page - 1) : size * page]
elif (method, path) == ("POST", "repos/o/r/issues/7/comments"):
    comments.append(answer := {"id": len(comments), "user": user, "body": body})
else:
    assert (api, method) == ("api", "PATCH")
    answer = comments[int(path.removeprefix("repos/o/r/issues/comments/"))]
    answer["body"] = body
store.write_text(json.dumps(comments))
print(json.dumps(answer))
