"""Turn installed packages back into wheels, from an environment or from a container image.

With no PACKAGE: torch, its companions, device and ROCm packages, numpy, and all that they require.
An image is read, never run. The output folder is ready for `--wheels`.

examples:
  rocm-matrix pack --env .venv --out wheels
  rocm-matrix pack --env .venv --out wheels torchvision
  rocm-matrix pack --image rocm/pytorch:latest --copy-rocm /opt/rocm --out wheels
  rocm-matrix pack --image my-build --copy-wheels /wheels --out wheels
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from rocm_matrix.cli import options
from rocm_matrix.cli.parsing import Option, Positional
from rocm_matrix.environment.find import read_environment
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.pack.from_image import ImageRequest, pack_image
from rocm_matrix.pack.packing import PackResult, pack_environment
from rocm_matrix.util.errors import UsageError
from rocm_matrix.util.files import user_path
from rocm_matrix.util.text import human_size, printable

_MOST_LISTED = 20
_IMAGE = "with --image"


PARAMETERS = (
    Positional("packages", "pack just these, without their dependencies", metavar="PACKAGE", count="*"),
    options.ENV.but(overruled_by=("--image",)),
    Option("--image", "a container image; the engine pulls it if need be", metavar="REF", overruled_by=("--env",)),
    options.OUT.but(help="the folder for the wheels", default=None, required=True),
    Option("--engine", "podman or docker (default: the one that has the image)", metavar="PROGRAM", group=_IMAGE),
    Option("--image-env", "the environment in the image, if there are several", metavar="PATH", group=_IMAGE),
    Option(
        "--copy-wheels",
        "copy this wheel, or those in this folder, and pack only the packages named; may be repeated",
        kind="repeated",
        metavar="PATH",
        group=_IMAGE,
    ),
    Option("--copy-rocm", "also copy this ROCm tree, to DIR/rocm", metavar="PATH", group=_IMAGE),
)


def main(args: argparse.Namespace) -> int:
    if (args.env is None) == (args.image is None):
        raise UsageError("pack takes either --env or --image. Give one of them.")
    out = user_path(args.out)
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out: {out} is not a folder. Name a folder for the wheels.")
    if args.image is not None:
        request = ImageRequest(
            image=args.image,
            engine=args.engine,
            env=args.image_env,
            wheels=tuple(args.copy_wheels),
            rocm=args.copy_rocm,
        )
        result = pack_image(request, args.packages, out, load_catalog())
    elif args.image_env or args.copy_wheels or args.copy_rocm:
        raise UsageError("--image-env, --copy-wheels and --copy-rocm name paths in an image. Give --image, not --env.")
    else:
        result = pack_environment(read_environment(Path(args.env)), args.packages, out, load_catalog())
    for packed in result.packed:
        print(f"packed {packed.wheel} ({packed.files} files, {human_size(packed.wheel.stat().st_size)})")
    for path in result.copied:
        print(f"copied {path}")
    for warning in _warnings(result):
        print(printable(f"warning: {warning}"), file=sys.stderr)
    return 0


def _warnings(result: PackResult) -> Iterator[str]:
    for packed in result.packed:
        yield from _listed(f"{packed.wheel.name}: changed since the install, and packed as it is now:", packed.changed)
        yield from _listed(f"{packed.wheel.name}: missing since the install, and left out:", packed.missing)
    yield from _listed("in the RECORD of no packed package, and left out:", result.unlisted)
    yield from result.notes


def _listed(title: str, names: Sequence[str]) -> Iterator[str]:
    """Give one warning with a name a line, or none if there are no names."""
    if not names:
        return
    lines = [title, *names[:_MOST_LISTED]]
    if len(names) > _MOST_LISTED:
        lines.append(f"and {len(names) - _MOST_LISTED} more")
    yield "\n  ".join(lines)
