"""The console in headless Chromium. With CAMELEER_SHOTS naming a folder, the pages are saved there as pictures."""

import json
import os

import pytest
from playwright.async_api import async_playwright, expect

from cameleer_llm.store import audit
from cameleer_llm.testing import Answer, Fault
from tests.console.browser import launch
from tests.console.support import serving
from tests.server.shop import LARGE, SMALL, cameleer
from tests.servers import free_port, needs_program

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"

expect.set_options(timeout=30_000)


@pytest.fixture
async def page():
    program = needs_program("chromium", "chromium")
    async with async_playwright() as playwright:
        browser = await launch(playwright, program)
        page, faults = await browser.new_page(viewport={"width": 1200, "height": 700}, locale="en-US"), []
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
        await browser.close()
    assert not faults


async def refresh(page):
    async with page.expect_response("**/api/pages/**"):
        await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


async def fits_every_screen(page, name):
    for width, scheme in ((360, "dark"), (1200, "light")):
        await page.set_viewport_size({"width": width, "height": 700})
        await page.emulate_media(color_scheme=scheme)
        assert await page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("CAMELEER_SHOTS"):
            await page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)
    assert await page.locator("main img, main .written b").count() == 0


async def test_an_operator_decides_calls_and_follows_a_run(shop, sim, page):
    sly = {
        "order_id": f"EU\u202e1-\u200b{MARKUP} p\u0430ypal \u05d0 100 200 {'x' * 200}",
        "amount": 9007199254740993,
    }
    sim.script(
        Fault(529, MARKUP), Fault(429), Answer(MARKUP, tool_calls=[("refund", sly)]), "It is refunded."
    )
    async with serving(shop, sim):
        await page.goto(shop.link)
        await expect(page.get_by_text("No model calls in this range")).to_be_visible()
        assert "link" not in page.url
        await fits_every_screen(page, "empty")

        await shop.post("/support", MARKUP.encode(), {"ticket": "a/b?c#<b>"})
        await shop.post("/tools/refund", LARGE)
        await page.get_by_text("2 calls waiting for you").click()  # It comes by itself.
        first, second, third = (page.get_by_role("article").nth(number) for number in range(3))
        await expect(first.locator("dd.text")).to_contain_text(f"EUU+202E1-U+200B{MARKUP}")
        await expect(first.locator("dd.number")).to_have_text("90071992547409939,007,199,254,740,993")
        await expect(first.locator(".caution")).to_contain_text(["invisible characters", "mixes alphabets"])

        await second.get_by_role("textbox").fill("Too mu")
        shop.faults.append(TimeoutError("The bank went quiet."))
        await shop.post("/tools/refund", SMALL)
        await refresh(page)
        await expect(third).to_contain_text("Outcome unknown")
        await fits_every_screen(page, "inbox")
        await page.keyboard.type("ch\n")
        await expect(second.get_by_role("status")).to_have_text("Denied")

        place = await third.evaluate("card => card.offsetTop")
        await first.get_by_role("button", name="Approve").dblclick()
        await expect(first.get_by_role("status")).to_have_text("Approved")
        assert await third.evaluate("card => card.offsetTop") == place
        await third.get_by_role("textbox").fill("Receipt 7")
        await third.get_by_role("button", name="It happened").click()
        await expect(third.get_by_role("status")).to_have_text("Recorded as done")
        decisions = [
            (each.event, each.note)
            for each in await shop.store.read(audit.page)
            if each.actor == "console link"
        ]
        assert decisions == [("denied", "Too much"), ("approved", None), ("resolved", "It happened.")]

        await first.get_by_role("link").click()
        steps = page.locator(".timeline h2")
        await expect(steps).to_contain_text(["User", "Retry", "Fallback", "Turn 1", "refunddone", "Turn 2"])
        await expect(page.get_by_text("approved by console link")).to_be_visible()
        await fits_every_screen(page, "run")
        assert len(shop.refunds) == 2

        for tab, text in (
            ("Runs", MARKUP),
            ("Providers", "429: The simulator was told to fail."),
            ("Keys", "(no key)"),
            ("Overview", "Latency"),
        ):
            await page.get_by_role("link", name=tab, exact=True).click()
            await expect(page.get_by_role("main")).to_contain_text(text)
            await fits_every_screen(page, tab.lower())
        errors = page.get_by_role("region", name="Errors")
        await expect(errors.locator("b")).to_have_text(["1", "1", "0", "0", "0"])
        await errors.get_by_role("img").press("Home")
        await expect(errors.locator("b")).to_have_text(["0"] * 5)


async def test_a_key_signs_in_outlasts_a_restart_and_is_revoked(shop, sim, page):
    async def sign_in(key):
        await page.get_by_label("Admin key").fill(key)
        await page.keyboard.press("Enter")

    team = await cameleer("keys", "create", "team", "--budget", "25", "--models", "groq/*")
    ada, port = await cameleer("keys", "create", "ada", "--admin"), free_port()
    async with serving(shop, sim, port=port):
        await page.goto(f"{shop.url}/console#link=1.00")
        await expect(page.get_by_role("alert")).to_contain_text("The link has expired")
        await sign_in(team.strip())
        await expect(page.get_by_role("alert")).to_contain_text("'team' is not one")
        await sign_in(ada.strip())
        await page.get_by_role("link", name="Keys").click()
        await expect(page.get_by_role("row", name="team")).to_contain_text("$0.00 of $25.00")
        assert "cml_" not in json.dumps(await page.context.storage_state())
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    await fits_every_screen(page, "offline")
    async with serving(shop, sim, port=port):
        await refresh(page)
        await expect(page.get_by_role("alert")).to_have_count(0)
        await cameleer("keys", "revoke", "ada")
        await expect(page.get_by_role("alert")).to_contain_text("revoked")
        await expect(page.get_by_role("table")).to_have_count(0)


async def test_huge_arguments_are_folded_and_fill_a_page_sooner(shop, sim, page):
    async with serving(shop, sim):
        for name in ("first", "second"):
            await shop.post("/tools/refund", LARGE | {"order_id": f"{'word ' * 120_000}{name}"})
        await page.goto(shop.url)
        await expect(page).to_have_url(f"{shop.url}/console")
        await page.goto(shop.link)
        await page.get_by_text("2 calls waiting for you").click()
        await expect(page.get_by_role("article")).to_have_count(1)
        await expect(page.get_by_role("button", name="Approve")).to_be_in_viewport()
        await fits_every_screen(page, "huge")
        await expect(page.locator("details")).to_contain_text("word first")
        await page.get_by_role("link", name="Next page").click()
        await expect(page.get_by_text("600,006 characters: open to read them")).to_be_visible()
