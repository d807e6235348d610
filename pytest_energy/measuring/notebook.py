"""``%%energy``, the cell magic that ``%load_ext pytest_energy`` adds."""

import argparse
import ast
import shlex
from typing import Any

from .measure import measure


def add_magic(shell: Any) -> None:
    from IPython.core.error import UsageError
    from IPython.display import display

    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> Any:
            raise UsageError(f"{message}\n{self.format_usage()}")

    parser = Parser(prog="%%energy", add_help=False)
    parser.add_argument("name", nargs="?")
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--trace", action="store_true")
    parser.add_argument("--source", action="append")

    def energy(line: str, cell: str) -> object:
        """%%energy [NAME] [--profile] [--trace] [--source SOURCE]

        Run the cell, and show its energy, time and memory. NAME is a variable to keep them in.
        """
        options = parser.parse_args(shlex.split(line))
        if options.name and not options.name.isidentifier():
            raise UsageError(f"{options.name!r} cannot be the name of a variable")
        window = measure(
            options.name, sources=options.source, profile=options.profile, trace=options.trace
        )
        # As the notebook itself would: a last expression's value is shown, but not measured.
        tree = ast.parse(source := shell.transform_cell(cell))
        file = shell.compile.cache(source, shell.execution_count)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        body = compile(tree, file, "exec")
        final = (
            compile(ast.Expression(last.value), file, "eval")
            if isinstance(last, ast.Expr)
            else None
        )
        with window as result:
            exec(body, shell.user_ns)
            value = final and eval(final, shell.user_ns)
        if options.name:
            shell.user_ns[options.name] = result
        display(result, *filter(None, [result.profile]))  # type: ignore[no-untyped-call]
        return None if cell.rstrip().endswith(";") else value

    shell.register_magic_function(energy, "cell")
