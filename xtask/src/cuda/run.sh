#!/usr/bin/env bash
# Tests and times doppio's CUDA back end: run.sh [tests] [demo] [sanitizer] [benchmarks]
# All four run by default. Each runs even if another fails, and the status says whether all passed.
set -uo pipefail
cd "$(dirname "$0")"
python=${PYTHON:-python3}

# A machine with PyTorch has cuBLAS among its Python packages, if nowhere else.
find_blas='import glob, os, sys
print(*{os.path.dirname(f) for p in sys.path for f in glob.glob(p + "/nvidia/*/lib/libcublas.so.*")}, sep=":")'
blas=$("$python" -c "$find_blas" 2>/dev/null)
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${blas:+$blas:}/usr/local/cuda/lib64"
export PATH="$PATH:/usr/local/cuda/bin"

tests() { ./tests --nocapture; }

demo() {
    local result
    result=$(./doppio demo --device cuda --epochs "${EPOCHS:-30}" --json) || return
    echo "$result"
    grep -Eq '"accuracy": ?(0\.[89]|1)' <<<"$result"
}

# The tests of errors are left out, as the sanitizer counts every refused call.
sanitizer() { compute-sanitizer --error-exitcode 1 ./tests --skip errors:: --test-threads 1; }

benchmarks() { PYTHONPATH=python "$python" -m peers.cuda; }

[ $# -gt 0 ] || set -- tests demo sanitizer benchmarks
failed=()
for step in "$@"; do
    echo "== $step"
    case $step in
    tests | demo | sanitizer | benchmarks) "$step" || failed+=("$step") ;;
    *) failed+=("$step (there is no such step)") ;;
    esac
done
[ ${#failed[@]} -eq 0 ] || { echo "failed: ${failed[*]}" >&2; exit 1; }
