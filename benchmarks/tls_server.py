"""Hypercorn, with HTTP/1.1 and HTTP/2 over TLS, for the transport checks. tls_server.py PORT

It writes its authority's certificate to ca.pem, in the working directory.

/wait      answers after a second, with the version of HTTP
/silent    never answers
/stalled   starts to answer, and never ends
/open      says how many calls to those two have not been hung up on
"""

import asyncio
import sys

import hypercorn.asyncio
import trustme
import uvloop

unanswered = set()


async def app(scope, receive, send) -> None:
    async def answer(text: object, is_whole: bool = True) -> None:
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": str(text).encode(), "more_body": not is_whole})

    if scope["type"] != "http":
        return
    while (await receive()).get("more_body"):
        pass
    if scope["path"] == "/wait":
        await asyncio.sleep(1)
        await answer(scope["http_version"])
    elif scope["path"] == "/open":
        await answer(len(unanswered))
    else:
        unanswered.add(asyncio.current_task())
        try:
            if scope["path"] == "/stalled":
                await answer("Half", is_whole=False)
            await receive()
        finally:
            unanswered.remove(asyncio.current_task())


authority = trustme.CA()
authority.cert_pem.write_to_path("ca.pem")
authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
config = hypercorn.Config.from_mapping(
    bind=f"127.0.0.1:{sys.argv[1]}", certfile="server.pem", keyfile="server.pem", backlog=4096
)
uvloop.run(hypercorn.asyncio.serve(app, config))
