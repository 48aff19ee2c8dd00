"""A loaded model, and what it says about itself."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from doppio import _doppio
from doppio.onnx._errors import InvalidArgument
from doppio.onnx._options import GraphOptimizationLevel, RunOptions, SessionOptions
from doppio.onnx._providers import CPU_PROVIDER, CUDA_PROVIDER, Providers, choose_gpu
from doppio.onnx._values import IOBinding, OrtValue, unwrapped

_EXTERNAL_FOLDER = "session.model_external_initializers_file_folder_path"


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A size is a number, a name such as `batch`, or `None`."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _save_copy(model: str | bytes, path: Path) -> None:
    if isinstance(model, bytes):
        path.write_bytes(model)
    elif not (path.exists() and path.samefile(model)):
        import shutil  # It takes longer to import than a small model takes to load.

        shutil.copyfile(model, path)


class InferenceSession:
    """A model from a file or its contents, which any number of threads may run at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """Loads and optimises a model. Other keywords only tune, and are ignored."""
        model = os.fspath(path_or_bytes)
        options = sess_options or SessionOptions()
        self._gpu = choose_gpu(providers, provider_options)
        folder = options._entries.get(_EXTERNAL_FOLDER)
        settings = (
            options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
            max(options.intra_op_num_threads, 0),
            options.memory_limit,
        )
        self._session = _doppio.OnnxSession(model, folder, *settings, self._gpu)
        self._recipe = (
            model if isinstance(model, bytes) else Path(model).absolute(),
            None if folder is None else Path(folder).absolute(),
            *settings,
        )
        # Libraries read these two, and `_providers`.
        self._model_path = model if isinstance(model, str) else None
        self._sess_options = options
        if options.enable_profiling:
            self._session.start_profiling()
        if options.optimized_model_filepath:
            _save_copy(model, Path(options.optimized_model_filepath))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's path, or the bytes that it was given as, and loads it anew."""
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_gpu": None}, **state)
        self._session = _doppio.OnnxSession(*self._recipe, self._gpu)

    @property
    def _providers(self) -> list[str]:
        return [CPU_PROVIDER] if self._gpu is None else [CUDA_PROVIDER, CPU_PROVIDER]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        timeout: float | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. It reads arrays in place, and releases the GIL.

        After `timeout` seconds it stops, and raises `doppio.serving.TimedOut`.
        """
        stop = run_options._stop if run_options else None
        return self._session.run(output_names or (), dict(input_feed), stop, timeout)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which calls `callback(outputs, user_data, error)` at the end."""
        feed = dict(input_feed)

        def run() -> None:
            try:
                outputs = self.run(output_names, feed, run_options)
            except Exception as error:
                callback([], user_data, str(error))
            else:
                callback(outputs, user_data, "")

        threading.Thread(target=run).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Like `run`, with each value in an `OrtValue`."""
        outputs = self.run(output_names, unwrapped(input_dict_ort_values), run_options)
        return [OrtValue(output) for output in outputs]

    def io_binding(self) -> IOBinding:
        """An empty set of inputs and outputs for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs on the inputs that are bound, and leaves the outputs in the binding."""
        names = list(iobinding._outputs)
        if not names:
            raise InvalidArgument("no output is bound")
        iobinding._store(self.run_with_ort_values(names, iobinding._inputs, run_options))

    def end_profiling(self) -> str:
        """Writes the timeline that `enable_profiling` asked for. Returns its path, or else `""`."""
        path = (
            f"{self._sess_options.profile_file_prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        )
        return path if self._session.end_profiling(path) else ""

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must give."""
        return [NodeArg(*port) for port in self._session.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have defaults."""
        return [NodeArg(*port) for port in self._session.optional_inputs]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run` gives them."""
        return [NodeArg(*port) for port in self._session.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""
        return ModelMetadata(**self._session.metadata)

    def get_session_options(self) -> SessionOptions:
        """The options that it was made with."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """Where it runs. The CPU takes what a GPU cannot."""
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options of each provider, of which `device_id` is the only one."""
        on_gpu = {"device_id": str(self._gpu)}
        return {name: on_gpu if name == CUDA_PROVIDER else {} for name in self._providers}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Loads the model again, if these providers choose another device."""
        gpu = choose_gpu(providers, provider_options)
        if gpu != self._gpu:
            self._session = _doppio.OnnxSession(*self._recipe, gpu)
            self._gpu = gpu
            if self._sess_options.enable_profiling:
                self._session.start_profiling()

    def enable_fallback(self) -> None:
        """Does nothing: a run that fails is never tried on another provider."""

    def disable_fallback(self) -> None:
        """Does nothing: a run that fails is never tried on another provider."""
