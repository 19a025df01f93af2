"""Remakes console.png. It sends a server ten minutes of traffic against the simulator, since the charts are real."""

import asyncio
import os
import random
import shutil
import tempfile
import time
from contextlib import asynccontextmanager, chdir
from pathlib import Path

import aiohttp
from playwright.async_api import async_playwright

from cameleer_llm import Runtime, tool
from cameleer_llm.server import listening
from cameleer_llm.store import access_keys
from cameleer_llm.store.access_keys import Grants
from cameleer_llm.testing import Answer, Fault, Simulator
from tests.console.browser import launch

PICTURE = Path(__file__).with_name("console.png").absolute()
SECONDS = 600
CONFIG = """
[models]
smart = {{ endpoints = ["{claude}&coalesce=true&responseCache=exact"], fallbacks = ["fast"] }}
fast = "{gpt}&coalesce=true&responseCache=exact"
cheap = "{gemini}"
"""
ROUTES = """
- from:
    uri: rest:post:/support
    steps:
      - agent: {{model: "{claude}", tags: shop, parameters: {{fallbackModels: "{gpt}"}}}}
"""
KEYS = {
    "ada": Grants(admin=True),
    "support-bot": Grants(budget=50, period="day", rpm=600),
    "search": Grants(budget=200, period="month"),
}


@tool(tags="shop", approval=lambda amount, **_: amount > 200)
def refund(order_id: str, amount: float, reason: str) -> str:
    """Pays money back."""
    return f"Refunded {amount}."


def provider(slowness, fails):
    def answer(request):
        if request.body.get("tools") and "tool_result" not in request.raw.decode():
            asked = {
                "order_id": f"EU-{random.randint(4000, 4999)}",
                "amount": 480,
                "reason": "It came broken.",
            }
            return Answer("I will refund it.", tool_calls=[("refund", asked)])
        if random.random() < fails():
            return Fault(random.choice([429, 529, 529]), "Overloaded")
        tokens = random.randint(2000, 9000)
        return Answer(
            "Here you are.",
            input_tokens=tokens,
            output_tokens=random.randint(100, 700),
            cache_read_tokens=random.choice([0, tokens // 2]),
            delay=random.lognormvariate(0, 0.35) * slowness * (1 + 2 * fails()),
        )

    return answer


@asynccontextmanager
async def shop(progress):
    """Gives the server's address and its keys. One provider has a bad minute."""
    with Simulator() as claude, Simulator() as others, tempfile.TemporaryDirectory() as folder, chdir(folder):
        claude.default = provider(0.8, lambda: 0.4 if 0.6 < progress() < 0.7 else 0.01)
        others.default = provider(0.4, lambda: 0.005)
        endpoints = {
            "claude": claude.endpoint("anthropic", "claude-sonnet-4-5"),
            "gpt": others.endpoint("openai-chat", "gpt-4.1", provider="openai"),
            "gemini": others.endpoint("gemini", "gemini-2.5-flash"),
        }
        Path("cameleer.toml").write_text(CONFIG.format(**endpoints))
        Path("shop.yaml").write_text(ROUTES.format(**endpoints))
        properties = {"camel.server.port": 0}
        runtime = Runtime(
            "shop.yaml",
            config="cameleer.toml",
            store="sqlite:///state.db",
            tools=[refund],
            properties=properties,
        )
        keys = {name: await runtime.engine.store.run(access_keys.create, name, KEYS[name]) for name in KEYS}
        async with listening(runtime) as url:
            yield url, keys


async def send_traffic(url, keys, progress):
    async def post(path, key, **body):
        async with http.post(path, headers={"x-api-key": keys[key]}, **body) as response:
            await response.read()

    async with aiohttp.ClientSession(url) as http, asyncio.TaskGroup() as calls:
        for text in ("My vase came broken. Please refund it.", "The lamp's glass is cracked."):
            await post("/support", "support-bot", data=text)
        while progress() < 1:
            question = random.randint(1, 20) if random.random() < 0.2 else os.urandom(8).hex()
            body = {
                "model": random.choice(["smart", "smart", "fast", "cheap"]),
                "messages": [{"role": "user", "content": f"Question {question}"}],
            }
            for _ in range(random.choice([1] * 15 + [3])):
                calls.create_task(
                    post("/v1/chat/completions", random.choice(["support-bot", "search"]), json=body)
                )
            await asyncio.sleep(random.expovariate(2 + 2 * progress()))


async def main():
    began = time.monotonic()

    def progress():
        return (time.monotonic() - began) / SECONDS

    async with shop(progress) as (url, keys), async_playwright() as playwright:
        await send_traffic(url, keys, progress)
        browser = await launch(playwright, shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 1200, "height": 800}, locale="en-US")
        await page.goto(f"{url}/console#overview?range=10m")
        await page.get_by_label("Admin key").fill(keys["ada"])
        await page.keyboard.press("Enter")
        await page.get_by_role("table").wait_for()
        await page.screenshot(path=PICTURE, full_page=True)


if __name__ == "__main__":
    asyncio.run(main())
