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

from rocm_matrix.errors import UsageError
from rocm_matrix.matrix.catalog import load_catalog
from rocm_matrix.pack import ImageRequest, Outcome, pack_environment, pack_image
from rocm_matrix.text import human_size, printable
from rocm_matrix.wheels.environment import read_environment

_MOST_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help="pack just these, without their dependencies")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--env", metavar="PATH", help="a venv or conda folder, or its interpreter")
    source.add_argument("--image", metavar="REF", help="a container image; the engine pulls it if need be")
    parser.add_argument("--out", metavar="DIR", required=True, help="the folder for the wheels")
    image = parser.add_argument_group("with --image")
    image.add_argument("--engine", metavar="PROGRAM", help="podman or docker (default: the one that has the image)")
    image.add_argument("--image-env", metavar="PATH", help="the environment in the image, if there are several")
    image.add_argument(
        "--copy-wheels",
        metavar="PATH",
        action="append",
        default=[],
        help="copy this wheel, or those in this folder, and pack only the packages named; may be repeated",
    )
    image.add_argument("--copy-rocm", metavar="PATH", help="also copy this ROCm tree, to DIR/rocm")


def main(args: argparse.Namespace) -> int:
    out = Path(args.out).expanduser()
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
        outcome = pack_image(request, args.packages, out, load_catalog())
    elif args.image_env or args.copy_wheels or args.copy_rocm:
        raise UsageError("--image-env, --copy-wheels and --copy-rocm name paths in an image. Give --image, not --env.")
    else:
        outcome = pack_environment(read_environment(Path(args.env)), args.packages, out, load_catalog())
    for packed in outcome.packed:
        print(f"packed {packed.wheel} ({packed.files} files, {human_size(packed.wheel.stat().st_size)})")
    for path in outcome.copied:
        print(f"copied {path}")
    for warning in _warnings(outcome):
        print(printable(f"warning: {warning}"), file=sys.stderr)
    return 0


def _warnings(outcome: Outcome) -> Iterator[str]:
    for packed in outcome.packed:
        yield from _listed(f"{packed.wheel.name}: changed since the install, and packed as it is now:", packed.changed)
        yield from _listed(f"{packed.wheel.name}: missing since the install, and left out:", packed.missing)
    yield from _listed("in the RECORD of no packed package, and left out:", outcome.added)
    yield from outcome.notes


def _listed(title: str, names: Sequence[str]) -> Iterator[str]:
    if names:
        more = [f"and {len(names) - _MOST_LISTED} more"] if len(names) > _MOST_LISTED else []
        yield "\n  ".join([title, *names[:_MOST_LISTED], *more])
