"""How often the blame names a function that was made slower, and how long that takes.

    python benchmarks/blame.py [ROUNDS]

In each round one function of each library, picked at random among all that its benchmark calls,
gets a slowdown of about 30% of the benchmark. Five others get an edit that costs next to nothing,
so that having changed does not give the answer away.
"""

import ast
import json
import random
import re
import sys
import tempfile
from pathlib import Path

import real_libraries as libraries

SURVEY = """
import cProfile, json, os, pstats, timeit, work
found = {}
for name, call in work.CALLS.items():
    seconds = min(timeit.repeat(call, number=1, repeat=20))
    (profile := cProfile.Profile()).runcall(call)
    unit = min(timeit.repeat("for _ in range(1000): pass", number=1, repeat=200)) / 1000
    found[name] = [
        (file, line, function, 0.3 * seconds / unit / row[1])
        for (file, line, function), row in sorted(pstats.Stats(profile).stats.items())
        if file.startswith(os.path.abspath(name)) and function.isidentifier()
    ]
print(json.dumps(found))
"""
SLOWDOWNS = {
    "a loop": "for _spin in range({n}): pass",
    "native code": "sum(range({n}))",
    "a library": "__import__('copy').deepcopy([0] * ({n} // 12))",
    "a new helper": "_new_helper({n})",
}
HELPER = "\n\ndef _new_helper(n):\n    for _ in range(n): pass\n"


def insert(file: Path, statements: dict[int, str]) -> None:
    """Each becomes the first statement of the function that begins on its line."""
    tree = ast.parse(file.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            start = min(each.lineno for each in (node, *node.decorator_list))
            if start in statements:
                place = bool(ast.get_docstring(node))
                node.body[place:place] = ast.parse(statements[start]).body
    file.write_text(ast.unparse(tree) + HELPER)


def main(rounds: str = "4") -> None:
    chance, ranks = random.Random(0), []
    with tempfile.TemporaryDirectory() as scratch:
        libraries.make(folder := Path(scratch).resolve())
        survey = json.loads(libraries.run(folder, sys.executable, "-c", SURVEY))
        for index in range(int(rounds)):
            libraries.run(folder, "git", "checkout", "-q", ".")
            edits, truth = {}, {}
            for offset, (name, functions) in enumerate(survey.items()):
                picked = chance.sample([each for each in functions if each[3] >= 24], 6)
                kind = list(SLOWDOWNS)[(index + offset) % len(SLOWDOWNS)]
                for file, line, _, _ in picked:
                    edits.setdefault(file, {})[line] = "_harmless = None"
                file, line, function, size = picked[0]
                edits[file][line] = SLOWDOWNS[kind].format(n=round(size))
                truth[name] = function, str(Path(file).relative_to(folder)), kind
            for file, statements in edits.items():
                insert(Path(file), statements)
            libraries.pytest(folder, "--energy-against=HEAD", "--energy-report=out.json")
            for result in json.loads((folder / "out.json").read_text())["results"]:
                function, file, kind = truth[result["params"]["library"]]
                rows = [row for row in result["blame"] if row["metric"] == "joules"]
                named = [(row["function"].rpartition(".")[2], row["file"]) for row in rows]
                ranks.append(named.index((function, file)) + 1 if (function, file) in named else 0)
                print(f"{file} {function}, {kind}: {result['verdict']}, rank {ranks[-1] or None}")
        output = libraries.pytest(folder, "--energy-against=HEAD", "-v", "-k", "yaml")
    among_three = sum(0 < rank <= 3 for rank in ranks)
    print(f"of {len(ranks)}: first {ranks.count(1)}, among the first three {among_three}")
    print(*re.findall(r"profiled .*", output))


if __name__ == "__main__":
    main(*sys.argv[1:])
