"""ELF and PE libraries: their device code, and whether they ask for an executable stack."""

from __future__ import annotations

import struct
from typing import NamedTuple

import msgspec

from rocm_matrix.audit.bundles import read_section, sweep
from rocm_matrix.audit.kpack import Marker, read_marker
from rocm_matrix.audit.source import Source, Unreadable

_CODE = (b".hip_fatbin", b".hip_fat")
_WRAPPERS = (b".hipFatBinSegment", b".hipFatB")
_MARKER = (b".rocm_kpack_ref", b".kpackrf")
_WRAPPER = struct.Struct("<4s12xQ")
_LONGEST_TABLE = 16 << 20
_X86_64, _PT_GNU_STACK, _PF_X, _SHT_NOBITS = 62, 0x6474E551, 1, 8


class Library(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    #: The targets of each bundle.
    bundles: tuple[tuple[str, ...], ...] = ()
    #: Set where the code was moved to kpack archives; `indexes` then numbers the bundles.
    marker: Marker | None = None
    indexes: tuple[int, ...] = ()
    #: None where the program headers could not be read.
    exec_stack: bool | None = False
    problem: str = ""


class _Section(NamedTuple):
    name: bytes
    start: int
    size: int


def read_library(source: Source, *, code: bool = True) -> Library:
    """Without `code` only the headers are read."""
    exec_stack: bool | None = None
    try:
        magic = source.read(0, min(4, source.size))
        is_elf = magic == b"\x7fELF"
        seen = sweep(source) if code and is_elf and source.sequential else {}
        exec_stack = is_elf and _asks_for_exec_stack(source)
        if not code:
            return Library(exec_stack=exec_stack)
        if not is_elf and not magic.startswith(b"MZ"):
            raise Unreadable("it is neither an ELF nor a PE file")
        sections = _elf_sections(source) if is_elf else _pe_sections(source)
        fat, wrappers, markers = ([s for s in sections if s.name in names] for names in (_CODE, _WRAPPERS, _MARKER))
        if markers:
            marker = read_marker(source, markers[0].start, markers[0].size)
            return Library(marker=marker, indexes=_kpack_indexes(source, wrappers), exec_stack=exec_stack)
        count = sum(section.size for section in wrappers) // _WRAPPER.size
        bundles = [each for section in fat for each in read_section(source, section.start, section.size, count, seen)]
        if (fat or wrappers) and not bundles:
            raise Unreadable("its device code was taken out, and nothing says where to")
        return Library(bundles=tuple(bundle.targets for bundle in bundles), exec_stack=exec_stack)
    except Unreadable as error:
        return Library(exec_stack=exec_stack, problem=str(error))


def _table(source: Source, start: int, size: int) -> bytes:
    if size > _LONGEST_TABLE:
        raise Unreadable("one of its tables is too large")
    return source.read(start, size)


def _kpack_indexes(source: Source, wrappers: list[_Section]) -> tuple[int, ...]:
    tables = (_table(source, each.start, each.size - each.size % _WRAPPER.size) for each in wrappers)
    return tuple(sorted({n for table in tables for magic, n in _WRAPPER.iter_unpack(table) if magic == b"HIPK"}))


def _asks_for_exec_stack(source: Source) -> bool:
    if source.read(4, 2) != b"\2\1":
        raise Unreadable("it is not a 64-bit little-endian ELF file")
    machine, start, size, count = source.unpack("<18xH12xQ14xHH", 0)
    if not count:
        return False
    if size != 56:
        raise Unreadable("its program headers are damaged")
    for kind, flags in struct.iter_unpack("<II48x", source.read(start, count * size)):
        if kind == _PT_GNU_STACK:
            return bool(flags & _PF_X)
    return bool(machine == _X86_64)  # There, glibc takes silence for a request.


def _elf_sections(source: Source) -> list[_Section]:
    start, size, count, names_index = source.unpack("<40xQ10xHHH", 0)
    if not start or size != 64:
        raise Unreadable("it has no section table")
    # Numbers too large for the header are kept in the first section.
    many, far_index = source.unpack("<32xQI", start)
    rows = list(struct.iter_unpack("<II16xQQ24x", _table(source, start, (count or many) * size)))
    names_index = far_index if names_index == 0xFFFF else names_index
    if not 0 < names_index < len(rows):
        raise Unreadable("its sections have no names")
    names = _table(source, *rows[names_index][2:])
    if any(row[0] >= len(names) for row in rows) or not names.startswith(b"\0") or not names.strip(b"\0"):
        raise Unreadable("its section names are damaged")
    return [
        _Section(names[name : name + 32].partition(b"\0")[0], offset, 0 if kind == _SHT_NOBITS else length)
        for name, kind, offset, length in rows
    ]


def _pe_sections(source: Source) -> list[_Section]:
    (header,) = source.unpack("<I", 0x3C)
    magic, count, optional_size = source.unpack("<4s2xH12xH2x", header)
    if magic != b"PE\0\0" or not count:
        raise Unreadable("its PE header is damaged")
    rows = struct.iter_unpack("<8sI4xII16x", source.read(header + 24 + optional_size, count * 40))
    # On disk a section is padded; its size in memory is the true one.
    return [_Section(name.rstrip(b"\0"), start, min(used or stored, stored)) for name, used, stored, start in rows]
