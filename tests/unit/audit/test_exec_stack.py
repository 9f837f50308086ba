import pytest

from support.binaries import elf, fat_library


@pytest.mark.parametrize(("stack", "status"), [("rw", "passed"), ("rwx", "warning"), (None, "warning")])
@pytest.mark.parametrize("name", ["libamdhip64.so.6", "libtorch_cpu.so"])
def test_an_executable_stack_warns(torch, audit, name, stack, status):
    check = audit(torch(fat_library("gfx1151"), **{f"torch/lib/{name}": elf(stack=stack)}))["exec-stack"]
    assert check.status == status
    assert (name in check.message) == (status == "warning")


def test_names_from_a_wheel_cannot_redraw_the_terminal(torch, audit):
    path = torch(fat_library("gfx1151"), **{"torch/lib/\x1b[2J\x07.so": elf(stack="rwx")})
    assert audit(path)["exec-stack"].message.isprintable()
