"""ONNX Runtime's wheels, which install the same files and so overwrite one another."""

from __future__ import annotations

from pathlib import Path

from .sysfs import read


def clash(site: Path, loaded: str | None) -> str | None:
    """A problem, if several wheels in the folder `site` claim the `onnxruntime` package."""
    names = sorted(
        folder.name.partition("-")[0].replace("_", "-")
        for folder in site.glob("*onnxruntime*.dist-info")
        if "\nonnxruntime/__init__.py," in f"\n{read(folder / 'RECORD')}"
    )
    if len(names) < 2:
        return None
    winner = f", and `{loaded}` is the one in use" if loaded else ""
    return (
        f"the wheels {' and '.join(f'`{name}`' for name in names)} overwrite each other{winner}: "
        "uninstall them all, then install one"
    )
