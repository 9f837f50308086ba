"""The names under which a cell records the stages that lead up to its checks."""

from __future__ import annotations

HOST = "host"
BUILD = "build"
RESOLVE = "resolve"
DOWNLOAD = "download"
INSTALL = "install"
TAG = "tag"
DEVICE = "device"

#: In order. Nothing is tried after one of these fails, so they cannot be waived, and they alone verify no GPU work.
STAGES = (HOST, BUILD, RESOLVE, DOWNLOAD, INSTALL, TAG, DEVICE)
#: The stages that every passing run of a cell records.
RUN_STAGES = (RESOLVE, INSTALL, TAG, DEVICE)

#: The check that an audit of the installed or downloaded binaries records.
DEVICE_CODE = "device-code"
#: The name of every check that comes from comparing the calls of the user's own program.
SHADOW = "shadow"
#: The name of every check that comes from the user's own project.
PROJECT = "project"
