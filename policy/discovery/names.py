"""Linux: product names from the system's id databases, which are often absent or old."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from .vendors import AMD

_PCI_IDS = ("usr/share/hwdata/pci.ids", "usr/share/misc/pci.ids")


@cache
def pci_name(root: Path, vendor_id: int, product_id: int, revision: int | None) -> str | None:
    # One id of AMD's covers several products, which only the revision tells apart.
    if vendor_id == AMD and revision is not None:
        row = rb"\n%04X,\t%02X,\t(.+)" % (product_id, revision)
        if match := re.search(row, _content(root / "usr/share/libdrm/amdgpu.ids")):
            return match[1].decode(errors="replace").strip()
    # A vendor's line, any of its indented or comment lines, then the product's.
    entry = rb"\n%04x  .*(?:\n[\t#].*)*?\n\t%04x  (.+)" % (vendor_id, product_id)
    for name in _PCI_IDS:
        if match := re.search(entry, _content(root / name)):
            return match[1].decode(errors="replace").strip()
    return None


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
