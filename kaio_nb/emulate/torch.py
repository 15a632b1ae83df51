"""Where torch has no GPU, what a lesson puts on "cuda" stays on the CPU."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

from kaio_nb import emulate
from kaio_nb.arrays import dlpack
from kaio_nb.arrays.device_array import DeviceArray
from kaio_nb.emulate.patches import Patches

# Those of an A100, for which Triton's kernels are compiled.
CAPABILITY = 8, 0
MULTIPROCESSORS = 108
_NAME = "kaio_nb's emulated GPU"
_NOTICE = 'torch has no GPU here, so tensors on "cuda" are CPU tensors, and times are the CPU\'s.'


class Event:
    """Work on the CPU is done by the time that it returns."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._seconds = 0.0

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: Event) -> float:
        return 1000 * (end._seconds - self._seconds)

    def query(self) -> bool:
        return True

    def synchronize(self, other: object = None) -> None:
        pass

    wait = synchronize


class Stream(contextlib.nullcontext[None]):
    cuda_stream = 0

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def record_event(self, event: Event | None = None) -> Event:
        (event := event or Event()).record()
        return event

    query = Event.query
    synchronize = wait_stream = wait_event = Event.synchronize


def take_over(patches: Patches) -> str:
    """Whether torch has a GPU is not known until it is imported, so it has a notice of its own."""
    patches.when_imported("torch", functools.partial(_patch, patches.enter_context(Patches())))
    return ""


def _patch(patches: Patches, torch: Any) -> None:
    if torch.cuda.is_available():
        return
    say_once = functools.cache(emulate.say)

    def on_cpu(device: Any) -> Any:
        """torch takes a bare number for a GPU's."""
        is_named = isinstance(device, (str, torch.device))
        if not (str(device).partition(":")[0] == "cuda" if is_named else type(device) is int):
            return device
        say_once(_NOTICE)
        return "cpu"

    patches.enter_context(_mode(torch, on_cpu))
    set_default = torch.set_default_device
    patches.set(torch, "set_default_device", lambda device: set_default(on_cpu(device)))
    properties = SimpleNamespace(
        name=_NAME,
        major=CAPABILITY[0],
        minor=CAPABILITY[1],
        multi_processor_count=MULTIPROCESSORS,
        total_memory=40 << 30,
        warp_size=32,
    )
    answers = {
        **dict.fromkeys(("synchronize", "set_device", "set_stream", "reset_peak_memory_stats")),
        **dict.fromkeys(("current_stream", "default_stream", "stream"), Stream()),
        **dict.fromkeys(("is_available", "is_bf16_supported"), True),
        "mem_get_info": (properties.total_memory,) * 2,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": _NAME,
        "get_device_capability": CAPABILITY,
        "get_device_properties": properties,
    }
    for name, answer in answers.items():
        patches.set(torch.cuda, name, _for_lessons(getattr(torch.cuda, name), answer))
    for name in ("range_push", "range_pop", "mark"):
        patches.set(torch.cuda.nvtx, name, lambda *args: 0)
    # `with torch.cuda.device(...)` does nothing for this index.
    patches.set(torch.cuda.device, "__init__", lambda self, device: setattr(self, "idx", -1))
    patches.set(torch.cuda, "Event", Event)
    patches.set(torch.cuda, "Stream", Stream)
    # Lessons also reach these as `getattr(torch, device.type)`.
    patches.set(torch.cpu, "set_stream", torch.cuda.set_stream)


def _for_lessons(original: Callable[..., Any], answer: object) -> Callable[..., Any]:
    @functools.wraps(original)
    def function(*args: object, **kwargs: object) -> Any:
        return answer if _is_lesson(sys._getframe(1)) else original(*args, **kwargs)

    return function


def _is_lesson(frame: FrameType) -> bool:
    """Libraries are told the truth, since they would go on to use a GPU in other ways."""
    file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
    is_installed = "site-packages" in file or "dist-packages" in file
    return not is_installed and module.partition(".")[0] not in ("torch", "triton", "kaio_nb")


def _mode(torch: Any, on_cpu: Callable[[Any], Any]) -> Any:
    tensor, is_cuda = torch.Tensor, torch.Tensor.is_cuda.__get__
    backward = (tensor.backward, torch.autograd.backward, torch.autograd.grad)
    takes_arrays = (torch.tensor, torch.as_tensor, torch.asarray)
    on_gpu: WeakValueDictionary[int, Any] = WeakValueDictionary()  # as the lesson sees it
    redispatch = getattr(torch.overrides, "redispatch_function", None)

    class CudaOnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            __tracebackhide__ = True
            if torch.compiler.is_compiling():  # it traces this too, and cannot follow the rest
                moved = {"device": "cpu"} if kwargs and "device" in kwargs else {}
                return function(*args, **{**(kwargs or {}), **moved})
            if function == is_cuda and _is_lesson(sys._getframe(1)):
                return True
            kwargs = dict(kwargs or {})
            if function in backward and redispatch:  # A mode is off inside the call that it takes.
                with self:
                    return redispatch(function, types, args, kwargs)
            if function is torch.device:
                return function(*args, **kwargs)
            if function in takes_arrays and args and isinstance(args[0], DeviceArray):
                array = args[0]
                args = (
                    dlpack.view(array._export()) if array._backend.on_host else array.numpy(),
                    *args[1:],
                )
            if function is tensor.pin_memory:
                return args[0].clone()
            if function is tensor.cuda:
                function, args, kwargs = tensor.to, (args[0], "cuda"), {}
            elif function is tensor.cpu and _is_lesson(sys._getframe(1)):
                function, args = tensor.to, (args[0], "cpu")
            kwargs.pop("pin_memory", None)
            at = {tensor.to: 1, torch._C._nn._parse_to: 0}.get(function, len(args))
            device = args[at] if at < len(args) else kwargs.get("device")
            is_for_gpu = (place := on_cpu(device)) is not device
            if is_for_gpu and at < len(args):
                args = (*args[:at], place, *args[at + 1 :])
            elif is_for_gpu:
                kwargs["device"] = place
            result = function(*args, **kwargs)
            if not isinstance(result, tensor):
                return result
            was_on_gpu = any(id(argument) in on_gpu for argument in args)
            is_move = function is tensor.to and place == "cpu" and not (is_for_gpu and was_on_gpu)
            # A move gives memory of its own, which a kernel can change and leave the original.
            if is_move and result is args[0] and not result.requires_grad:
                result = result.clone()
            if is_for_gpu or (was_on_gpu and not is_move):
                on_gpu[id(result)] = result
            return result

    return CudaOnCpu()
