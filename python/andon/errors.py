"""Every failure that Andon reports is an `Error`, and also the built-in exception of its kind."""

import linecache
from typing import Any

from andon.records import GuardReport


class Error(Exception):
    """The base of Andon's exceptions."""


class InputError(Error, ValueError):
    """A graph, option, tensor or file that can't be right."""


class InputTypeError(InputError, TypeError):
    """An argument of the wrong Python type or element type."""


class IndexRangeError(Error, IndexError):
    """An index tensor points outside the axis that it selects from."""


class LimitError(Error, ValueError):
    """Valid, but past a stated limit of Andon or of the device."""


class DeviceError(Error, RuntimeError):
    """No such device, a driver's failure, or a lost device."""


class OutOfMemoryError(Error, MemoryError):
    """On the host or on the device."""


class SystemCallError(Error, OSError):
    """The operating system refused, as when a file can't be written."""


class InternalError(Error, RuntimeError):
    """A fault in Andon itself."""


class GuardError(Error, FloatingPointError):
    """A guard tripped. `filename`, `lineno` and `text` are those of the line at fault."""

    def __init__(self, report: GuardReport) -> None:
        self.report = report
        self.filename = report.origin.source.file
        self.lineno = report.origin.source.line
        self.text = linecache.getline(self.filename, self.lineno).strip()
        message = report.message
        if self.text:
            message += f'\n  File "{self.filename}", line {self.lineno}\n    {self.text}'
        super().__init__(message)

    def __reduce__(self) -> tuple[Any, ...]:
        # It must pickle, since worker processes send their exceptions to their parents.
        return type(self), (self.report,), self.__dict__
