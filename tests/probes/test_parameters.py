from pytest_energy.results.file import read_results
from pytest_energy.results.pairs import references

TESTS = """
    URLS = ["postgres://me:hunter2@a", "postgres://me:hunter3@b"]

    @pytest.mark.energy(relative_to={"url": URLS[0]}, rounds=1)
    @pytest.mark.parametrize("size", [10, 20])
    @pytest.mark.parametrize("url", URLS, ids=["db", "replica"])
    def test_gated(url, size): spend(1)

    @pytest.mark.parametrize("login", [("me", "hunter4"), ["hunter5", [80085008]]])
    def test_sequences(login): pass

    @pytest.mark.parametrize("token", ["hunter6", "hunter7"], ids=lambda token: "hidden")
    def test_named_by_a_function(token): pass

    @pytest.fixture(params=[pytest.param(80085008, id="pin")])
    def pin(request): pass
    def test_fixture(pin): pass

    @pytest.mark.parametrize(("text", "shape", "flag"), [("né", (2, 3), True)], ids=["né-2x3"])
    def test_shown(text, shape, flag): pass
"""


def test_results_show_no_more_of_parameters_than_ids_do_and_siblings_still_match(project):
    project.tests(TESTS)
    files = ["base.json", "out.json", "out.csv", "out.md", "out.html"]
    reports = [f"--energy-report={name}" for name in files[1:]]
    assert project.run("--energy-save=base.json", *reports, "-k", "not db-20").ret == 0
    for name in files:
        text = (project.path / name).read_text("utf-8")
        assert "hunter" not in text and "80085008" not in text

    records = read_results(project.path / "out.json").records
    by_name = {record.id.partition("::")[2]: record for record in records}
    replica = by_name["test_gated[replica-10]"]
    assert replica.params == {"url": "<replica>", "size": 10}
    assert references(records)[replica.key] is by_name["test_gated[db-10]"]
    # Its sibling was deselected, and may come from another run's file.
    assert by_name["test_gated[replica-20]"].relative_to == {"url": "<db>"}
    assert by_name["test_sequences[login1]"].params == {"login": "<login1>"}
    shown = by_name["test_shown[n\\xe9-2x3]"]
    assert shown.params == {"text": "né", "shape": [2, 3], "flag": True}
