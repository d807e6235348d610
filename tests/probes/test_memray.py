import pytest

STAND_IN = """
    def pytest_addoption(parser): parser.addoption("--memray", action="store_true")
    def pytest_configure(config): config.addinivalue_line("markers", "limit_memory")
"""


@pytest.mark.parametrize(("options", "traced"), [([], [True, False]), (["--memray"], [True, True])])
def test_what_pytest_memray_traces_is_marked(project, options, traced):
    project.write("conftest.py", STAND_IN)
    project.tests("""
        @pytest.mark.limit_memory("1 GB")
        def test_limited(energy): energy(spend, 1)
        def test_plain(energy): energy(spend, 1)
    """)
    project.run("--energy-report=out.json", *options).assert_outcomes(passed=2)
    assert ["traced" in result["warning_codes"] for result in project.results()] == traced
