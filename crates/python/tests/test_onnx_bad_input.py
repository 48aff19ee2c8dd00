"""Changes the standard's own test models, and expects a result or an error from each.

A change to an attribute, an input's shape, type or values, or the list of inputs or outputs may
make a model wrong in any way. None may make doppio panic or crash. DOPPIO_FUZZ_SEED,
DOPPIO_FUZZ_SCALE and DOPPIO_FUZZ_ONLY choose other changes, more of them, and the operators.
"""

import collections
import faulthandler
import os
import random
import subprocess
import sys
import threading
import warnings

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

import doppio.onnx as ort

TRIALS_PER_OPERATOR = 30
MAX_ELEMENTS = 5000
INTEGERS = [0, 0, 1, 1, 2, 3, 5, -1, -2, -7, 2**31, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]
TYPES = [np.float32, np.float64, np.float16, np.int64, np.int32, np.uint8, np.bool_]


def cases_by_operator():
    """Each case of one node and small tensors, as its model and its inputs by name."""
    from onnx.backend.test.case import node

    found = collections.defaultdict(list)
    for case in node.collect_testcases(None):
        graph = case.model.graph
        inputs = [
            numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
            for x in case.data_sets[0][0]
        ]
        arrays = [np.asarray(x) for x in inputs if isinstance(x, (np.ndarray, np.generic))]
        is_small = len(arrays) == len(inputs) and all(x.size <= MAX_ELEMENTS for x in arrays)
        if len(graph.node) == 1 and is_small:
            feed = {port.name: x for port, x in zip(graph.input, arrays)}
            found[graph.node[0].op_type].append((case.model, feed))
    return found


def change_attribute(rng, node):
    try:
        known = onnx.defs.get_schema(node.op_type, domain=node.domain).attributes
    except onnx.defs.SchemaError:
        known = {}
    if not known:
        return
    name = rng.choice(sorted(known))
    old = next((a for a in node.attribute if a.name == name), None)
    ints = list(old.ints) if old and old.ints else [1] * rng.randint(1, 4)
    ints[rng.randrange(len(ints))] = rng.choice(INTEGERS)
    value = {
        AttributeProto.INT: rng.choice(INTEGERS),
        AttributeProto.FLOAT: rng.choice(FLOATS),
        AttributeProto.INTS: rng.choice([ints, ints, [*ints, 1], ints[1:]]),
        AttributeProto.FLOATS: [rng.choice(FLOATS) for _ in ints],
    }.get(int(known[name].type))
    if old:
        node.attribute.remove(old)
    if value not in (None, []):
        node.attribute.append(helper.make_attribute(name, value))


def changed_array(rng, x):
    shape = list(x.shape)
    kind = rng.randrange(5)
    if kind == 0 and x.dtype.kind in "biuf":
        return x.astype(rng.choice(TYPES))
    if kind in (1, 2) and x.size and x.dtype.kind in "iuf":
        x = x.copy()
        values = FLOATS if x.dtype.kind == "f" else INTEGERS
        x.flat[rng.randrange(x.size)] = np.array(rng.choice(values)).astype(x.dtype)
        return x
    if kind == 3 and shape:
        shape[rng.randrange(len(shape))] = rng.choice([0, 0, 1, 2, 3, 7])
    else:
        shape = rng.choice([[], shape[1:], shape[:-1], [1, *shape], [*shape, 2]])
    return np.full(shape, "", object) if x.dtype.hasobject and not x.size else np.resize(x, shape)


def change(rng, node, feed):
    kind = rng.randrange(10)
    if kind < 3:
        change_attribute(rng, node)
    elif kind == 3 and node.input:
        node.input[rng.randrange(len(node.input))] = rng.choice(["", *feed])
    elif kind == 4 and rng.random() < 0.5:
        node.output.append(f"extra{len(node.output)}")
    elif feed:
        name = rng.choice(sorted(feed))
        feed[name] = changed_array(rng, feed[name])


def declare(rng, graph, feed):
    """Makes each input a constant, or declares its sizes, its rank or only its type."""
    del graph.input[:]
    for name, x in list(feed.items()):
        if rng.random() < 0.3:
            graph.initializer.append(numpy_helper.from_array(feed.pop(name), name))
        else:
            shape = rng.choice([x.shape, x.shape, [None] * x.ndim, None])
            code = helper.np_dtype_to_tensor_dtype(x.dtype)
            graph.input.append(helper.make_tensor_value_info(name, code, shape))


def trial(rng, original, inputs):
    """The error of one changed model, or "" if it runs. A run that goes on and on is ended."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    feed = dict(inputs)
    for _ in range(rng.randint(1, 2)):
        change(rng, model.graph.node[0], feed)
    declare(rng, model.graph, feed)
    options = ort.RunOptions()
    timer = threading.Timer(1, setattr, (options, "terminate", True))
    timer.start()
    try:
        ort.InferenceSession(model.SerializeToString()).run(None, feed, options)
    except RuntimeError as error:
        return f"{error}\n{onnx.printer.to_text(model)[:2000]}"
    finally:
        timer.cancel()
    return ""


def main():
    warnings.simplefilter("ignore")
    seed = os.environ.get("DOPPIO_FUZZ_SEED", "0")
    trials = TRIALS_PER_OPERATOR * int(os.environ.get("DOPPIO_FUZZ_SCALE", "1"))
    only = os.environ.get("DOPPIO_FUZZ_ONLY", "").split(",")
    errors = []
    for operator, cases in sorted(cases_by_operator().items()):
        for number in range(trials if any(part in operator for part in only) else 0):
            print(operator, number, file=sys.stderr, flush=True)
            faulthandler.dump_traceback_later(120, exit=True)
            rng = random.Random(f"{seed} {operator} {number}")
            errors.append(trial(rng, *rng.choice(cases)))
    panics = [error for error in errors if "panicked" in error]
    assert not panics, "\n\n".join(panics)
    assert errors.count("") > len(errors) / 5, "too few of the changed models ran"


def test_no_changed_model_panics_or_crashes():
    environment = {**os.environ, "DOPPIO_MAX_TENSOR_BYTES": str(1 << 22)}
    done = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-10000:]


if __name__ == "__main__":
    main()
