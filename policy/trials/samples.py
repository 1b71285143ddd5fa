"""A sample is an `.npz` file with a model's inputs and, if the user has them, its expected outputs."""

from __future__ import annotations

import math
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from ..engine.errors import bad_input, suggest
from ..engine.kinds import show_size
from ..storage.files import open_regular
from .inputs import MAX_BYTES, BadFeedError, fitted

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_HOW = "save it with `numpy.savez(file, input_name=array, ...)`"
# zipfile and NumPy raise these for damaged, encrypted and oversized members.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, MemoryError)


class Sample(NamedTuple):
    """Holds one session's part of a sample."""

    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]


def read_arrays(path: Path) -> dict[str, Any]:
    """Return a sample's arrays by name, or raise InputError."""
    with open_regular(path) as file:
        try:
            archive = zipfile.ZipFile(file)
        except _DAMAGE:
            raise bad_input("the file is not an `.npz` archive", _HOW, file=path) from None
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise bad_input(f"the arrays pass the limit of {show_size(MAX_BYTES)}", file=path)
        return {name.removesuffix(".npy"): _array(archive, name, path) for name in archive.namelist()}


def split(sessions: Mapping[str, InferenceSession], given: Mapping[str, Any]) -> dict[str, Sample]:
    """Return a sample for each role that the arrays are about. Raises BadFeedError.

    An array named `role/name` is for one sub-model, and one named `name` for all that have it.
    """
    samples, unused, known = {}, set(given), []
    for role, session in sessions.items():
        inputs = [wire.name for wire in session.get_inputs()]
        outputs = [wire.name for wire in session.get_outputs() if wire.name not in inputs]
        keys = {name: key for name in inputs + outputs for key in (name, f"{role}/{name}") if key in given}
        unused -= {*keys, *keys.values()}
        known += inputs + outputs
        samples[role] = Sample(
            *({name: given[keys[name]] for name in names if name in keys} for names in (inputs, outputs))
        )
    for name in sorted(unused):
        unnamed = re.fullmatch(r"arr_\d+", name)
        help = f"name each array: `numpy.savez(file, {known[0]}=...)`" if unnamed else suggest(name, known)
        raise BadFeedError(f"the model has no input or output `{name}`", help)
    meant = {role: sample for role, sample in samples.items() if sample.inputs} or samples
    return {
        role: sample._replace(inputs=fitted(sessions[role], sample.inputs, convert=True))
        for role, sample in meant.items()
    }


def _array(archive: zipfile.ZipFile, name: str, path: Path) -> Any:
    from numpy.lib.format import read_array

    try:
        with archive.open(name) as member:
            shape, dtype = _header(member)
            if dtype.hasobject:
                message = f"`{name.removesuffix('.npy')}` holds pickled objects, which are never loaded"
                raise bad_input(message, "save arrays of numbers or `str`, one for each input", file=path)
            # NumPy would allocate whatever the header claims.
            if math.prod(shape) * dtype.itemsize > archive.getinfo(name).file_size:
                raise EOFError
            member.seek(0)
            return read_array(member, allow_pickle=False)
    except _DAMAGE:
        raise bad_input(f"`{name}` is damaged, or is not an array", _HOW, file=path) from None


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], Any]:
    from numpy.lib import format as npy

    read = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read(member)
    return shape, dtype
