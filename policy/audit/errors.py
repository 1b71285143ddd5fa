"""`apply` raises this error when it cannot keep its record."""

from __future__ import annotations

from ..engine.errors import Error
from ..engine.text import printable


class AuditError(Error):
    """A record could not be written, so `apply` hands out no session."""

    def __init__(self, folder: str, reason: str, help: str | None = None) -> None:
        super().__init__(folder, reason, help)
        self.folder, self.reason, self.help = folder, reason, help

    def __str__(self) -> str:
        message = printable(f"cannot write to the audit folder `{self.folder}`: {self.reason}")
        return f"{message}\nhelp: {self.help}" if self.help else message
