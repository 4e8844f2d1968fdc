"""The page that `align --html` writes, in real Chromium."""

import pytest

from skillspec_otel import align_runs, export_runs
from tests.support.gating import END, HARMLESS, VIOLATION, without_runs
from tests.support.runs import append_rows, copy_as, decide
from tests.support.spans import read_spans, write_spans

LONG_TASK = f"weekly csv report {'and then some more of it ' * 20}for the aardvarks"


@pytest.fixture
def page(week, browser_page):
    """Of the week, with one run lost, one that has a long task and no ledger, and runs of an older spec."""
    decide("skills/local-csv-report/skill.spec.yml", LONG_TASK, ".skillspec/traces")
    export_runs(to="all.json", final=True)
    lost = sorted(week.glob(".skillspec/traces/run-*"))[40].name
    spans = write_spans(week / "lossy.json", without_runs(read_spans(week / "all.json"), lost))
    align_runs(spans, spec="skills", allow_unproven=True, html="page.html")
    browser_page.goto((week / "page.html").as_uri())
    return browser_page


def listed(page):
    page.evaluate("new Promise(done => setTimeout(done))")  # a change of address is handled in a task of its own
    return page.locator("#list > details").count()


def test_every_count_leads_to_just_that_many_runs(page):
    links = page.locator("a:has([data-count])").all()
    assert len(links) > 60
    for link in links:
        link.dispatch_event("click")
        assert listed(page) == int(link.locator("[data-count]").inner_text()), link.get_attribute("href")


def test_the_cards_and_each_table_add_up_to_all_runs(page):
    for counts in ".totals b", *(f"#by-{by} th + td [data-count]" for by in ("skill", "route", "day")):
        assert sum(map(int, page.locator(counts).all_inner_texts())) == 71


def test_the_worst_skill_is_first_and_routes_name_their_skills(page):
    assert page.locator("#by-skill th[scope=row]").first.inner_text() == "local.csv_report"
    assert "browser of dev.repo_readiness" in page.locator("#by-route th[scope=row]").all_inner_texts()


def test_incomplete_runs_have_a_mark_and_a_filter(page):
    page.select_option("#outcome", "incomplete")
    assert page.locator("#list .badge").all_inner_texts() == ["incomplete"]


def test_a_filter_and_a_run_have_links_and_back_undoes_a_filter(page):
    page.select_option("#outcome", "failed")
    failed, filtered = listed(page), page.url
    page.locator("#list summary").first.click()
    page.get_by_text("Link to this run").click()
    assert listed(page) == 1
    page.reload()
    assert "native_search_as_answer was broken" in page.inner_text("#list")
    page.go_back()
    assert (page.url, listed(page), page.input_value("#outcome")) == (filtered, failed, "failed")
    page.go_back()
    assert (listed(page), page.input_value("#outcome")) == (71, "")


def test_a_long_task_is_whole_and_can_be_searched(page):
    page.fill("#search", "Aardvarks")
    assert (listed(page), page.inner_text(".run .task")) == (1, LONG_TASK)


def test_on_a_phone_nothing_is_cut_off(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.locator("#list summary").first.click()
    is_cut = "each => each.scrollWidth > each.clientWidth + 1 || each.getBoundingClientRect().right > 390"
    names = "html, .scroll, th[scope=row], td, summary > span:not(.brief), .run li"
    assert page.eval_on_selector_all(names, f"all => all.filter({is_cut}).map(each => each.textContent)") == []


def test_every_outcome_is_explained(page):
    outcomes = page.locator("#outcome option").all_inner_texts()[1:]
    assert (len(outcomes), set(outcomes) - set(page.locator("#terms dt").all_inner_texts())) == (6, set())


def test_no_error_note_or_run_is_left_out(project, tmp_path, browser_page):
    first = project.run(HARMLESS, VIOLATION, END)
    for number in range(25):
        (tmp_path / f"{number}.json").write_text('{"resourceSpans": [')
    for number in range(120):
        copy_as(first, project.runs / f"copy-{number}")
    gate = align_runs([project.runs, *tmp_path.glob("*.json")], spec=project.spec, html=tmp_path / "page.html")
    browser_page.goto((tmp_path / "page.html").as_uri())
    assert browser_page.locator("#remarks .bad").count() == len(gate.errors) == 25
    browser_page.click("#more")
    assert listed(browser_page) == 121


@pytest.mark.parametrize("copies", [249, 520])
def test_a_large_page_is_compressed_and_each_run_opens_as_itself(project, tmp_path, browser_page, copies):
    first = project.run(HARMLESS, END)
    for number in range(copies):
        append_rows(copy_as(first, project.runs / f"copy-{number}"), {"event": "note", "message": f"of {number}."})
    align_runs(project.runs, spec=project.spec, html=tmp_path / "page.html", workers=2)
    assert "note: of" not in (tmp_path / "page.html").read_text()
    for number in 0, 99, copies - 1:
        browser_page.goto(f"{(tmp_path / 'page.html').as_uri()}#run=copy-{number}")
        browser_page.get_by_text(f"note: of {number}.").wait_for()
        assert "verdict: " in browser_page.inner_text(".run")
