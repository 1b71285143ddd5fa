"""Where the paths of an ORT model package lead, and how far they may."""

from __future__ import annotations

import re
from pathlib import Path

from ..engine.errors import bad_input
from .paths import climbs, inside, is_absolute, is_file

ASSET_FOLDER = re.compile(r"sha256-[0-9a-f]{64}")
_ASSET = re.compile(r"sha256:([0-9a-f]{64})(?:/(.*))?", re.DOTALL)


class PackagePaths:
    """Its methods raise InputError."""

    def __init__(self, manifest: Path, *, portable: bool) -> None:
        self.root, self._portable = manifest.parent, portable
        # In the Hugging Face cache, every file of the package is a link into one other folder.
        self._homes = [self.root, manifest.resolve().parent]
        self._assets: dict[str, Path] = {}

    def move_asset(self, uri: str, text: str) -> None:
        self._assets[uri.removeprefix("sha256:")] = self.resolve(self.root, text)

    def resolve(self, folder: Path, text: str) -> Path:
        path = self._asset(text) if text.startswith("sha256:") else folder / text
        if self._portable and (is_absolute(text) or climbs(text) or not inside(path, *self._homes)):
            help = "a portable package has only relative paths, with no `..` and no link that leads out"
            raise bad_input(f"the path `{text}` leaves the package", help)
        return path

    def holds(self, path: Path) -> bool:
        return inside(path, self.root, *self._assets.values()) or (
            is_file(path) and inside(path, *self._homes)
        )

    def _asset(self, text: str) -> Path:
        if (match := _ASSET.fullmatch(text)) is None:
            raise bad_input(f"`{text}` is not a shared asset", "write `sha256:` and 64 lower-case hex digits")
        checksum, rest = match.groups("")
        if is_absolute(rest) or climbs(rest):
            raise bad_input(f"the path `{text}` leaves its shared asset")
        return self._assets.get(checksum, self.root / "shared_assets" / f"sha256-{checksum}") / rest
