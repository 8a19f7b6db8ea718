"""The command's logging. The library only emits records, and configures nothing."""

import logging

from verifier.cli.terminal import warn


class _ToTerminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(self.format(record))


def configure_logs(*, verbose: bool, as_json: bool) -> None:
    handler = _ToTerminal()
    if verbose or as_json:
        handler.setFormatter(_structured(as_json=as_json))
    for name in ("committee", "verifier"):
        logger = logging.getLogger(name)
        logger.handlers = [handler]
        logger.setLevel(logging.DEBUG if verbose else logging.INFO)


def _structured(*, as_json: bool) -> logging.Formatter:
    import structlog

    return structlog.stdlib.ProcessorFormatter(
        processor=structlog.processors.JSONRenderer() if as_json else structlog.processors.LogfmtRenderer(),
        foreign_pre_chain=[
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.stdlib.add_log_level,
            structlog.stdlib.ExtraAdder(),
        ],
    )
