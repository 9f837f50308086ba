"""Turn the workflow's secret `variables`, lines of NAME=VALUE, into variables of the job's later steps."""

import os
import re
import sys
from pathlib import Path


def main() -> None:
    """Export each line, and have its value hidden in the job's log and in the reports."""
    exported = []
    for number, line in enumerate(os.environ.get("SECRET_VARIABLES", "").splitlines(), 1):
        if not line.strip():
            continue
        match = re.fullmatch(r"([A-Za-z_]\w*)=(.*)", line.strip())
        if match is None:
            sys.exit(f"Line {number} of the secret `variables` is not NAME=VALUE. A value must fit on one line.")
        name, value = match.groups()
        if value:
            print(f"::add-mask::{value.replace('%', '%25')}")
            # rocm-matrix hides the value of any variable that is named like a secret, which `name` may not be.
            exported += [f"{name}={value}\n", f"_ROCM_MATRIX_{number}_SECRET={value}\n"]
    with Path(os.environ["GITHUB_ENV"]).open("a", encoding="utf-8") as file:
        file.writelines(exported)


if __name__ == "__main__":
    main()
