#!/usr/bin/env bash
# Tests and times doppio's CUDA back end: run.sh [tests] [python] [demo] [sanitizer] [benchmarks]
# All run by default. Each runs even if another fails, and the status says whether all passed.
set -uo pipefail
cd "$(dirname "$0")"
interpreter=$(command -v "${PYTHON:-python3}")

# A machine with PyTorch has cuBLAS and cuDNN among its Python packages, if nowhere else. The Python
# module finds them there by itself, while the programs must be told.
find_libraries='import glob, os, sys
print(*{os.path.dirname(f) for p in sys.path for f in glob.glob(p + "/nvidia/*/lib/libcu[bd]*.so.*")}, sep=":")'
installed=$("$interpreter" -c "$find_libraries" 2>/dev/null)
with_libraries() { LD_LIBRARY_PATH="${LD_LIBRARY_PATH:-}${installed:+${LD_LIBRARY_PATH:+:}$installed}" "$@"; }

export PYTHONPATH="$PWD/python${PYTHONPATH:+:$PYTHONPATH}"
# A spare package serves only where there is none, as two versions of protobuf do not mix.
for module in google.protobuf pytest; do
    "$interpreter" -c "import $module" 2>/dev/null || PYTHONPATH+=":$PWD/spare/$module"
done
export PATH="$PATH:/usr/local/cuda/bin"

# Each setting is read once, so the tests that it bears on run again in a process of their own.
tests() {
    ./tests --include-ignored --nocapture &&
        DOPPIO_CUDNN=0 ./tests --include-ignored convolutions:: &&
        DOPPIO_CUDA_GRAPHS=0 ./tests --include-ignored replay:: &&
        DOPPIO_TF32=1 ./tests --include-ignored precision::
}

python() { NEEDS_GPU=1 "$interpreter" -m pytest --quiet -p no:cacheprovider test_cuda.py; }

demo() {
    local result
    result=$(./doppio demo --device cuda --epochs "${EPOCHS:-30}" --json) || return
    echo "$result"
    grep -Eq '"accuracy": ?(0\.[89]|1)' <<<"$result"
}

# The tests of errors are left out, as the sanitizer counts every refused call.
sanitizer() { compute-sanitizer --error-exitcode 1 ./tests --include-ignored --skip errors:: --test-threads 1; }

benchmarks() { "$interpreter" -m peers.cuda; }

[ $# -gt 0 ] || set -- tests python demo sanitizer benchmarks
failed=()
for step in "$@"; do
    echo "== $step"
    case $step in
    tests | demo | sanitizer) with_libraries "$step" || failed+=("$step") ;;
    python | benchmarks) "$step" || failed+=("$step") ;;
    *) failed+=("$step (there is no such step)") ;;
    esac
done
[ ${#failed[@]} -eq 0 ] || { echo "failed: ${failed[*]}" >&2; exit 1; }
