"""Fixtures that only one process can hold, and tests that never end."""

import pytest
from repositories import AGAINST, REPORT, commit, package, verdicts

HOLDERS = {
    "sqlite": """
        connection = sqlite3.connect(SHARED, timeout=0.1)
        connection.execute("BEGIN EXCLUSIVE")
        yield
        connection.close()""",
    "flock": """
        with open(SHARED, "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield""",
    "never released": """
        if not hasattr(fcntl, "held"):
            fcntl.held = os.open(SHARED, os.O_CREAT | os.O_RDWR)
            fcntl.flock(fcntl.held, fcntl.LOCK_EX | fcntl.LOCK_NB)""",
    "silent": """
        if os.path.exists(SHARED):
            os.link(SHARED, SHARED + " clashed")
        open(SHARED, "w").close()
        yield
        os.unlink(SHARED)""",
}
TESTS = """
    import fcntl, os, sqlite3, shop
    SHARED = {shared!r}

    @pytest.fixture(scope={scope!r})
    def held():{holder}

    @pytest.mark.energy(exclusive={exclusive})
    def test_slower(energy, held): energy(spend, shop.JOULES)

    @pytest.mark.energy(exclusive={exclusive})
    def test_same(held): spend(1)
"""


@pytest.mark.parametrize(
    ("holder", "scope"),
    [("sqlite", "function"), ("flock", "session"),
     ("never released", "function"), ("silent", "session")],
)  # fmt: skip
def test_the_sides_take_turns_with_a_fixture(project, tmp_path, holder, scope):
    shared, exclusive = str(tmp_path / "shared"), holder == "silent"
    project.tests(
        TESTS.format(shared=shared, scope=scope, holder=HOLDERS[holder], exclusive=exclusive)
    )
    package(project, 1, folder="shop")
    commit(project)
    package(project, 10, folder="shop")
    result = project.run(AGAINST, REPORT)
    assert verdicts(project) == {("slower", None): "regressed", ("same", None): "pass"}
    result.stdout.fnmatch_lines(["Energy grew from 1.00 J to 10.0 J*"])
    assert not (tmp_path / "shared clashed").exists()


def test_pytest_timeout_ends_an_endless_loop_in_a_worker(project):
    project.tests("""
        import shop
        def work():
            while shop.JOULES > 1:
                pass
        def test_it(energy): energy(work)
    """)
    package(project, 1, folder="shop")
    commit(project)
    package(project, 2, folder="shop")
    result = project.run(AGAINST, "--timeout=1", plugins=["timeout"])
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Failed: Timeout*"])


def test_the_timer_stands_still_while_a_worker_waits(project):
    project.write(
        "conftest.py",
        """

        running = False

        def pytest_timeout_set_timer():
            global running
            running = True
            return True

        def pytest_timeout_cancel_timer():
            global running
            running = False
            return True

        def pytest_configure(config):
            if worker := config.pluginmanager.get_plugin("energy-worker"):
                answers = worker._answers
                class Watched:
                    write = answers.write
                    def flush(self):
                        assert not running
                        answers.flush()
                worker._answers = Watched()
        """,
    )
    project.tests(
        "import conftest\ndef test_it(energy): energy(lambda: spend(1 / conftest.running))"
    )
    commit(project)
    assert project.run(AGAINST, "--energy-strict", "--timeout=9", plugins=["timeout"]).ret == 0
