"""Every key's account, and the usage that is on its way to the store."""

import asyncio
import logging
import os
from collections import defaultdict
from contextlib import suppress

from cameleer_llm.accounts.account import Account
from cameleer_llm.store import Store, StoreError, Transaction, access_keys, traffic, usage
from cameleer_llm.store.access_keys import Grants
from cameleer_llm.store.traffic import Traffic
from cameleer_llm.store.usage import Totals

log = logging.getLogger("cameleer")

WRITE_EVERY_SECONDS = 0.5
MAX_SERIES = 10_000
"""Pairs of key and model. A client can name any number of models, so the rest count as "other"."""


class Books:
    def __init__(self, store: Store) -> None:
        self.accounts: dict[str, Account] = {"": Account(store, "", Grants())}
        self.counts_everyone = False
        """A server does. Without one, a call with no key is not counted, and so needs no store."""
        self._store = store
        self._unwritten: defaultdict[tuple[str, str], Traffic] = defaultdict(Traffic)
        self._written: defaultdict[tuple[str, str], Totals] = defaultdict(Totals)
        self._batch: dict[tuple[str, str], Traffic] = {}
        self._name, self._batches = os.urandom(8).hex(), 0
        self._writer: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    def open_account(self, name: str, grants: Grants) -> Account:
        """A key's grants never change, so its account is made once."""
        if name not in self.accounts:
            self.accounts[name] = Account(self._store, name, grants)
            self._keep_writing()
        return self.accounts[name]

    async def find_account(self, name: str) -> Account:
        """For a run that goes on in its caller's absence."""
        key = await self._store.read(access_keys.find, name)
        return self.open_account(name, key.granted if key else Grants())

    def totals_of(self, key: str, model: str) -> Traffic:
        series = key, model
        if series not in self._unwritten:
            self._keep_writing()
            if series not in self._written and len(self._written) + len(self._unwritten) >= MAX_SERIES:
                series = key, "other"
        return self._unwritten[series]

    def since_start(self) -> dict[tuple[str, str], Totals]:
        both: defaultdict[tuple[str, str], Totals] = defaultdict(Totals)
        for series, totals in (*self._written.items(), *self._unwritten.items()):
            both[series].add(totals)
        return {series: totals for series, totals in both.items() if totals.calls or totals.hits}

    def _keep_writing(self) -> None:
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_until_closed())

    async def _write_until_closed(self) -> None:
        is_last = has_failed = False
        while not is_last:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), WRITE_EVERY_SECONDS)
            is_last = self._closing.is_set()
            try:
                await self._write_usage()
                for account in list(self.accounts.values()):
                    for allowance in account.allowances:
                        await allowance.tidy(leaving=is_last)
                has_failed = False
            except StoreError as error:
                if is_last or not has_failed:
                    log.error("Usage cannot be written%s: %s", "" if is_last else " yet", error)
                has_failed = True

    async def _write_usage(self) -> None:
        await self._send_batch()  # One that failed goes again as it was, before anything joins it.
        if self._unwritten:
            self._batch, self._unwritten = self._unwritten, defaultdict(Traffic)
            self._batches += 1
            for series, totals in self._batch.items():
                self._written[series].add(totals)
            await self._send_batch()

    async def _send_batch(self) -> None:
        if self._batch:
            await self._store.run_unsynced(_add_once, self._name, self._batches, self._batch)
            self._batch = {}

    async def close(self) -> None:
        self._closing.set()
        if self._writer:
            await self._writer


def _add_once(tx: Transaction, writer: str, number: int, batch: dict[tuple[str, str], Traffic]) -> None:
    if usage.is_new_batch(tx, writer, number):
        traffic.add(tx, batch)
