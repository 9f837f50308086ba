import io
import random
import struct
import tracemalloc
import zipfile

import pytest

from rocm_matrix.audit.byte_reader import BLOCK, ByteReader, Unreadable, open_member
from rocm_matrix.audit.kpack import read_archive
from rocm_matrix.audit.library import read_library
from support.binaries import bundle, compressed, elf, fat_library, kpack, kpack_library, library, pad, wrappers

TARGETS = ("gfx11-generic", "gfx1151", "gfx90a:xnack-")
FORMS = {"plain": bundle(*TARGETS)}
for version in (1, 2, 3):
    FORMS[f"v{version}-zlib"] = compressed(bundle(*TARGETS), version, method=0)
    FORMS[f"v{version}-zstd"] = compressed(bundle(*TARGETS), version, method=1)


class CountingStream(io.BytesIO):
    count = 0

    def read(self, size=-1):
        data = super().read(size)
        self.count += len(data)
        return data


def on_disk(data):
    return ByteReader(io.BytesIO(data), len(data))


def in_wheel(data, method=zipfile.ZIP_DEFLATED):
    stream = CountingStream()
    with zipfile.ZipFile(stream, "w", method, compresslevel=1) as archive:
        archive.writestr("member", data)
    return open_member(ByteReader(stream, len(stream.getvalue())), archive.getinfo("member"))


@pytest.mark.parametrize("place", [on_disk, in_wheel, lambda data: in_wheel(data, zipfile.ZIP_STORED)])
@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_bundle_is_read_beside_a_plain_one(form, windows, place):
    found = read_library(place(library(FORMS[form], bundle("gfx942"), FORMS[form], windows=windows)))
    assert found.bundles == (TARGETS, ("gfx942",), TARGETS)
    assert found.problem == ""


@pytest.mark.parametrize("prefix", ["hip-amdgcn-amd-amdhsa--", "hip-amdgcn-amd-amdhsa-"])
def test_other_spellings_of_an_entry(prefix):
    assert read_library(on_disk(library(bundle(*TARGETS, prefix=prefix)))).bundles == (TARGETS,)


def test_an_empty_entry_is_no_code():
    assert read_library(on_disk(library(bundle("gfx1151", code=b"")))).bundles == ((),)


def test_a_bundle_outside_the_section_or_inside_another_does_not_count():
    padding = 4096 - len(bundle("gfx942", code=b""))
    outer = bundle("gfx942", code=bytes(padding) + bundle("gfx1151"))
    data = elf({".rodata": bundle("gfx1151"), ".hip_fatbin": outer})
    assert read_library(in_wheel(data)).bundles == (("gfx942",),)


def test_bundles_that_are_packed_tightly_are_all_found():
    data = elf({".hip_fatbin": pad(bundle("gfx942"), 8) + bundle("gfx1151"), ".hipFatBinSegment": wrappers(2)})
    assert read_library(in_wheel(data)).bundles == (("gfx942",), ("gfx1151",))


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (library(compressed(bundle("gfx942"), version=4)), "version 4"),
        (library(bundle("gfx942"), b"something else"), "not an offload bundle"),
        (library(bundle("sm_90")), "no known kind of target"),
        (library(bundle("gfx942")[:-1]), "past the end"),
        (elf({".hip_fatbin": None, ".hipFatBinSegment": wrappers(1)}), "taken out"),
        (elf({".hip_fatbin": bytes(8192)}), "taken out"),
        (elf({".rocm_kpack_ref": b"\xdd\xff\xff\xff\xff"}), "kpack table"),
        (fat_library("gfx942")[:40] + bytes(8) + fat_library("gfx942")[48:], "no section table"),
        (b"INPUT(libother.so)", "neither"),
        (b"", "neither"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_a_problem_and_not_an_absence(data, said):
    assert said in read_library(in_wheel(data)).problem


def test_a_member_is_inflated_once():
    noise = random.Random(0).randbytes
    bundles = [bundle("gfx942", code=noise(700_000)) for _ in range(40)]
    reader = in_wheel(library(*bundles))
    assert len(read_library(reader).bundles) == 40
    assert reader.stream.count < 1.2 * reader.size


def test_ranges_of_a_deflated_member_come_in_any_order():
    chance = random.Random(1)
    data = b"".join(chance.randbytes(50_000) * 3 + bytes(50_000) for _ in range(100))
    reader = in_wheel(data)
    for _ in range(30):
        start = chance.randrange(len(data))
        length = min(chance.choice([1, 5000, BLOCK + 7]), len(data) - start)
        assert reader.read(start, length) == data[start : start + length]


def test_a_member_with_a_wrong_checksum_is_refused():
    reader = in_wheel(bytes(3 * BLOCK))
    reader._member.CRC ^= 1
    with pytest.raises(Unreadable, match="damaged"):
        reader.read(reader.size - 1, 1)


def altered(data, chance):
    """Cut the data short, or replace a few of the bytes that mean something."""
    if chance.random() < 0.2:
        return data[: chance.randrange(len(data))]
    changed = bytearray(data)
    meaningful = [index for index, byte in enumerate(data) if byte]
    for _ in range(chance.randint(1, 3)):
        huge = struct.pack("<Q", chance.choice([2**31 - 1, 2**32 - 1, 2**63, 2**64 - 1]))
        piece = chance.choice([chance.randbytes(1), chance.randbytes(4), huge, b"\xdd\x7f\xff\xff\xff", b"\x91" * 8])
        start = chance.choice(meaningful) + chance.randrange(3)
        changed[start : start + len(piece)] = piece
    return bytes(changed)


SUBJECTS = {
    **{name: (read_library, library(form, form)) for name, form in FORMS.items()},
    "pe": (read_library, library(FORMS["plain"], FORMS["v3-zstd"], windows=True)),
    "marker": (read_library, kpack_library(bundles=2)),
    "pe-marker": (read_library, kpack_library(windows=True)),
    "kpack": (read_archive, kpack("gfx1151", "gfx942", bundles=3)),
}


@pytest.mark.parametrize("subject", SUBJECTS)
def test_altered_input_gives_a_result_or_a_refusal_in_little_memory(subject):
    read, data = SUBJECTS[subject]
    chance = random.Random(subject)
    inputs = [altered(data, chance) for _ in range(300)]
    tracemalloc.start()
    try:
        results = [(read(on_disk(each)), read(in_wheel(each))) for each in inputs]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 << 20
    # Only the reader that can seek looks at the padding between bundles.
    assert all(plain == streamed for plain, streamed in results if not plain.problem)
    assert {bool(plain.problem) for plain, _ in results} == {False, True}


@pytest.mark.parametrize("subject", ["plain", "v1-zstd", "marker", "kpack"])
def test_a_file_that_is_cut_short_is_never_read_as_empty(subject):
    read, data = SUBJECTS[subject]
    assert all(read(on_disk(data[:length])).problem for length in range(0, len(data), 7))


def test_an_altered_wheel_gives_checks(wheel, audit):
    path = wheel("torch", "2.9.1+rocm7.2", {"torch/lib/libtorch_hip.so": fat_library("gfx1151")})
    data = path.read_bytes()
    chance = random.Random(2)
    statuses = set()
    for number in range(300):
        copy = path.with_name(f"torch-2.9.1+rocm7.2-{number}-py3-none-any.whl")
        copy.write_bytes(altered(data, chance))
        statuses.add(audit(copy)["device-code"].status)
    assert {"passed", "warning"} <= statuses
