"""ELF and PE libraries: their device code, and whether they ask for an executable stack."""

from __future__ import annotations

import struct
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_matrix.audit.bundles import Bundle, find_candidates, read_section
from rocm_matrix.audit.byte_reader import ByteReader, Unreadable
from rocm_matrix.audit.kpack import Marker, read_marker

# Each section has a name in ELF files, and a shorter one in PE files.
_CODE_SECTIONS = (b".hip_fatbin", b".hip_fat")
_WRAPPER_SECTIONS = (b".hipFatBinSegment", b".hipFatB")
_MARKER_SECTIONS = (b".rocm_kpack_ref", b".kpackrf")
#: The host code registers each bundle through a wrapper: a magic number and, after a kpack split, an index.
_WRAPPER = struct.Struct("<4s12xQ")
_LONGEST_TABLE = 16 << 20
_LONGEST_SECTION_NAME = 32
_ELF_MAGIC = b"\x7fELF"
_PROGRAM_HEADER = struct.Struct("<II48x")
_ELF_SECTION_HEADER = struct.Struct("<II16xQQ24x")
_PE_HEADER = "<4s2xH12xH2x"
_PE_SECTION_HEADER = struct.Struct("<8sI4xII16x")
_EM_X86_64 = 62
_PT_GNU_STACK = 0x6474E551
_PF_X = 1
_SHT_NOBITS = 8
_SHN_XINDEX = 0xFFFF


class Library(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a shared library holds, or why it could not be read."""

    #: The targets of each bundle.
    bundles: tuple[tuple[str, ...], ...] = ()
    #: Set where the code was moved to kpack archives; `indexes` then numbers the bundles.
    marker: Marker | None = None
    indexes: tuple[int, ...] = ()
    #: None where the program headers could not be read.
    exec_stack: bool | None = False
    problem: str = ""
    #: Whether the problem is damage to the wheel that holds it.
    damaged: bool = False


class _Section(NamedTuple):
    name: bytes
    start: int
    size: int

    @property
    def place(self) -> range:
        return range(self.start, self.start + self.size)


class _ElfSectionHeader(NamedTuple):
    name_offset: int
    kind: int
    start: int
    size: int


def read_library(reader: ByteReader) -> Library:
    """Read a library's headers and the tables of its device code."""
    exec_stack = None
    try:
        is_elf = _is_elf(reader)
        candidates = find_candidates(reader) if is_elf and reader.sequential else {}
        exec_stack = is_elf and _asks_for_exec_stack(reader)
        sections = _elf_sections(reader) if is_elf else _pe_sections(reader)
        library = _read_device_code(reader, sections, candidates)
    except Unreadable as error:
        library = unreadable_library(error)
    return replace(library, exec_stack=exec_stack)


def read_library_headers(reader: ByteReader) -> Library:
    """Read only whether a library asks for an executable stack."""
    try:
        return Library(exec_stack=_is_elf(reader) and _asks_for_exec_stack(reader))
    except Unreadable as error:
        return unreadable_library(error)


def unreadable_library(error: Unreadable) -> Library:
    return Library(exec_stack=None, problem=str(error), damaged=error.is_damage)


def _is_elf(reader: ByteReader) -> bool:
    return reader.read_up_to(0, len(_ELF_MAGIC)) == _ELF_MAGIC


def _read_device_code(reader: ByteReader, sections: list[_Section], candidates: dict[int, Bundle]) -> Library:
    code_sections = [section for section in sections if section.name in _CODE_SECTIONS]
    wrapper_sections = [section for section in sections if section.name in _WRAPPER_SECTIONS]
    marker_sections = [section for section in sections if section.name in _MARKER_SECTIONS]
    if marker_sections:
        marker = read_marker(reader, marker_sections[0].place)
        return Library(marker=marker, indexes=_kpack_indexes(reader, wrapper_sections))
    wrapper_count = sum(section.size for section in wrapper_sections) // _WRAPPER.size
    bundles = []
    for section in code_sections:
        bundles += read_section(reader, section.place, wrapper_count, candidates)
    if (code_sections or wrapper_sections) and not bundles:
        raise Unreadable("its device code was taken out, and nothing says where to")
    return Library(bundles=tuple(bundle.targets for bundle in bundles))


def _read_table(reader: ByteReader, start: int, size: int) -> bytes:
    if size > _LONGEST_TABLE:
        raise Unreadable("one of its tables is too large")
    return reader.read(start, size)


def _kpack_indexes(reader: ByteReader, wrapper_sections: list[_Section]) -> tuple[int, ...]:
    indexes = set()
    for section in wrapper_sections:
        table = _read_table(reader, section.start, section.size - section.size % _WRAPPER.size)
        for magic, index in _WRAPPER.iter_unpack(table):
            if magic == b"HIPK":
                indexes.add(index)
    return tuple(sorted(indexes))


def _asks_for_exec_stack(reader: ByteReader) -> bool:
    if reader.read(4, 2) != b"\2\1":
        raise Unreadable("it is not a 64-bit little-endian ELF file")
    machine, table_start, header_size, count = reader.unpack("<18xH12xQ14xHH", 0)
    if count == 0:
        return False
    if header_size != _PROGRAM_HEADER.size:
        raise Unreadable("its program headers are damaged")
    for kind, flags in _PROGRAM_HEADER.iter_unpack(reader.read(table_start, count * header_size)):
        if kind == _PT_GNU_STACK:
            return bool(flags & _PF_X)
    # On x86-64, glibc gives an executable stack to a library that does not say.
    return bool(machine == _EM_X86_64)


def _elf_sections(reader: ByteReader) -> list[_Section]:
    headers, names_index = _elf_section_headers(reader)
    if not 0 < names_index < len(headers):
        raise Unreadable("its sections have no names")
    names = _read_table(reader, headers[names_index].start, headers[names_index].size)
    offsets_fit = all(header.name_offset < len(names) for header in headers)
    if not offsets_fit or not names.startswith(b"\0") or not names.strip(b"\0"):
        raise Unreadable("its section names are damaged")
    sections = []
    for header in headers:
        name = names[header.name_offset : header.name_offset + _LONGEST_SECTION_NAME].partition(b"\0")[0]
        size_on_disk = 0 if header.kind == _SHT_NOBITS else header.size
        sections.append(_Section(name, header.start, size_on_disk))
    return sections


def _elf_section_headers(reader: ByteReader) -> tuple[list[_ElfSectionHeader], int]:
    """Read the section table, and the index of the section that holds the names."""
    table_start, header_size, count, names_index = reader.unpack("<40xQ10xHHH", 0)
    if table_start == 0 or header_size != _ELF_SECTION_HEADER.size:
        raise Unreadable("it has no section table")
    # Numbers that are too large for the file's header are kept in the first section's.
    large_count, large_names_index = reader.unpack("<32xQI", table_start)
    if count == 0:
        count = large_count
    if names_index == _SHN_XINDEX:
        names_index = large_names_index
    table = _read_table(reader, table_start, count * header_size)
    return [_ElfSectionHeader(*fields) for fields in _ELF_SECTION_HEADER.iter_unpack(table)], names_index


def _pe_sections(reader: ByteReader) -> list[_Section]:
    if reader.read_up_to(0, 2) != b"MZ":
        raise Unreadable("it is neither an ELF nor a PE file")
    (header_start,) = reader.unpack("<I", 0x3C)
    magic, count, optional_header_size = reader.unpack(_PE_HEADER, header_start)
    if magic != b"PE\0\0" or count == 0:
        raise Unreadable("its PE header is damaged")
    table_start = header_start + struct.calcsize(_PE_HEADER) + optional_header_size
    table = reader.read(table_start, count * _PE_SECTION_HEADER.size)
    sections = []
    for name, size_in_memory, size_on_disk, start in _PE_SECTION_HEADER.iter_unpack(table):
        # On disk a section is padded. Its size in memory is the true one.
        size = min(size_in_memory or size_on_disk, size_on_disk)
        sections.append(_Section(name.rstrip(b"\0"), start, size))
    return sections
