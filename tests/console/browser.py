"""Headless Chromium, which talks to nothing but the page."""

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


async def launch(playwright, program):
    return await playwright.chromium.launch(executable_path=program, args=QUIET)
