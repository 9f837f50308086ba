"""Libraries with device code, kpack archives and wheels to hold them, made without a compiler."""

import base64
import hashlib
import re
import struct
import zipfile
import zlib

import msgspec
import zstandard

KERNEL = "torch/lib/libtorch_hip.so"
SEARCH_PATH = "../.kpack/torch_@GFXARCH@.kpack"


def pad(data, multiple):
    return data + bytes(-len(data) % multiple)


def bundle(*targets, code=b"\x7fELF code", prefix="hipv4-amdgcn-amd-amdhsa--"):
    """A plain offload bundle."""
    entries = [(b"host-x86_64-unknown-linux-gnu-", b""), *((f"{prefix}{target}".encode(), code) for target in targets)]
    table = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
    position = len(table) + sum(24 + len(name) for name, _ in entries)
    for name, content in entries:
        table += struct.pack("<QQQ", position, len(content), len(name)) + name
        position += len(content)
    return table + b"".join(content for _, content in entries)


def compressed(plain, version=3, method=1):
    """Method 0 is zlib and 1 is zstd."""
    payload = zstandard.compress(plain) if method else zlib.compress(plain)
    if version == 1:
        sizes = struct.pack("<I", len(plain))
    else:
        layout = "<II" if version == 2 else "<QQ"
        sizes = struct.pack(layout, 16 + struct.calcsize(layout) + len(payload), len(plain))
    digest = hashlib.md5(plain, usedforsecurity=False).digest()[:8]
    return b"CCOB" + struct.pack("<HH", version, method) + sizes + digest + payload


def elf_head(table_offset, sections, stack="rw"):
    """The first page of an ELF file. `stack` is "rw", "rwx", or None for no PT_GNU_STACK."""
    segments = [(1, 5), *([(0x6474E551, 7 if stack == "rwx" else 6)] if stack else [])]
    fields = (3, 62, 1, 0, 64, table_offset, 0, 64, 56, len(segments), 64, sections + 2, sections + 1)
    head = b"\x7fELF\2\1\1" + bytes(9) + struct.pack("<HHIQQQIHHHHHH", *fields)
    return pad(head + b"".join(struct.pack("<II48x", *segment) for segment in segments), 4096)


def elf_tail(places, offset):
    """The section table, then its names, for `offset` in the file. `places` maps a name to (offset, size) or None."""
    names, rows = b"\0", bytes(64)
    length = 1 + sum(len(name) + 1 for name in [*places, ".shstrtab"])
    for name, place in {**places, ".shstrtab": (offset + 64 * (len(places) + 2), length)}.items():
        kind = 3 if name == ".shstrtab" else 1 if place else 8
        rows += struct.pack("<II16xQQ24x", len(names), kind, *(place or (4096, 4096)))
        names += name.encode() + b"\0"
    return rows + names


def elf(sections=None, stack="rw"):
    """`sections` maps a name to its bytes, or to None for one that takes no room in the file."""
    body, places = b"", {}
    for name, content in (sections or {".text": b"\xc3"}).items():
        places[name] = None if content is None else (4096 + len(body), len(content))
        body += pad(content or b"", 4096)
    return elf_head(4096 + len(body), len(places), stack) + body + elf_tail(places, 4096 + len(body))


def pe(sections):
    head = pad(b"MZ", 0x3C) + struct.pack("<I4sHH12xHH", 64, b"PE\0\0", 0x8664, len(sections), 240, 0x2022) + bytes(240)
    body = b""
    for name, content in sections.items():
        stored = pad(content or b"", 512)
        head += struct.pack("<8sI4xII16x", name.encode(), len(content or b""), len(stored), 1536 + len(body))
        body += stored
    return pad(head, 1536) + body


def wrappers(count, magic=b"FPIH"):
    return b"".join(struct.pack("<4sI8xQ", magic, 1, index if magic == b"HIPK" else 0) for index in range(count))


def library(*bundles, windows=False, stack="rw"):
    """A library that holds these bundles."""
    code = b"".join(pad(each, 4096) for each in bundles[:-1]) + bundles[-1]
    if windows:
        return pe({".hip_fat": code, ".hipFatB": wrappers(len(bundles))})
    return elf({".hip_fatbin": code, ".hipFatBinSegment": wrappers(len(bundles))}, stack)


def fat_library(*targets, windows=False):
    """A library with one bundle."""
    return library(bundle(*targets), windows=windows)


def kpack_library(kernel=KERNEL, search_path=SEARCH_PATH, *, bundles=1, windows=False):
    """A library whose code went to archives. As torch/lib/NAME, the defaults find torch/.kpack/torch_GFX.kpack."""
    marker = msgspec.msgpack.encode({"kernel_name": kernel, "kpack_search_paths": [search_path]})
    if windows:
        return pe({".hip_fat": None, ".hipFatB": wrappers(bundles, b"HIPK"), ".kpackrf": marker})
    return elf({".hip_fatbin": None, ".hipFatBinSegment": wrappers(bundles, b"HIPK"), ".rocm_kpack_ref": marker})


def kpack(*targets, kernel=KERNEL, bundles=1):
    """An archive with code for the first `bundles` bundles of a `kpack_library`."""
    code, toc, frames = b"\x7fELF code", {}, []
    for index in range(bundles):
        for target in targets:
            entry = {"type": "hsaco", "ordinal": len(frames), "original_size": len(code)}
            toc.setdefault(f"{kernel}#{index}", {})[target] = entry
            frames.append(zstandard.compress(code))
    data = struct.pack("<I", len(frames)) + b"".join(struct.pack("<I", len(frame)) + frame for frame in frames)
    table = {"format_version": 1, "group_name": "torch", "gfx_arches": targets, "toc": toc}
    table |= {"compression_scheme": "zstd-per-kernel", "zstd_offset": 64, "zstd_size": len(data)}
    return pad(struct.pack("<4sIQ", b"KPAK", 1, 64 + len(data)), 64) + data + msgspec.msgpack.encode(table)


def wheel_of(folder, name, version, files=None, *, requires=(), info=None, tag="py3-none-any", executable=()):
    """An installable wheel of just these files. `info` adds to its .dist-info, or replaces what is there."""
    stem = f"{name.replace('-', '_')}-{version}"
    described = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    described += "".join(
        f"Provides-Extra: {name}\n" for name in set(re.findall(r'extra == "(.+)"', "\n".join(requires)))
    )
    info = {
        "METADATA": described + "".join(f"Requires-Dist: {line}\n" for line in requires),
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **(info or {}),
    }
    members = {**(files or {}), **{f"{stem}.dist-info/{key}": value for key, value in info.items()}}
    members = {key: value.encode() if isinstance(value, str) else value for key, value in members.items()}
    digests = {key: base64.urlsafe_b64encode(hashlib.sha256(value).digest()) for key, value in members.items()}
    record = "".join(f'"{key}",sha256={digests[key].decode().rstrip("=")},{len(members[key])}\n' for key in members)
    members[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{stem}-{tag}.whl", "w") as archive:
        for key, value in members.items():
            entry = zipfile.ZipInfo(key)
            entry.create_system, entry.external_attr = 3, (0o100755 if key in executable else 0o100644) << 16
            archive.writestr(entry, value, zipfile.ZIP_DEFLATED, 1)
    return path
