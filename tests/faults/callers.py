"""The callers of a cluster, and what they were told."""

import asyncio
import itertools
import json
import re
import time
from collections import Counter
from typing import NamedTuple

import aiohttp

from tests.faults.cluster import BUDGET_CENTS, Node
from tests.faults.witnesses import ANSWER_TOKENS

FIRST_CONTENT = re.compile(r'"(text|content)": ?"The')
TRIES = 400
REFUSALS_BEFORE_THE_NEXT_KEY = 20


class Heard(NamedTuple):
    status: int
    """0 if the connection failed."""
    text: str
    node: Node
    began: float
    ended: float


class Callers:
    def __init__(self, cluster, http, chance):
        self._cluster, self._http, self._chance = cluster, http, chance
        self._orders = (f"order-{number}" for number in itertools.count())
        self.statuses, self.refusals = Counter(), Counter()
        self.chats, self.unanswered_chats = 0, []
        self.acknowledged = []
        """Each request that was answered with a result, and that answer."""
        self.booked, self.lost_approvals, self.unknown = set(), [], 0

    async def post(self, path, body, key="shop", headers=None, node=None):
        node, began, status, text = node or self._chance.choice(self._cluster.nodes), time.monotonic(), 0, b""
        headers = {"authorization": f"Bearer {self._cluster.keys[key]}"} | (headers or {})
        content = {"data" if isinstance(body, str) else "json": body}
        try:
            async with self._http.post(node.url + path, headers=headers, **content) as reply:
                async for chunk in reply.content.iter_any():
                    text += chunk
                status = reply.status
        except (aiohttp.ClientError, TimeoutError):
            pass
        self.statuses[status] += 1
        return Heard(status, text.decode(), node, began, time.monotonic())

    async def insist(self, *request):
        """Asks again, of any node, until it has an answer."""
        for _ in range(TRIES):
            if 0 < (heard := await self.post(*request)).status < 500:
                break
            await asyncio.sleep(0.1)
        return heard

    async def _insist_twice(self, *request):
        """As a caller does who times out and asks again while the first request is still being served."""
        return await asyncio.gather(self.insist(*request), self.insist(*request))

    async def ask_model(self, model, prompt, key="shop", node=None):
        body = {
            "model": model,
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": ANSWER_TOKENS,
        }
        path = self._chance.choice(["/v1/chat/completions", "/v1/messages"])
        return await self.post(path, body | {"stream": self._chance.random() < 0.5}, key, node=node)

    async def chat(self, model="main", key="shop"):
        prompt = f"Question {self._chance.randrange(2000)}"
        heard = await self.ask_model(model, prompt, key)
        self.chats += 1
        if not FIRST_CONTENT.search(heard.text):
            self.unanswered_chats.append(heard)

    async def cached_chat(self):
        await self.chat("cached")

    async def metered_chat(self):
        await self.chat(key="metered")

    async def spend(self):
        key = next(name for name in BUDGET_CENTS if self.refusals[name] < REFUSALS_BEFORE_THE_NEXT_KEY)
        heard = await self.ask_model("main", f"Bill {key}", key)
        self.refusals[key] += "more than is left" in heard.text

    async def pay(self, amount=10):
        order = next(self._orders)
        request = "/tools/pay", {"order": order, "amount": amount}, "shop", {"idempotency-key": order}
        if amount > 200 and (held := await self.insist(*request)).status == 202:
            call = json.loads(held.text)["pending"][0]["id"]
            await self.insist(f"/calls/{call}/approve", {}, "admin")
        for heard in await self._settle(request):
            if heard.status == 202 and json.loads(heard.text)["pending"][0]["reason"] == "approval":
                self.lost_approvals.append(order)

    async def pay_with_approval(self):
        await self.pay(500)

    async def run_agent(self):
        order = next(self._orders)
        await self._settle(("/support", f"Pay for {order}", "shop", {"idempotency-key": order}))

    async def _settle(self, request):
        answers = await self._insist_twice(*request)
        self.acknowledged += [
            (request, text) for text in {each.text for each in answers if each.status == 200}
        ]
        self.unknown += all(each.status == 202 for each in answers)
        return answers

    async def book_trip(self):
        order = next(self._orders)
        answers = [each.text for each in await self._insist_twice("/trip", "", "shop", {"order": order})]
        # One twin may hear "duplicate" while the other is at work. If both do, the trip must have been booked.
        if "booked" in answers or answers == ["duplicate", "duplicate"]:
            self.booked.add(order)
