"""Sorting a diff by how a test could meet it."""

import pytest
from repositories import commit

from pytest_energy.refs.change import change_of
from pytest_energy.refs.export import export
from pytest_energy.refs.layout import Layout
from pytest_energy.refs.ref import Ref

SHOP = """
import json
from functools import cache
RATE = 2

@cache
def price(item, tax=1):
    return item * RATE

def wrap(function):
    def wrapper():
        return function()
    return wrapper

class Cart(list):
    LIMIT = 5
    @property
    def size(self):
        return 0
    @size.setter
    def size(self, value):
        self.clear()
"""
FILES = {"shop.py": SHOP, "words.txt": "a", "README.md": "a", "docs/conf.py": "", "pytest.ini": ""}


@pytest.fixture
def change(tmp_path):
    (work := tmp_path / "work").mkdir()
    ref = Ref("main", commit(work, FILES), work)
    export(ref, tree := tmp_path / "ref/work")

    def after(files):
        for name, text in files.items():
            (work / name).parent.mkdir(exist_ok=True)
            (work / name).unlink() if text is None else (work / name).write_text(text)
        layout = Layout(work, tree, ref.commit, work)
        return change_of(layout, work / "pytest.ini", [work / "energy.json"])

    return after


@pytest.mark.parametrize(
    ("old", "new", "functions", "is_wider"),
    [
        ("item * RATE", "RATE * item", ["price"], False),
        ("return function()", "return function(1)", ["wrap.wrapper"], False),
        ("self.clear()", "del self[:]", ["Cart.size"], False),
        ("RATE = 2", "# The rate.\n\nRATE = (\n    2)", [], False),
        ("    return item", '    """Of one."""\n    return item', [], False),
        ("    return item", '    """a|b"""\n    return price.__doc__', ["price"], True),
        ("RATE = 2", "RATE = 2\ndef added(n=1): ...", ["added"], False),
        ("RATE = 2", "RATE = 2\ndef added(n=load()): ...", ["added"], True),
        ("RATE = 2", "RATE = 3", [], True),
        ("LIMIT = 5", "LIMIT = 6", [], True),
        ("tax=1", "tax=2", ["price"], True),
        ("@cache\n", "", ["price"], True),
        ("LIMIT = 5", "LIMIT = 5\n    def __eq__(self, other): ...", ["Cart.__eq__"], True),
        ("Cart(list)", "Cart(dict)", [], True),
        ("import json", "import ujson as json", [], True),
        ("return item", "yield item", ["price"], True),
        ("RATE = 2", "RATE = (", [], True),
    ],
)
def test_only_the_body_of_a_function_stays_within_it(change, old, new, functions, is_wider):
    found = change({"shop.py": SHOP.replace(old, new)})
    assert [each.name for each in found.functions.values()] == functions
    assert (bool(found.modules), found.reaches_all) == (is_wider, None)


@pytest.mark.parametrize(
    "name", ["pytest.ini", "pyproject.toml", "uv.lock", "requirements.txt", "fast.c", "fast.pyx"]
)
def test_settings_dependencies_and_compiled_code_reach_all(change, name):
    assert change({name: "# edited"}).reaches_all == f"{name} changed"


def test_so_does_a_module_that_is_compiled(change):
    found = change({"shop.py": SHOP + "#", "shop.cpython-311-x86_64-linux-gnu.so": ""})
    assert found.reaches_all == "shop.py changed"


def test_so_does_a_file_that_has_gone(change):
    assert change({"README.md": None}).reaches_all is None
    assert change({"words.txt": None}).reaches_all == "words.txt was removed"


def test_prose_and_what_the_run_writes_are_no_data(change):
    names = ["README.md", "docs/requirements.txt", ".github/ci.yml", "log.txt", "words.txt"]
    found = change(dict.fromkeys([*names, "energy.json"], "b"))
    assert sorted(found.names.values()) == sorted(names)
    assert ([found.names[file] for file in found.data], found.reaches_all) == (["words.txt"], None)


def test_binary_data_reaches_all(change):
    assert change({"words.txt": "\0"}).reaches_all == "words.txt changed"


def test_the_ways_to_a_function_are_followed_through_its_file(change):
    more = "def total(): return price(1)\ndef pay(cart): return cart.total()\ndef other(): ..."
    found = change({"till.py": "def price(n): ...\n" + more})
    assert {name for name, (_, line) in found.ways.items() if line == 1} == {
        "price",
        "total",
        "pay",
    }


def test_tests_and_docs_are_not_the_product(change):
    files = ["docs/conf.py", "tests/helpers.py", "test_shop.py", "conftest.py", "till.py"]
    found = change(dict.fromkeys(files, "def added(): ..."))
    assert [each.file for each in found.functions.values() if each.is_product] == ["till.py"]
