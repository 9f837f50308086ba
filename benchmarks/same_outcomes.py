"""Whether real tests end the same way alone and under the comparison, and whether the comparison raises an alarm.

    python benchmarks/same_outcomes.py .venv/bin/python -- tests/test_hooks.py -k "not offload"

Run it in the folder of the project whose tests these are, such as an unpacked source distribution of peft. What
follows `--` goes to pytest.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from common import ROCM_MATRIX, checkout_env, checks_in


def outcomes(python_command, arguments, folder):
    """Run pytest. Return each test's outcome and message, by its name."""
    folder.mkdir()
    report = folder / "junit.xml"
    command = [*python_command, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--junitxml={report}", *arguments]
    env = checkout_env(PYTHONHASHSEED=0)
    with (folder / "output").open("w") as output:
        subprocess.run(list(map(str, command)), env=env, stdout=output, stderr=output, check=False)
    if not report.exists():
        sys.exit(f"pytest wrote no report; see {folder / 'output'}")

    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        endings = [child for child in case if child.tag in ("failure", "error", "skipped")]  # Subtests add theirs.
        outcome = " and ".join(sorted({ending.tag for ending in endings})) or "passed"
        message = endings[-1].get("message", "").partition("\n")[0] if endings else ""
        found[f"{case.get('classname')}::{case.get('name')}"] = (outcome, message)
    return found


def print_differences(alone, compared):
    """Print each test that ended in another way, and return whether there was one."""
    absent = ("absent", "")
    names = [name for name in alone | compared if alone.get(name, absent)[0] != compared.get(name, absent)[0]]
    for name in names:
        print(f"{name}\n  alone: {' '.join(alone.get(name, absent))}")
        print(f"  compared: {' '.join(compared.get(name, absent))}")
    totals = Counter(outcome for outcome, _ in alone.values())
    print(f"{len(names)} of {len(alone)} tests differ; alone: {dict(totals)}")
    return bool(names)


def print_alarms(checks):
    """Print what the comparison found, and return whether it blamed an operator. A failed test is not its fault."""
    print(checks["shadow[program]"]["message"])
    alarms = [check for check in checks.values() if check["status"] in ("failed", "warning")]
    for check in alarms:
        print(f"  {check['name']} {check['status']}: {check['message']}")
    return any(check["status"] == "failed" for check in alarms)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", type=os.path.abspath, help="the Python of an environment with torch and pytest")
    parser.add_argument("arguments", nargs="+", metavar="PYTEST_ARGUMENT")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="same-outcomes-"))
    print(f"the output of both runs is kept in {folder}", flush=True)

    alone = outcomes([options.python], options.arguments, folder / "alone")
    if not any(outcome == "passed" for outcome, _ in alone.values()):
        sys.exit(f"no test passes alone; see {folder / 'alone' / 'output'}")
    check = [*ROCM_MATRIX, "check", "--env", options.python, "--out", folder / "out", "--", "python"]
    compared = outcomes(check, options.arguments, folder / "compared")
    has_differences = print_differences(alone, compared)
    has_alarms = print_alarms(checks_in(folder / "out"))
    sys.exit(has_differences or has_alarms)


if __name__ == "__main__":
    main()
