"""The `onnxruntime` of the processes that a script starts under `python -m doppio --onnxruntime`.

They find it through `PYTHONPATH`, which also reaches interpreters that have no doppio. There it
steps aside for whatever `onnxruntime` they have.
"""

import importlib
import importlib.util
import os
import sys

if importlib.util.find_spec("doppio") is not None:
    from doppio.onnx._install import redirect

    redirect()
else:
    _folder = os.path.dirname(os.path.dirname(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != _folder]
del sys.modules[__name__]
importlib.import_module(__name__)
