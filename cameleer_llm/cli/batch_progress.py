"""What a batch shows on stderr: a bar on a terminal, and otherwise a line now and then."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from cameleer_llm.batch.results import Record, Results
from cameleer_llm.batch.runner import Tally
from cameleer_llm.cli.output import as_text

MAX_SHOWN = 100
"""Of lines that fail, and of warnings. The output file has every failure."""
LOG_EVERY_SECONDS = 10

_ADVICE = {
    "unknown": "An unknown line began an effect, so it is not sent again. If that is safe, add --retry-unknown.",
    "waiting": "A waiting line needs a decision: see cameleer calls list. Then run this again.",
    "failed": "Run this again to retry the lines that failed.",
}


class Display(logging.Handler):
    def __init__(self, tally: Tally) -> None:
        super().__init__(logging.WARNING)
        self._tally, self._console = tally, Console(stderr=True, soft_wrap=True)
        self._warnings: set[str] = set()
        self._reported = 0

    def say(self, message: str, style: str = "") -> None:
        self._console.print(Text(as_text(message), style))

    def warn(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < MAX_SHOWN:
            self._warnings.add(message)
            self.say(message, "yellow")

    def emit(self, record: logging.LogRecord) -> None:
        self.warn(record.getMessage())

    @contextmanager
    def showing_the_log(self) -> Iterator[None]:
        logging.getLogger().addHandler(self)
        try:
            yield
        finally:
            logging.getLogger().removeHandler(self)

    def report(self, record: Record) -> None:
        self._reported += 1
        if self._reported <= MAX_SHOWN:
            cause = f": {record.error['message']}" if record.error else ""
            self.say(f"Line {record.line} ({record.status}){cause}", "red")
        elif self._reported == MAX_SHOWN + 1:
            self.say("Further such lines are only in the output.", "red")

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        tally, is_terminal = self._tally, self._console.is_terminal
        columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
        bar = Progress(*columns, console=self._console, transient=True)
        task = bar.add_task("", total=tally.lines, completed=tally.statuses.total())

        async def follow() -> None:
            while True:
                await asyncio.sleep(0.1 if is_terminal else LOG_EVERY_SECONDS)
                done = tally.statuses.total()
                if not is_terminal:
                    self.say(f"{done:,} of {tally.lines:,} lines, {self._spent()}")
                bar.update(task, completed=done, description=self._spent())

        follower = asyncio.create_task(follow())
        try:
            with bar if is_terminal else nullcontext():
                yield
        finally:
            follower.cancel()

    def _spent(self) -> str:
        bill = self._tally.bill
        tokens = f"{bill.usage.input_tokens:,} tokens in, {bill.usage.output_tokens:,} out"
        if bill.unpriced and not bill.cost:
            return f"{tokens}, price unknown"
        return f"{tokens}, ${bill.cost:.4f}" + (f" and {bill.unpriced:,} unpriced" if bill.unpriced else "")

    def summarise(self, results: Results) -> None:
        tally = self._tally
        counts = [f"{count:,} {status}" for status, count in tally.statuses.most_common()]
        if left := tally.lines - tally.statuses.total():
            counts.append(f"{left:,} left")
        if tally.stopped_by:
            self.say(f"Stopped. {tally.stopped_by}", "red")
        reused = f" {tally.reused:,} had been done before." if tally.reused else ""
        self.say(f"{tally.lines:,} line(s): {', '.join(counts)}.{reused}")
        self.say(f"This run used {self._spent()}. The results are in {results.path}")
        if tally.retired:
            self.say(f"{tally.retired:,} result(s) whose lines are gone have moved to {results.retired}")
        for status in filter(_ADVICE.__contains__, +tally.statuses):
            self.say(_ADVICE[status], "yellow")
        if left:
            self.say("Run this again to carry on.", "yellow")
