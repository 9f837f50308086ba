"""Which set a cell gets, on a replica of each layout."""

import pytest

from rocm_matrix.util.errors import Unavailable
from rocm_matrix.wheels.select.choose import choose
from rocm_matrix.wheels.select.index import channel_places
from support import replica as at
from support import standins as make
from support.channels import NEWER_SET_72, SET_72, TORCH_72, cell, publish_72


@pytest.fixture
def chosen(new_run):
    def choose_for(*axes, **more):
        wanted = cell(*axes, **more)
        clients = new_run()
        return choose(wanted, channel_places(wanted, clients.catalog, clients.index), clients, print)

    return choose_for


def versions(wheel_set):
    return {file.name: file.version for file in wheel_set.files}


def test_without_a_series_the_highest_torch_is_paired_with_the_torchvision_that_works(replica, chosen):
    publish_72(replica)
    assert tuple(versions(chosen("7.2", "stable")).values()) == NEWER_SET_72


def test_a_series_gets_its_own_set(replica, chosen):
    publish_72(replica)
    assert tuple(versions(chosen("7.2", "stable", torch="2.9")).values()) == SET_72


def test_windows_711_has_four_sdk_files_and_only_python_312(replica, chosen):
    tagged = [f"{base}+rocmsdk20251116" for base in ("2.9.0", "0.24.0", "2.9.0")]
    sdk = ["rocm-sdk-core", "rocm-sdk-devel", "rocm-sdk-libraries-custom"]
    files = make.plain_set(*tagged, tag=make.native("windows", "cp312"), requires=["rocm[libraries]==0.1.dev0"])
    files.append(make.sdist("0.1.dev0", "custom"))
    files += [make.wheel(name, "0.1.dev0", tag="py3-none-win_amd64") for name in sdk]
    replica.publish(at.RADEON_WINDOWS.format("7.1.1"), files)

    wheel_set = chosen("7.1.1", "stable", os="windows", python="3.12")
    companions = dict(zip(("torch", "torchvision", "torchaudio"), tagged, strict=True))
    assert versions(wheel_set) == companions | dict.fromkeys(["rocm", *sdk], "0.1.dev0")
    assert wheel_set.place.release == "7.1.1"
    with pytest.raises(Unavailable, match=r"no wheel for windows and Python 3\.13"):
        chosen("7.1.1", "stable", os="windows", python="3.13")


@pytest.mark.parametrize("prefix", ["amd_torch_device", "amd_torchvision_device", "rocm_sdk_device", "triton", "rocm-"])
def test_a_missing_part_of_the_set_is_caught(replica, chosen, prefix):
    replica.publish(at.MULTI_ARCH, make.without(make.multi_arch_set("7.14.0"), prefix))
    with pytest.raises(Unavailable, match=f"no {prefix.replace('_', '-').rstrip('-')}"):
        chosen("7.14", "multi-arch")


def test_a_target_that_torch_has_no_extra_for_is_unavailable(replica, chosen):
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    with pytest.raises(Unavailable, match="amd-torch-device-gfx1201"):
        chosen("7.14", "multi-arch", "gfx1201")


def test_a_shared_device_wheel_is_added_even_where_the_extra_forgets_it(replica, chosen):
    forgotten = make.wheel("amd-torch-device-gfx11", "2.12.0+rocm7.14.0", tag=make.native())
    replica.publish(at.MULTI_ARCH, [*make.multi_arch_set("7.14.0"), forgotten])
    assert "amd-torch-device-gfx11" in versions(chosen("7.14", "multi-arch"))


def test_releases_compare_as_numbers_and_each_torch_gets_its_own_companions(replica, chosen):
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    replica.publish(at.NEXT, make.multi_arch_set("10.0.0", "2.13.0", "0.28.0", "2.11.0.2", shared="gfx115x"))
    replica.publish(at.NEXT, make.multi_arch_set("10.2.0", "2.15.0", "0.29.2", "2.11.1", shared="gfx115x"))
    replica.publish(at.NEXT, make.multi_arch_set("10.2.0", "2.14.0", "0.29.0", "2.11.0.3"))

    latest = versions(chosen("latest", "multi-arch"))
    assert latest["torchvision"] == "0.29.2+rocm10.2.0"
    assert latest["amd-torch-device-gfx115x"] == "2.15.0+rocm10.2.0"
    older = versions(chosen("10.2", "multi-arch", torch="2.14"))
    assert older["torchvision"] == "0.29.0+rocm10.2.0"
    assert older["torchaudio"] == "2.11.0.3+rocm10.2.0"


def test_a_release_and_a_torch_that_the_catalog_lacks_are_paired_by_rank(replica, chosen):
    for base, vision in (("2.19.0", "0.33.0"), ("2.18.0", "0.32.1"), ("2.15.0", "0.29.2")):
        replica.publish(at.NEXT, make.multi_arch_set("11.0.0", base, vision, "2.12.0"))
    wheel_set = chosen("11.0", "multi-arch", torch="2.18")
    assert versions(wheel_set)["torchvision"] == "0.32.1+rocm11.0.0"
    assert wheel_set.guessed


def test_the_latest_nightly_is_the_newest_for_this_os_and_its_highest_final_torch(replica, chosen):
    for release in ("10.2.0a20260918", "10.3.0a20261109"):
        replica.publish(at.NEXT_NIGHTLY, make.multi_arch_set(release, "2.15.0", "0.29.2", "2.11.1"))
    replica.publish(at.NEXT_NIGHTLY, make.multi_arch_set("10.3.0a20261109", "2.16.0a0", "0.30.0a0", "2.11.1"))
    replica.publish(at.NEXT_NIGHTLY, make.multi_arch_set("10.3.0a20261110", "2.15.0", "0.29.2", "2.11.1", os="windows"))

    latest = chosen("latest", "nightly")
    assert versions(latest)["torch"] == "2.15.0+rocm10.3.0a20261109"
    assert "2026-11-10 (no wheel" in latest.notes[0]
    assert versions(chosen("10.2", "nightly"))["torch"] == "2.15.0+rocm10.2.0a20260918"
    assert "triton" not in versions(chosen("latest", "nightly", os="windows"))


def test_the_newest_nightly_of_a_release_is_found_on_either_layout(replica, chosen):
    replica.publish(at.MULTI_ARCH_NIGHTLY, make.multi_arch_set("7.14.0a20260608"))
    replica.publish(at.FAMILY_NIGHTLY.format("gfx1151"), make.family_set("7.14.0a20260612"))
    assert versions(chosen("7.14", "nightly"))["rocm"] == "7.14.0a20260612"


@pytest.mark.parametrize(("rocm", "build"), [("10.1", "rc10"), ("10.1.0rc2", "rc2"), ("10.1rc3", "rc3")])
def test_a_release_gets_its_last_candidate_and_a_candidate_only_itself(replica, chosen, rocm, build):
    for number in (2, 3, 10):
        replica.publish(at.NEXT_RC, make.multi_arch_set(f"10.1.0rc{number}", "2.14.0", "0.29.0a0", "2.11.0.3"))
    found = versions(chosen(rocm, "rc"))
    assert found["torch"] == f"2.14.0+rocm10.1.0{build}"
    assert found["rocm-sdk-device-gfx1151"] == f"10.1.0{build}"


def test_no_other_candidate_stands_in_for_one_that_lacks_a_device_wheel(replica, chosen):
    replica.publish(at.NEXT_RC, make.multi_arch_set("10.1.0rc2"))
    replica.publish(at.NEXT_RC, make.without(make.multi_arch_set("10.1.0rc3"), "amd_torch_device"))
    with pytest.raises(Unavailable, match="rc3: no amd-torch-device-gfx1151"):
        chosen("10.1.0rc3", "rc")


@pytest.mark.parametrize("gfx", ["gfx906", "gfx908", "gfx90a"])
def test_older_builds_for_gfx90x_are_found_under_their_shared_family(replica, chosen, gfx):
    replica.publish(at.FAMILY.format("gfx90X-dcgpu"), make.family_set("7.10.0", family="gfx90X-dcgpu"))
    wheel_set = chosen("7.10", "stable", gfx)
    assert wheel_set.place.family == "gfx90X-dcgpu"
    assert "rocm-sdk-libraries-gfx90x-dcgpu" in versions(wheel_set)


def test_torchaudio_is_optional_from_torch_212_unless_it_is_pinned(replica, chosen):
    replica.publish(at.PYTORCH.format("rocm7.2"), make.plain_set("2.12.0+rocm7.2", "0.27.0+rocm7.2", None))
    replica.publish(at.PYTORCH.format("rocm7.2"), make.plain_set("2.11.0+rocm7.2", "0.26.0+rocm7.2", None))

    wheel_set = chosen("7.2", "pytorch")
    assert list(versions(wheel_set)) == ["torch", "torchvision"]
    assert wheel_set.notes == ("torchaudio is left out: this build has none.",)
    with pytest.raises(Unavailable, match="no torchaudio to go with it"):
        chosen("7.2", "pytorch", torch="2.11")
    with pytest.raises(Unavailable, match=r"no torchaudio 2\.11\.0"):
        chosen("7.2", "pytorch", pins={"torchaudio": "2.11.0"})


def test_a_companion_may_require_torch_with_a_mark_that_its_version_lacks(replica, chosen):
    unmarked = TORCH_72.replace(".lw.", ".")
    vision = make.wheel("torchvision", SET_72[1], requires=[f"torch=={TORCH_72}"], tag=make.native())
    replica.publish(at.RADEON.format("7.2"), [*make.plain_set(unmarked, None, SET_72[2]), vision])
    assert versions(chosen("7.2", "stable"))["torchvision"] == SET_72[1]


def test_of_two_torches_that_differ_in_the_mark_a_pin_gets_the_one_that_it_spells(replica, chosen):
    unmarked = TORCH_72.replace(".lw.", ".")
    replica.publish(at.RADEON.format("7.2"), [*make.plain_set(*SET_72), make.torch(unmarked)])
    assert versions(chosen("7.2", "stable", pins={"torch": unmarked}))["torch"] == unmarked
    assert versions(chosen("7.2", "stable", pins={"torch": TORCH_72}))["torch"] == TORCH_72


def test_latest_on_pytorchs_index_is_found_in_its_parent_folder_and_read_from_sidecars(replica, chosen):
    for release in ("7.2", "12.1"):
        tagged = [f"{base}+rocm{release}" for base in ("2.10.0", "0.25.0", "2.10.0")]
        files = make.plain_set(*tagged, "3.6.0", triton_name="triton-rocm")
        replica.publish(at.PYTORCH.format(f"rocm{release}"), files)
    assert chosen("latest", "pytorch").place.release == "12.1.0"
    assert [path for _, path, _ in replica.requests if path.endswith(".whl")] == []


def test_a_sign_in_page_in_place_of_a_sidecar_is_not_read_as_metadata(replica, chosen):
    tagged = [f"{base}+rocm7.2" for base in ("2.10.0", "0.25.0", "2.10.0")]
    replica.publish(at.PYTORCH.format("rocm7.2"), make.plain_set(*tagged, "3.6.0", triton_name="triton-rocm"))
    replica.fail(r"\.metadata$", at.PORTAL)
    assert "triton-rocm" in versions(chosen("7.2", "pytorch"))


def test_latest_says_that_the_current_index_was_empty(replica, chosen):
    replica.publish(at.MULTI_ARCH, make.multi_arch_set("7.14.0"))
    assert "whl-next/, which lists no torch" in chosen("latest", "multi-arch").notes[0]
