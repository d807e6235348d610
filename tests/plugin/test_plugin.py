"""The fixture, the marker and the options."""

import pytest

REPORT = "--energy-report=out.json"


def test_off_means_off(project, monkeypatch):
    monkeypatch.delenv("PYTEST_PLUGINS")
    project.tests("""
        import sys

        @pytest.mark.energy(max_joules="1 nJ", tolerance=5)
        def test_once(energy):
            calls = []
            assert energy(lambda x, fn: calls.append(x) or fn, 1, fn=2) == 2
            assert energy.benchmark(calls.append, setup=lambda: 3, name="b").value is None
            energy.compare({"c": lambda: calls.append(4)})
            with energy.measure("block") as block:
                calls.append(5)
            print(block)
            assert calls == [1, 3, 4, 5]
            assert not {"psutil", "pynvml", "pytest_energy.sources"} & set(sys.modules)

        def test_reads_a_figure(energy):
            energy(int)
            assert energy.result.joules < 0
    """)
    result = project.run("-rs", "--strict-markers")
    result.assert_outcomes(passed=1, skipped=1)
    result.stdout.fnmatch_lines(["*--energy is off*"])
    result.stdout.no_fnmatch_line("*= energy =*")


def test_everything_that_a_test_can_measure(project):
    project.tests("""
        @pytest.mark.parametrize("size", [2])
        def test_call(energy, size):
            spend(1000)
            energy.extra["kept"] = 0.5
            assert energy(lambda: spend(size) or "out") == "out"
            assert energy.result.joules == pytest.approx(2)

        def test_several(energy):
            energy.benchmark(lambda: spend(3), setup=lambda: spend(50), name="call")
            with energy.measure("block"):
                spend(4)
            table = energy.compare({"a": lambda: spend(5), "b": lambda: spend(10)})
            assert table.ratio("b").value == pytest.approx(2)

        @pytest.mark.energy
        def test_body():
            spend(6)

        runs = iter([7, 8, 9])

        @pytest.mark.energy(rounds=3)
        def test_rounds():
            spend(next(runs))

        @pytest.mark.energy
        def test_unused_fixture(energy):
            spend(11)

        def test_ordinary():
            spend(12)

        @pytest.mark.energy
        def test_skipped():
            pytest.skip()
    """)
    result = project.run(REPORT)
    result.assert_outcomes(passed=6, skipped=1)
    records = {(r["id"].partition("test_it.py::test_")[2], r["name"]): r for r in project.results()}
    assert {key: record["joules"] for key, record in records.items()} == pytest.approx({
        ("call[2]", None): 2, ("several", "call"): 3, ("several", "block"): 4,
        ("several", "a"): 5, ("several", "b"): 10, ("body", None): 6, ("rounds", None): 8,
        ("unused_fixture", None): 11, ("ordinary", None): 12,
    })  # fmt: skip
    call = records["call[2]", None]
    assert (call["params"], call["extra"]) == ({"size": 2}, {"kept": 0.5})
    assert [key for key, record in records.items() if not record["gated"]] == [("ordinary", None)]
    result.stdout.fnmatch_lines(
        ["*(measured):", "*test_call*2.00 J*", "*hungriest*", "*ordinary*12.0 J*"]
    )


def test_budgets(project):
    project.tests("""
        pytestmark = pytest.mark.energy(max_memory="20 MB")

        @pytest.mark.energy(max_joules="50 mJ")
        @pytest.mark.parametrize("joules", [0.04, 0.1])
        def test_energy(energy, joules):
            energy(spend, joules)

        @pytest.mark.energy(max_joules=1, max_gpu_memory=0)
        def test_memory():
            hold(50)
    """)
    result = project.run("--energy")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines([
        "Energy of 100 mJ is over its budget of 50.0 mJ (max_joules).",
        "Peak memory of 4* MiB is over its budget of 19.1 MiB (max_memory).",
    ])  # fmt: skip


def test_mistakes_fail_their_own_test_with_the_cause(project):
    project.tests("""
        @pytest.mark.energy(tolerance=5)
        def test_bare_tolerance(): pass

        @pytest.mark.energy(max_joule=1)
        def test_typo(): pass

        @pytest.mark.energy(max_memory="5 mJ")
        def test_unit(): pass

        def test_two_unnamed(energy):
            energy(int)
            energy(int)

        def test_huge_extra(energy):
            energy.extra["all"] = "x" * 10**6
    """)
    result = project.run("--energy")
    result.assert_outcomes(failed=5)
    result.stdout.fnmatch_lines(
        ["*like '5%'*", "*'max_joule'*", "*max_memory*MiB*", "*its own name*", "*extra takes over*"]
    )


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--energy-tolerance=5", "*like '5%'*"),
        ("--energy-source=rapl:/nowhere", "*no zones in /nowhere*"),
        ("--energy-report=out.xls", "*must end in .json*"),
        ("--energy-save=load.py/base.json", "*not a writable folder*"),
        ("--energy-save=a.json --energy-report=a.json", "*overwrite the baseline*"),
        ("--energy-source=estimate --energy-require-measured", "*would be estimated*"),
    ],
)
def test_usage_errors(project, option, message):
    result = project.run("--energy", *option.split())
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])


def test_the_ini_file_turns_measuring_on(project, monkeypatch):
    project.ini("energy = true", "energy_report = out.json")
    project.tests("def test_it(energy): energy(spend, 1)")
    (project.path / "sub").mkdir()
    monkeypatch.chdir(project.path / "sub")
    project.run("..", "--no-energy")
    assert not (project.path / "out.json").exists()
    project.run("..")
    assert project.results()[0]["joules"] == pytest.approx(1)


def test_ratios_to_a_sibling_and_the_estimates_label(project):
    project.tests("""
        @pytest.mark.energy(relative_to={"method": "dense"})
        @pytest.mark.parametrize("size", [1, 10])
        @pytest.mark.parametrize("method", ["dense", "tt"])
        def test_layer(energy, method, size):
            energy(spend, size * (4 if method == "dense" else 1))
    """)
    project.run("--energy").stdout.fnmatch_lines(
        ["*vs dense*", "*tt-1]*0.250×*", "*tt-10]*0.250×*"]
    )
    result = project.run("--energy", "--energy-source=estimate")
    result.stdout.fnmatch_lines(["*(estimated):", "*tt-1]*", "*not a meter reading*"])


def test_a_large_parameter_leaves_a_small_file(project):
    project.tests("""
        @pytest.mark.parametrize("text, data", [("x" * 10**7, [0] * 10**6)], ids=["big"])
        def test_it(energy, text, data):
            energy(len, text)
    """)
    project.run(REPORT).assert_outcomes(passed=1)
    assert (project.path / "out.json").stat().st_size < 5000
