"""A log of a training run, as comma-separated values."""

from __future__ import annotations

import logging
import socket
import time
from collections.abc import Iterable, Mapping
from typing import Any

__all__ = ["ExternalLogger", "ModelTrainerLog"]

_log = logging.getLogger("experiment_logger")


class ExternalLogger:
    """The base class of other destinations for a `ModelTrainerLog`."""

    def set_runtime_args(self, runtime_args: dict[str, Any]) -> None:
        """Receives the run's settings, once."""
        raise NotImplementedError(f"{type(self).__name__} must define `set_runtime_args`")

    def log(self, log_dict: dict[str, Any]) -> None:
        """Receives one row."""
        raise NotImplementedError(f"{type(self).__name__} must define `log`")


class ModelTrainerLog:
    """Appends to `<expname>_<date>_<time>.log`, whose first line shows `runtime_args`."""

    def __init__(
        self,
        expname: str,
        runtime_args: Any,
        external_loggers: Iterable[ExternalLogger] | None = None,
    ) -> None:
        self.experiment_id = f"{expname}_{time.strftime('%Y%m%d_%H%M%S')}"
        self.filename = f"{self.experiment_id}.log"
        self.external_loggers = list(external_loggers or [])
        self.headers: list[str] | None = None
        self.start_time = self.last_time = time.time()
        self.last_input_count = 0
        self.logstr(f"# {runtime_args}")
        for logger in self.external_loggers:
            given = runtime_args if isinstance(runtime_args, Mapping) else vars(runtime_args)
            logger.set_runtime_args(
                {**given, "experiment_id": self.experiment_id, "hostname": socket.gethostname()}
            )

    def logstr(self, str: str) -> None:
        """Appends one line."""
        with open(self.filename, "a", encoding="utf-8") as file:
            print(str, file=file)
        _log.info("%s", str)

    def log(self, input_count: int, batch_count: int, additional_values: Mapping[str, Any]) -> None:
        """Appends a row. Both counts are totals since the start of the run."""
        now = time.time()
        seconds = now - self.last_time
        inputs = input_count - self.last_input_count
        self.last_time = now
        self.last_input_count = input_count
        row = {
            "time_spent": seconds,
            "cumulative_time_spent": now - self.start_time,
            "input_count": inputs,
            "cumulative_input_count": input_count,
            "cumulative_batch_count": batch_count,
            "inputs_per_sec": inputs / seconds if seconds > 0 else 0.0,
            **{key: additional_values[key] for key in sorted(additional_values)},
        }
        if self.headers is None:
            self.headers = list(row)
            self.logstr(",".join(row))
        self.logstr(",".join(map(str, row.values())))
        for logger in self.external_loggers:
            try:
                logger.log(row)
            except Exception:
                # A broken dashboard is no reason to lose a training run.
                _log.exception("%s failed to log a row", type(logger).__name__)
