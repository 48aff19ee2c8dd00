"""The `caffe2` package of the processes that a script starts under `python -m doppio`.

They find it through `PYTHONPATH`, which also reaches interpreters that have no doppio. There it
steps aside for whatever `caffe2` they have.
"""

import importlib
import importlib.util
import os
import sys

if importlib.util.find_spec("doppio") is not None:
    from doppio.compat import _redirect

    _redirect()
else:
    _folder = os.path.dirname(os.path.dirname(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != _folder]
    del sys.modules[__name__]
    importlib.import_module(__name__)
