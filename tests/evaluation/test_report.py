"""The report, in a real browser and in the kind of frame that the pipelines UI gives it."""

import html
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.evaluation.conftest import SCRIPT
from tests.evaluation.made_up import evaluation_of, hits, record_of
from towerline.evaluation import Evaluation
from towerline.runs.report.charts import line_chart
from towerline.runs.report.html import html_report, index_page

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
IMAGE = '"><img src=missing.png>'
GOOD = evaluation_of(hits(0.3), popular=hits(0.1))
WORSE = evaluation_of(hits(0.2), live=hits(0.3), popular=hits(0.1))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@contextmanager
def framed(browser, report, width=1200):
    """The report's frame. Leaving it fails on any console message, request or dialog."""
    page, noise = browser.new_page(viewport={"width": width, "height": 800}), []
    for event in ("console", "pageerror", "request", "dialog"):
        page.on(event, lambda happened: noise.append(happened))
    page.set_content(
        '<body style="margin: 0"><iframe sandbox="allow-scripts" '
        f'style="border: 0; width: 100%; height: 790px" srcdoc="{html.escape(report)}"></iframe>'
    )
    yield page.frame_locator("iframe")
    page.close()
    assert not noise


@pytest.fixture(scope="module")
def full_report(shop):
    profile = shop.log.profile.model_dump(mode="json") | {"event_types": {IMAGE: 1}}
    record = record_of(
        5,
        shop.evaluation,
        source=SCRIPT,
        live_version="v1",
        profile=profile,
        drift=[{"name": f"share of '{IMAGE}'", "before": 0.1, "now": 0.9, "notable": True}],
        training=shop.training,
        seconds={"train": 3.0},
        settings=shop.settings.model_dump(mode="json"),
    )
    return html_report(record, [record_of(0, GOOD), record_of(1, WORSE, GOOD), record_of(9, GOOD)])


def test_users_text_stays_text_and_nothing_is_fetched(browser, full_report):
    with framed(browser, full_report) as frame:
        assert frame.locator(".lists li").first.inner_text().startswith(SCRIPT)
        assert frame.locator(".lists h3").last.inner_text().startswith(SCRIPT)
        assert frame.locator("body").inner_text().count(IMAGE) == 2
        assert frame.locator("script, img").count() == 0


def test_the_report_has_every_part(browser, full_report, shop):
    with framed(browser, full_report) as frame:
        assert frame.locator("h2").all_inner_texts() == [
            "Against the baselines",
            "The next event",
            "The two stages, for the next visit",
            "The two stages, for the next event",
            "Recall against k",
            "What the gate checked",
            "NDCG@10 by slice",
            "What context adds",
            "What goes with a basket",
            "Training",
            "Index",
            "Coverage and popularity bias",
            "Data",
            "NDCG@10 over the last 3 scored runs",
            "What users would have seen",
            "Similar items",
            "Time and peak memory by step",
            "Settings that differ from the defaults",
        ]
        assert (
            frame.locator(".tile b").first.inner_text()
            == f"{shop.evaluation.metrics['ndcg@10']:.4f}"
        )
        assert all(
            line.bounding_box()["width"] > 100 for line in frame.locator("polyline.model").all()
        )


@pytest.mark.parametrize("width", [360, 1200])
def test_the_verdict_is_on_the_first_screen_and_the_page_fits(browser, full_report, width):
    with framed(browser, full_report, width) as frame:
        assert frame.locator(".tiles").bounding_box()["y"] < 500
        assert frame.locator("html").evaluate("page => page.scrollWidth") <= width


@pytest.mark.parametrize(
    ("record", "title", "reason"),
    [
        (record_of(0, GOOD), "Went live", "clearly better"),
        (record_of(0, GOOD, outcome="running"), "Cleared to go live", "clearly better"),
        (record_of(0, WORSE, GOOD, live_version="v1"), "Refused by the gate", "v1 stayed live"),
        (record_of(0, evaluation_of(hits(0), popular=hits(0))), "Went live", "0.0000"),
        (
            record_of(0, Evaluation(seen="allow", input_events=3, items=2)),
            "Went live (unevaluated)",
            "too little data",
        ),
        (record_of(0, outcome="failed", step="ingest", reason=SCRIPT), "Failed in ingest", SCRIPT),
        (record_of(0, GOOD, outcome="failed", reason="disk full"), "Failed", "disk full"),
    ],
)
def test_each_outcome_leads_with_its_reason(browser, record, title, reason):
    with framed(browser, html_report(record)) as frame:
        assert frame.locator("h1").inner_text() == title
        assert reason in frame.locator(".verdict").inner_text()


def test_the_index_leads_to_a_report(browser, tmp_path):
    runs = [
        record_of(0, GOOD),
        record_of(1, WORSE, GOOD),
        record_of(2, outcome="failed", reason=SCRIPT),
    ]
    (tmp_path / "index.html").write_text(index_page(runs))
    (tmp_path / runs[1].id).mkdir()
    (tmp_path / runs[1].id / "report.html").write_text(html_report(runs[1]))
    page = browser.new_page()
    page.goto((tmp_path / "index.html").as_uri())
    assert page.locator(".badge").all_inner_texts() == ["failed", "refused", "promoted"]
    assert SCRIPT in page.locator("table").inner_text()
    page.get_by_role("link").first.click()
    assert page.locator("h1").inner_text() == "Refused by the gate"


def test_a_chart_places_points_on_round_axes_and_skips_those_not_finite():
    chart = line_chart({"model": [(0, 0.1), (5, float("nan")), (10, 0.37)]})
    assert chart.lines == {"model": [(0, 75), (100, 7.5)]}
    assert [label for _, label in chart.y_ticks] == ["0", "0.1", "0.2", "0.3", "0.4"]
    assert line_chart({"model": []}) is None
