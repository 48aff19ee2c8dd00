// Runs xor.onnx in the module that the command line names, and checks the results.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

const { instance } = await WebAssembly.instantiate(readFileSync(process.argv[2]));
const doppio = instance.exports;

// A call may grow the memory, so each view of the buffer is made anew.
function buffer(length) {
  const address = doppio.buffer(length);
  return new Uint8Array(doppio.memory.buffer, address, length);
}

function call(name, bytes, ...sizes) {
  buffer(bytes.length).set(bytes);
  const length = doppio[name](...sizes);
  const result = buffer(Math.abs(length)).slice();
  if (length < 0) throw new Error(new TextDecoder().decode(result));
  return result;
}

function run(rows) {
  const bytes = new Uint8Array(Float32Array.from(rows.flat()).buffer);
  return [...new Float32Array(call("run", bytes, rows.length, rows[0].length).buffer)];
}

call("load", readFileSync(new URL("../xor.onnx", import.meta.url)));
assert.throws(() => run([[0, 1, 1]]), /expected float32\[batch, 2\]/);
const xor = run([[0, 0], [0, 1], [1, 0], [1, 1]]);
assert.deepEqual(xor, [0, 1, 1, 0]);
console.log(xor);
