"""The processor to compile for, and LLVM's steps from text to object code."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

from kaio_nb.support import background
from kaio_nb.support.disk_cache import remember
from kaio_nb.support.errors import BackendUnavailable

# llvmlite takes its own lock for each call, but a target machine serves one module at a time.
LOCK = threading.RLock()

_AVX2 = "+sse4.2,+popcnt,+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt"
_PROCESSORS = {
    "x86-64": ("x86_64", "x86-64", ""),
    "avx2": ("x86_64", "x86-64-v3", _AVX2),
    "avx512": ("x86_64", "x86-64-v4", f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"),
    "arm64": ("aarch64", "generic", "+neon"),
}
_SYSTEMS = {"linux": "unknown-linux-gnu", "macos": "apple-darwin", "windows": "pc-windows-msvc"}

# All that object code may call: LLVM uses these where the processor lacks an instruction.
RUNTIME_SYMBOLS = (
    *(name + suffix for name in ("fma", "floor", "ceil", "trunc", "rint") for suffix in ("", "f")),
    "memcpy",
    "memmove",
    "memset",
)
WINDOWS_STACK_PROBE = "__chkstk"


@dataclass(frozen=True)
class Machine:
    """Everything besides the text that object code depends on."""

    triple: str
    cpu: str
    features: str
    is_scalar: bool = False  # a lane at a time, where compiling takes longer than running

    @cached_property
    def has(self) -> frozenset[str]:
        return frozenset(f[1:] for f in self.features.split(",") if f.startswith("+"))

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def width(self) -> int:
        """The lanes in a group: two registers of f32, to hide their latency."""
        return (
            1
            if self.is_scalar
            else 32
            if "avx512f" in self.has
            else 16
            if "avx2" in self.has
            else 8
        )

    @property
    def converts_f16(self) -> bool:
        return "f16c" in self.has or self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_compact(self) -> bool:
        """Whether code uses short addresses, and so must be loaded in one piece. llvmlite's loader
        for that aborts on an outside call, which only a processor without fma needs."""
        return self.is_x86 and "linux" in self.triple and "fma" in self.has

    @property
    def is_windows_on_arm(self) -> bool:
        return "windows" in self.triple and not self.is_x86

    @property
    def code_triple(self) -> str:
        """What to compile for. LLVM 22 aborts on Windows' stack frames for Arm in an ELF file
        (llvm-project 204060). So that code follows Arm's own ABI, which makes calls the same way,
        and `attributes` and a reserved x18 add what Windows asks beyond it."""
        return "aarch64-unknown-none" if self.is_windows_on_arm else self.triple

    @property
    def attributes(self) -> str:
        """Those of the entry function."""
        if self.is_windows_on_arm:
            return 'nounwind "frame-pointer"="all" "probe-stack"="inline-asm"'
        return "nounwind"

    def masks(self, size: int) -> bool:
        """Whether it has masked loads and stores for elements of `size` bytes."""
        return ("avx2" if size >= 4 else "avx512bw") in self.has

    def gathers(self, size: int) -> bool:
        return size >= 4 and "avx2" in self.has

    def gathers_slowly(self, size: int) -> bool:
        """Whether plain loads beat its gathers. Those are microcoded on AMD's processors, and on
        Intel's before Alder Lake and Sapphire Rapids, which also brought `serialize`."""
        return self.gathers(size) and "serialize" not in self.has

    def scatters(self, size: int) -> bool:
        return size >= 4 and "avx512f" in self.has

    def runs(self, other: Machine) -> bool:
        return other.triple == self.triple and other.has <= self.has | {"neon"}

    def object_code(self, text: str, tier_0: bool = False) -> bytes:
        """Code of `tier_0` is quicker to make, and slower to run."""
        parts = self, _llvm().llvm_version_info, text, tier_0
        return remember("cpu", parts, partial(self._compile, text, tier_0))

    def _compile(self, text: str, tier_0: bool) -> bytes:
        with LOCK, _new_context() as context:
            target = _target_machine(self, tier_0)
            with _parse(text, context, target) as module:
                # Tier 0 gains no time from the passes, and llvmlite leaks 1.8 kB in making them.
                if not tier_0:
                    _optimise(module, self, target)
                background.entering_native_code()
                return bytes(target.emit_object(module))

    def assembly(self, text: str) -> str:
        with LOCK, _new_context() as context:
            target = _target_machine(self, False)
            with _parse(text, context, target) as module:
                _optimise(module, self, target)
                return str(target.emit_assembly(module))

    def _new_target_machine(self, tier_0: bool) -> Any:
        llvm = _llvm()
        features = self.features
        if "avx2" in self.has:
            # Otherwise LLVM writes a gather as a branch for each lane, and 512 bits as two halves.
            features += ",+fast-gather,-prefer-256-bit"
        if self.is_windows_on_arm:
            features = ",".join(filter(None, (features, "+reserve-x18")))
        # The JIT links only ELF on Windows. On Windows itself, llvmlite adds this.
        triple = self.code_triple + "-elf" * ("windows" in self.triple and os.name != "nt")
        return llvm.Target.from_triple(triple).create_target_machine(
            cpu=self.cpu,
            features=features,
            opt=0 if tier_0 else 2,
            reloc="pic" if self.is_compact else "default",
            codemodel="small" if self.is_compact else "jitdefault",
            jit=True,
        )


def is_llvm_15() -> bool:
    """llvmlite 0.44 has it, and numba 0.61 works with no other llvmlite."""
    return bool(_llvm().llvm_version_info < (16,))


def _new_context() -> Any:
    llvm = _llvm()
    if is_llvm_15():
        # llvmlite's own switch for opaque pointers is global, and would change numba's code too.
        return llvm.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True))
    return llvm.create_context()


def _parse(text: str, context: Any, target: Any) -> Any:
    module = _llvm().parse_assembly(text, context)
    module.data_layout = str(target.target_data)
    if os.environ.get("KAIO_VERIFY") == "1":
        module.verify()
    return module


def _optimise(module: Any, machine: Machine, target: Any) -> None:
    """The text is already vectorised and free of repeats, so few passes earn their time."""
    llvm = _llvm()
    if is_llvm_15():
        with llvm.create_module_pass_manager() as passes:
            passes.add_always_inliner_pass()
            passes.add_sroa_pass()
            passes.add_dead_code_elimination_pass()
            passes.add_cfg_simplification_pass()
            passes.run(module)
        return
    with llvm.create_new_module_pass_manager() as passes:
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_dead_code_elimination_pass()
        if "avx512f" in machine.has:  # it moves masks out of vectors and into mask registers
            passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        with llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(1)) as builder:
            passes.run(module, builder)


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@cache
def _target_machine(machine: Machine, tier_0: bool) -> Any:
    return machine._new_target_machine(tier_0)


@cache
def host() -> Machine:
    llvm = _llvm()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # as on some Arm systems, where the processor's name implies them
        features = ""
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def named(name: str | None) -> Machine:
    """A processor such as "avx2", or with a system as in "arm64-macos". The default is KAIO_CPU."""
    name = name or os.environ.get("KAIO_CPU") or "native"
    if name == "native":
        return host()
    processor, _, system = name.rpartition("-")
    if system not in _SYSTEMS:
        processor, system = name, ""
    if processor not in _PROCESSORS:
        raise BackendUnavailable(
            f"there is no processor called {name!r}",
            hint=f"use native or one of {', '.join(_PROCESSORS)}, "
            f"to which you may add -{', -'.join(_SYSTEMS)}",
        )
    architecture, cpu, features = _PROCESSORS[processor]
    own, _, own_system = host().triple.partition("-")
    if architecture == own.replace("arm64", "aarch64"):
        architecture = own
    return Machine(f"{architecture}-{_SYSTEMS.get(system, own_system)}", cpu, features)
