import csv
import io
import json
import re
import sys
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from records import (
    AWKWARD,
    FOR_PEOPLE,
    PASSED,
    REGRESSED,
    TIMED,
    UNBUILT,
    as_terminal,
    readings,
    record,
    run,
)

from pytest_energy.reports import csv as csv_report
from pytest_energy.reports import html, markdown, terminal
from pytest_energy.reports.domains import parts_of_total
from pytest_energy.reports.findings import headline
from pytest_energy.reports.formats import SUFFIXES, write_report
from pytest_energy.reports.history import merge_runs
from pytest_energy.reports.sentences import failure_lines
from pytest_energy.reports.totals import describe_totals, totals
from pytest_energy.results.blame import Blame
from pytest_energy.results.checks import Check
from pytest_energy.results.file import Results
from pytest_energy.results.measurement import Window


def as_rows(results, **options):
    return list(csv.DictReader(io.StringIO(csv_report.render(results, **options), newline="")))


class Page(HTMLParser):
    def __init__(self, results):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], []
        self.feed(html.render(results))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += [name for name, _ in attributes]

    def handle_data(self, data):
        self.text.append(data)


EVERY = pytest.mark.parametrize(
    "render", [as_terminal, markdown.render, html.render, csv_report.render]
)


def everywhere(text):
    """A run with `text` in each place that a user's text can reach."""
    entry = record(
        text, blame=(Blame("joules", text, text, 1, 1.0, 2.0, text),),
        check=replace(REGRESSED, note=text), warnings=[text], params={text: text},
        domains=readings({text: 2.0}), history=({"time": text, "joules": 1.0},), machine=text,
    )  # fmt: skip
    other = record("other", start=5, check=replace(UNBUILT, note=text, remedy=text))
    gaps = {"compared_with": text, "missing": {f"{text}!": text}, "problems": (text,)}
    return Results({text: {text: text}}, (entry, other), (text,), **gaps)


@EVERY
@pytest.mark.parametrize("verdict", ["pass", "improved", "new", "inconclusive", "regressed"])
def test_a_note_shows_whatever_the_verdict(render, verdict):
    check = Check(verdict, 1.0, 1.0, note="its source changed since main")
    assert "its source changed since main" in render(run(record(check=check)))


@FOR_PEOPLE
def test_a_changed_source_is_marked(render):
    assert "source changed" in render(run(record(check=PASSED, source_changed=True)))
    assert "source changed" not in render(run(record(check=PASSED)))


@EVERY
def test_a_metric_of_a_later_version_is_shown(render):
    assert "flops" in render(run(record(checks={"flops": REGRESSED}))).lower()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("results", [Results(), run(record(joules=None)), everywhere("\udc80\0")])
def test_every_format_is_written_as_utf8(tmp_path, suffix, results):
    path = tmp_path / f"report{suffix.upper()}"
    write_report(results, path, grid_intensity=400)
    beginnings = {".json": "{", ".csv": "id,name,", ".md": "## ", ".html": "<!DOCTYPE"}
    assert path.read_text(encoding="utf-8").startswith(beginnings[suffix])


@pytest.mark.parametrize(
    ("checks", "verdict", "text"),
    [
        ([PASSED, REGRESSED], "regressed", "1 of 2 results regressed"),
        ([PASSED], "pass", "no regressions"),
        ([Check("new")], "inconclusive", "nothing could be judged"),
        (
            [PASSED, Check("inconclusive")],
            "inconclusive",
            "no regression found, but 1 inconclusive",
        ),
        ([PASSED, UNBUILT], "inconclusive", "1 result could not be compared"),
        ([PASSED, Check("new")], "pass", "no regressions, 1 not compared"),
        ([Check("accepted", remedy="build it")], "accepted", "1 result accepted"),
        ([None], None, "1 result, nothing compared"),
    ],
)
def test_headline(checks, verdict, text):
    assert headline(run(*(record(check=check) for check in checks))) == (verdict, text)


def test_a_failed_test_keeps_the_headline_from_green():
    found = headline(run(record(check=PASSED), record("u", outcome="failed")))
    assert found == ("inconclusive", "no regressions; 1 test failed")


@pytest.mark.parametrize("render", [markdown.render, html.render])
@pytest.mark.parametrize(
    "worst",
    [
        record("w", check=REGRESSED, blame=(Blame("joules", "find_all", "shop.py", 1, 0.5, 1.5),)),
        record("w", checks={"max_memory": Check("regressed", 500, 1000)}),
        record("w", check=UNBUILT),
    ],
    ids=["regression", "budget", "cause"],
)
def test_a_page_opens_with_the_sentence_of_the_worst_failure(render, worst):
    lesser = record("lesser", check=replace(UNBUILT, note="another cause"), start=2)
    text = render(run(record(check=PASSED, start=4), worst, lesser))
    assert re.search("(?:## ❌ |<h1>)([^<\n]*)", text)[1] == failure_lines(worst)[0]
    assert text.index("kWh") > text.index("another cause")


@EVERY
@pytest.mark.parametrize(
    ("gap", "words"),
    [
        ({"missing": {"test_lost": "it was cut short"}}, ["test_lost", "it was cut short"]),
        ({"problems": ("no test is gated",)}, ["no test is gated"]),
        ({"records": (record(check=UNBUILT),)}, [UNBUILT.note, UNBUILT.remedy]),
    ],
    ids=["missing", "problem", "cause"],
)
@pytest.mark.parametrize("passed", [[], [record(check=PASSED)]], ids=["alone", "beside a pass"])
def test_a_failing_run_is_not_green_and_says_what_is_missing(render, gap, words, passed):
    results = replace(run(*passed), **gap)
    text = render(results)
    assert results.fails and all(word in text for word in words)
    assert not re.search('no regression|✅|<header class="(pass|improved)', text)
    if render is csv_report.render:
        assert "true" in [row["fails"] for row in as_rows(results)]
    else:
        assert "the gate fails" in text


@FOR_PEOPLE
@pytest.mark.parametrize("others", [[], [record("slow", check=REGRESSED)]], ids=["first", "later"])
def test_a_cause_of_200_failures_is_told_once(render, others):
    checks = {"joules": UNBUILT, "peak_memory": UNBUILT}
    results = run(*(record(f"u{i}", checks=checks, start=i) for i in range(200)), *others)
    missing = {f"lost{i}": "cut short by SIGTERM" for i in range(50)}
    text = render(replace(results, missing=missing)).replace("`", "")
    assert [text.count(words) for words in (UNBUILT.note, UNBUILT.remedy, "SIGTERM")] == [1, 1, 1]
    assert "200 results: u0, u1, u2 and 197 more" in text


@FOR_PEOPLE
def test_time_that_grew_with_energy_is_no_second_failure(render):
    entry = record(checks={"joules": REGRESSED, "seconds": REGRESSED}, metrics=TIMED)
    text = render(run(entry))
    assert "Time grew with it" in text and "Time grew from" not in text
    assert not re.search(r"(?m)^ +time .*regressed|</b> time", text)


@EVERY
def test_time_has_one_column_whether_or_not_it_is_declared(render):
    assert render(run(record(metrics=TIMED))) == render(run(record()))


def test_merged_runs_keep_what_no_later_run_has_made_good():
    first = replace(run(record("a")), missing={"b": "crashed", "c": "crashed"}, problems=("p",))
    second = run(record("a", start=9), record("b", start=9))
    merged = merge_runs([second, first])
    assert (merged.missing, merged.problems) == ({"c": "crashed"}, ())
    assert merge_runs([replace(run(), missing={"a": "cut short"}), second]).fails


@FOR_PEOPLE
def test_the_total_counts_every_call(render):
    results = run(record(joules=3600, calls=500), record("u", 1.8e6, start=2, gated=False))
    assert "3.60 MJ = 1 kWh, 400 g CO2" in render(results, grid_intensity=400).replace("`", "")
    assert "CO2" not in render(results)


def test_provenances_are_not_added_and_unknown_is_not_zero():
    records = [record("a"), record("b", 5, provenance="estimated"), record("c", None)]
    assert [(t.provenance, t.joules) for t in totals(records)] == [
        ("measured", 2),
        ("estimated", 5),
    ]
    assert "in no total: 1 result" in describe_totals(records, None)[-1]


def test_a_block_inside_another_counts_once():
    outer = record(joules=10, name="outer", windows=[Window(0, 10, 1)])
    inner = record(joules=4, name="inner", windows=[Window(2, 6, 1)])
    (total,) = totals([inner, outer])
    assert (total.joules, total.overlapping) == (10, False)


@pytest.mark.parametrize(("provenance", "bounded"), [("measured", True), ("estimated", False)])
def test_parallel_tests_share_a_sensor_but_not_an_estimate(provenance, bounded):
    records = [record(id, start=s, provenance=provenance) for id, s in (("a", 0), ("b", 0.5))]
    assert ("at most" in describe_totals(records, None)[0]) == bounded


@pytest.mark.parametrize(
    ("domains", "total", "parts"),
    [
        ({"cpu:0": 4, "core:0": 1, "dram:0": 2, "platform": 9}, 6, {"cpu:0", "dram:0"}),
        ({"wall": 20, "cpu:0": 4, "gpu:0": 16}, 20, {"wall"}),
        ({"platform": 9, "gpu:0": 1}, 10, {"platform", "gpu:0"}),
        ({"cpu": 3, "gpu:0": 1}, 4, {"cpu", "gpu:0"}),
        ({"cpu": 3, "cpu:0": 4}, 4, {"cpu:0"}),
        ({"cpu:0": 4, "gpu:0": None}, None, set()),
    ],
)
def test_only_domains_that_add_up_are_stacked(domains, total, parts):
    entry = record(joules=total, domains=readings(domains))
    assert set(parts_of_total(entry.figures)) == parts
    assert html.render(run(entry)).count('<rect class="part') == len(parts)


def test_markdown_puts_regressions_first_and_folds_the_rest():
    text = markdown.render(run(record("fine", check=PASSED), record("slow", check=REGRESSED)))
    shown, _, folded = text.partition("<details>")
    assert shown.startswith("## ❌ Energy grew from 1.00 J to 2.00 J (+100.0%).\n\n`slow`")
    assert "Interval +80.0% to +120.0%" in shown
    assert "1 of 2 results regressed" in shown
    assert "fine" not in shown
    assert "`fine`" in folded


def test_markdown_fits_a_comment_and_says_what_is_missing():
    records = [record(f"{i}{'😀' * 300}", check=REGRESSED, start=i) for i in range(400)]
    results = run(*records, notes=("a note", "y" * 100_000))
    text = markdown.render(replace(results, missing={"test_lost": "it crashed"}))
    assert "`test_lost`: No result: it crashed." in text
    assert 50_000 < len(text.encode()) < 65_536
    kept = text.count(": Energy grew")
    assert f"_{399 - kept} of 399 left out" in text
    assert "- a note" in text
    assert text.count("<details>") == text.count("</details>") == 1


def test_markdown_counts_the_rows_that_it_never_wrote():
    text = markdown.render(run(*(record(f"t{i}", check=PASSED) for i in range(2500))))
    assert f"_{2500 - text.count('| pass |'):,} of 2,500 left out" in text


@pytest.mark.parametrize("awkward", AWKWARD, ids=lambda text: ascii(text)[:20])
def test_markdown_keeps_text_as_text(awkward):
    text, plain = markdown.render(everywhere(awkward)), markdown.render(everywhere("plain"))
    assert len(text.splitlines()) == len(plain.splitlines())
    rows = [line for line in text.splitlines() if line.startswith("|")]
    assert len({len(re.findall(r"(?<!\\)\|", row)) for row in rows}) == 1
    markup = re.sub(r"\\.|(`+)(?!`).+?(?<!`)\1(?!`)", "", text)
    assert not set("@`") & set(markup)
    assert markup.count("<") == plain.count("<")


@pytest.mark.parametrize("awkward", AWKWARD, ids=lambda text: ascii(text)[:20])
def test_html_keeps_text_as_text(awkward):
    page, plain = Page(everywhere(awkward)), Page(everywhere("plain"))
    assert (page.tags, page.attributes) == (plain.tags, plain.attributes)
    assert (awkward if awkward.isprintable() else ascii(awkward)[1:-1]) in page.text


def test_html_loads_nothing_and_draws_intervals_and_history():
    page = Page(everywhere("plain"))
    assert not {"src", "href"} & set(page.attributes)
    assert "script" not in page.tags
    text = html.render(everywhere("plain"))
    assert all(f'class="{shape}"' in text for shape in ("band", "range", "trend"))


def test_html_draws_a_fall_to_zero_and_an_endless_interval():
    text = html.render(run(record(check=Check("inconclusive", 1.0, 0.0, 0.0, 1e99, 0.0))))
    assert text.count('class="beyond"') == 2


def test_html_folds_a_long_list_but_keeps_all_of_it():
    records = [record(f"test_{i}_", i, start=i, gated=False) for i in range(2000)]
    shown, _, folded = html.render(run(*records)).partition("<details>")
    assert "test_1999_" in shown
    assert shown.count("<tr") < 30
    assert all(f"test_{i}_" in folded for i in (0, 1000))


def test_html_leaves_a_gap_for_a_run_whose_figure_is_unknown():
    history = tuple({"joules": joules} for joules in (1.0, 4.0, None))
    text = html.render(run(record(history=history)))
    assert "energy, 4 runs" in text
    assert re.findall(r'<circle cx="(.*?)%" cy="(.*?)"', text) == [
        ("3.0", "36.0"), ("34.33", "6.0"), ("97.0", "26.0"),
    ]  # fmt: skip
    assert text.count('class="trend"') == 1


def test_html_folds_no_regression_away():
    checks = {"peak_memory": replace(PASSED, old=1e9, new=1.01e9), "joules": REGRESSED}
    text = html.render(run(*(record(f"t{i}", checks=checks, start=i) for i in range(40))))
    shown, _, folded = text.partition("<details>")
    assert shown.count("<b>regressed</b>") == folded.count("<b>pass</b>") == 40


@pytest.fixture
def add_sections(tmp_path, monkeypatch):
    """Installs a package `water`, whose function `sections` has the given body."""

    def install(body, template=""):
        files = {
            "water-1.dist-info/METADATA": "Name: water\nVersion: 1\n",
            "water-1.dist-info/entry_points.txt": (
                "[pytest_energy.report_sections]\nwater = water:sections\n"
            ),
            "water/templates/water.html": template,
            "water/__init__.py": (
                "from pytest_energy.reports.html import Section, load_template\n"
                "draw = load_template('water', 'water.html').module\n"
                f"def sections(results):\n    {body}\n"
            ),
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("water", None)


def test_another_package_adds_a_section(add_sections):
    add_sections(
        "return [Section('Water', 'Litres.', draw.first(results))]",
        "{% macro first(results) %}<em>{{ results.records[0].id }}</em>{% endmacro %}",
    )
    text = html.render(run(record("<a>\n", check=PASSED)))
    assert "<em>&lt;a&gt;\\n</em>" in text
    assert re.findall("<h2>(.*?)</h2>", text)[:3] == ["Water", "Changes", "Results"]


def test_plain_strings_in_an_added_section_stay_text(add_sections):
    add_sections("yield Section(*['</style><script>'] * 4)")
    page = Page(run(record()))
    assert "script" not in page.tags
    assert page.text.count("</style><script>") == 3


def test_a_section_that_fails_says_so_and_spares_the_report(add_sections):
    add_sections(
        "yield Section('Water', '', draw.misspelt())",
        "{% macro misspelt() %}{{ litres }}{% endmacro %}",
    )
    text = html.render(run(record("test_kept")))
    assert "water:sections could not draw this section: UndefinedError" in text
    assert "test_kept" in text


def test_csv_has_plain_numbers_and_a_column_for_everything():
    entry = record(
        joules=0.00123456789, calls=4, check=REGRESSED, params={"n": -3, "shape": [1, 2]},
        net_joules=-0.5, peak_memory=2**20, domains=readings({"cpu:0": 0.001}),
    )  # fmt: skip
    row, other = as_rows(run(entry, record("u", None)), grid_intensity=3.6e6)
    assert (row["joules"], row["net_joules"]) == ("0.00123456789", "-0.5")
    assert (row["peak_memory"], row["params.n"]) == ("1048576", "-3")
    assert json.loads(row["params.shape"]) == [1, 2]
    assert (row["checks.joules.low"], row["domains.cpu:0.joules"]) == ("1.8", "0.001")
    assert float(row["total_co2_grams"]) == pytest.approx(4 * 0.00123456789)
    assert other["joules"] == other["total_kwh"] == other["params.n"] == ""


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@user", " =1"])
def test_csv_disarms_formulas(formula):
    (row,) = as_rows(run(record(formula, params={"p": formula})))
    assert row["id"] == row["params.p"] == f"'{formula}"


@pytest.mark.parametrize("separator", [";", ",", "\t", "\n", "\r"], ids=ascii)
def test_csv_has_no_formula_wherever_a_spreadsheet_splits_it(separator):
    formulas = ["=1+1", "+1+1", "-1+1", "@SUM(1)", " =1", '"=1"', f"{separator}=1"]
    texts = [f"{start}{separator}{formula}" for formula in formulas for start in ("x", "")]
    results = run(*(record(text, params={text: [text]}, warnings=[text]) for text in texts))
    report = csv_report.render(replace(results, problems=tuple(texts)))
    cells = [cell.lstrip(' "') for cell in re.split(r"[;,\t\r\n]", report)]
    assert [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))] == []


@pytest.mark.parametrize(
    "text", ["a\nb", "a\rb", "a;b", "t[1,-2.5e-3]", "[-1, -2]", 'a,"b"', "x" * 300], ids=ascii
)
def test_csv_gives_other_text_back_unchanged(text):
    assert [row["id"] for row in as_rows(run(record(text)))] == [text]


@pytest.mark.parametrize("awkward", AWKWARD, ids=lambda text: ascii(text)[:20])
def test_the_terminal_gets_no_control_characters(awkward):
    assert all(text.isprintable() for text, _ in terminal.summary(everywhere(awkward)))


def test_html_gives_the_value_of_a_change_beyond_its_axis():
    text = html.render(run(record(check=Check("regressed", 1.0, 237.0, 230, 240, 0.05))))
    assert re.search(r'<text class="value"[^>]*>237×</text>', text)


@FOR_PEOPLE
@pytest.mark.parametrize("verdict", ["pass", "inconclusive"])
def test_memory_within_the_noise_floor_is_no_change(render, verdict):
    checks = {"joules": PASSED, "peak_memory": Check(verdict, 4096, 8192, tolerance=0.05)}
    assert "+100" not in render(run(record(peak_memory=8192, checks=checks)))


def test_html_of_very_many_results_is_small_and_leads_with_the_worst():
    history = tuple({"joules": 1.0} for _ in range(20))
    base = record(check=REGRESSED, domains=readings({"cpu:0": 2.0}), history=history)
    records = [replace(base, id=f"{'<' * 300}{i}", gated=i % 2 == 0) for i in range(6000)]
    worst = record("test_worst", check=replace(REGRESSED, new=50))
    text = html.render(run(*records, worst, notes=("a note" * 100,) * 3000))
    assert len(text.encode()) < 8_000_000 and text.count("left out to keep this page small") == 6
    assert re.search("<h2>(.*?)</h2>.*?<code>(.*?)<", text, re.S).groups() == (
        "Changes",
        "test_worst",
    )
