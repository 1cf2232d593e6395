"""The two streams: results go to stdout, and all else to stderr."""

import logging

from rich.console import Console

from finevox.progress import messages

__all__ = ["MessageHandler", "messages", "results"]

results = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class MessageHandler(logging.Handler):
    """Shows the library's log above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            messages.print(f"Warning: {record.getMessage()}", style="yellow")
        else:
            messages.print(record.getMessage())
