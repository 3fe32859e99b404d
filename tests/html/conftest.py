"""Opens reports from disk in the Chromium on PATH, and records everything that a page tries."""

import shutil
from dataclasses import dataclass, field

import pytest
from playwright import sync_api

from kubectl_gpu_top.core.answers import audit
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.render import html


@dataclass
class Opened:
    page: sync_api.Page
    requests: list[str] = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)  # dialogs, script errors and policy violations

    def texts(self, selector):
        return [" ".join(each.split()) for each in self.page.locator(selector).all_inner_texts()]

    def text(self, selector):
        (only,) = self.texts(selector)
        return only

    def column(self, number):
        return self.texts(f"#inventory tbody tr:visible td:nth-child({number})")


# Playwright keeps an event loop running in this thread, which must be gone before other packages' tests start.
@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs Chromium or Chrome on PATH: `apt-get install chromium fonts-liberation`")
    with sync_api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield launched
        launched.close()


@pytest.fixture
def open_page(browser, tmp_path):
    """Keywords go to the browser's context."""
    contexts = []

    def open_page(source, **options):
        path = tmp_path / f"audit-{len(contexts)}.html"
        path.write_text(source, encoding="ascii")
        contexts.append(browser.new_context(offline=True, **options))
        opened = Opened(page := contexts[-1].new_page())
        page.on("request", lambda request: request.url == path.as_uri() or opened.requests.append(request.url))
        page.on("console", lambda message: opened.complaints.append(message.text))
        page.on("pageerror", lambda error: opened.complaints.append(error.message))
        page.on("dialog", lambda dialog: (opened.complaints.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri(), timeout=120_000)
        return opened

    yield open_page
    for each in contexts:
        each.close()


@pytest.fixture
def open_report(open_page):
    def open_report(facts, group_by="namespace", unfolded=True, result=None, is_acceptance_test=False, **options):
        whole = cluster.Cluster(facts)
        page = html.report(whole, result or audit.run(whole), group_by, "USD", is_acceptance_test=is_acceptance_test)
        opened = open_page(page, **options)
        if unfolded:
            opened.page.locator(".fold").evaluate_all("folds => folds.forEach(fold => fold.open = true)")
        return opened

    return open_report
