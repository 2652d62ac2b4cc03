"""Logs in to a site, and prints all that the page and the agent know of the session."""

import json
import sys

from playwright.sync_api import sync_playwright

with sync_playwright() as p:
    browser = p.chromium.launch()
    page = browser.new_page()
    # An emulated guest is slow. The test has its own deadline.
    page.set_default_timeout(0)
    page.goto(f"{sys.argv[1]}/site/login")
    page.fill("[name=user]", "ada")
    with page.expect_response("**/site/session") as login:
        page.click("button")
    page.wait_for_url("**/site/account")
    page.screenshot(path="account.png")
    known = {
        "greeting": page.inner_text("h1"),
        "page": page.content(),
        "document": page.evaluate("document.cookie"),
        "headers": login.value.all_headers(),
        "storage": page.context.storage_state(),
    }
    page.goto("https://elsewhere.invalid/")
    known["elsewhere"] = page.inner_text("body")
    print(json.dumps(known))
    browser.close()
