import signal

from click.testing import CliRunner

from cameleer_llm.cli import app


def invoke(*arguments, input=None):
    """Runs a command in this process, which is quicker than starting one."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        return CliRunner().invoke(app, arguments, input, catch_exceptions=False)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
