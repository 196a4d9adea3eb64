import shutil

import pytest
from playwright.sync_api import sync_playwright

from report_harness import ReportPage


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser):
    """A function that opens a study's report. On teardown, no page may have recorded an error."""
    reports = []

    def open_page(results_dir, width=1366):
        reports.append(ReportPage(browser, results_dir, width))
        return reports[-1]

    yield open_page
    for report in reports:
        report.page.close()
        assert report.errors == []
