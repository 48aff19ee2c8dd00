"""Usage: pipeline.py CONFORMANCE_FOLDER

Replays the recorded pipeline cases. A queue swaps blobs, so which producers and consumers end with
an empty one is up to the scheduler, and a few recordings expect that none does. Only a case that
fails in just that way runs again. Any other failure is final.
"""

import re
import runpy
import sys
from pathlib import Path

from doppio import workspace

ATTEMPTS = 40
# Fetching an empty blob gives a description of it.
LEFT_EMPTY = re.compile(
    r"(producer_[\d_]+/ConstantFill[\d_]*|consumer_[\d_]+/SafeDequeueBlobs):\d+: got str\d+\[\], "
)

folder = Path(sys.argv[1])
replay = runpy.run_path(str(folder / "run.py"))
files = sorted(folder.glob("cases/pipeline/*.jsonl.gz"))
cases = [case for path in files for case in replay["read_cases"](path)]
assert cases, f"{folder} has no pipeline cases"

pending = cases
for _ in range(ATTEMPTS):
    reasons = replay["isolated"](lambda case: replay["check"](workspace, case), pending)
    failed = [(case, why) for case, why in zip(pending, reasons) if why]
    pending = [case for case, _ in failed]
    if not failed or not all(LEFT_EMPTY.match(why) for _, why in failed):
        break
for case, why in failed:
    print(f"{case['id']}: {why}")
print(f"{len(cases) - len(failed)} passed, {len(failed)} failed")
sys.exit(bool(failed))
