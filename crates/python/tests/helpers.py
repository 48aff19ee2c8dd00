"""What several files of tests use."""

import os
import signal
import subprocess
import sys
import traceback

from doppio import core, workspace

Mode = workspace.C.Mode


def run_operator(*arguments, **options):
    workspace.RunOperatorOnce(core.CreateOperator(*arguments, **options))


def run_model(model):
    workspace.RunNetOnce(model.param_init_net)
    workspace.RunNetOnce(model.net)


def onnx_model(graph):
    """The model of a graph in ONNX's text form."""
    import onnx  # Only the tests of ONNX need it.

    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')


def commit(db_type, path, records, mode=Mode.write):
    transaction = workspace.C.create_db(db_type, path, mode).new_transaction()
    for key, value in records.items():
        transaction.put(key, value)
    transaction.commit()


def cursor_on(db_type, path):
    return workspace.C.create_db(db_type, path, Mode.read).new_cursor()


def remaining(cursor):
    """The keys and values from a cursor's position on."""
    while cursor.valid():
        yield cursor.key(), cursor.value()
        cursor.next()


def read_db(db_type, path):
    yield from remaining(cursor_on(db_type, path))


def python(*arguments, cwd=None):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def fork(work, seconds=120):
    """Starts `work` in a child, which a hang ends with SIGALRM."""
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(seconds)
            work()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    return child


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
