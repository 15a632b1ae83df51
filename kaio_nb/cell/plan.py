"""Step 3, plan: which kernel the cell launches and how, or why it only compiles."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from kaio_nb.api import Kernel
from kaio_nb.arrays.interop import Array
from kaio_nb.cell.bind import Bindings, expressions_of, passed_names, whole_name
from kaio_nb.cell.host import RAN_FIRST, looks_at
from kaio_nb.cell.line import normal
from kaio_nb.cell.owners import Owner, arrays_among
from kaio_nb.cell.parse import Options
from kaio_nb.cell.view import Code, Settings
from kaio_nb.codegen.listing import Line, Listing
from kaio_nb.frontends.protocol import Module
from kaio_nb.frontends.triton import STAGES
from kaio_nb.runtime.call import Call
from kaio_nb.runtime.inference import ShapeNeeded
from kaio_nb.runtime.specialiser import Specialiser
from kaio_nb.support.errors import BackendUnavailable, CompileError, LaunchError

if TYPE_CHECKING:
    from kaio_nb.checker import Report
    from kaio_nb.exercises import Exercise
    from kaio_nb.exercises.verdict import Verdict
    from kaio_nb.measure.tuning import Tuning

STORE_IT = "each thread stores its own result in an array, as in `out[i] = x[i] + y[i]`"
_MAIN = re.compile(r"\bint\s+main\s*\(")


@dataclass(frozen=True)
class Planned:
    """`options` would make the same launch. `constants` are the bindings that are no arguments."""

    call: Call
    options: Options
    constants: Mapping[str, object]
    notes: Sequence[str]
    tuning: Tuning | None = None
    is_written: bool = False  # in the cell's Python, where the `%%kernel` line has no say


@dataclass(frozen=True)
class Compiled:
    """Kernels that are not launched. `examples` are the arguments that each could bind."""

    module: Module
    options: Options
    kernels: Sequence[Kernel] = ()
    examples: Sequence[Mapping[str, object]] = ()
    block: tuple[int, ...] | None = None
    held: Sequence[tuple[Array, Owner | None]] = ()
    warning: str = ""
    notes: Sequence[str] = ()
    copied = 0

    @property
    def language(self) -> str:
        return self.module.language

    @property
    def views(self) -> Sequence[str]:
        return self.options.views

    def arrays(self) -> Sequence[tuple[Array, Owner | None]]:
        return self.held

    def drop_copies(self) -> None:
        """It has none."""

    def listing(self, target: str) -> Listing:
        pairs = zip(self.kernels, self.examples, strict=True)
        listings = [self._listing(kernel, examples, target) for kernel, examples in pairs]
        return Listing(listings[0].language, tuple(line for x in listings for line in x.lines))

    def code(self, settings: Settings | None, target: str) -> Code:
        return Code(self.module.source, self.module.language, self.listing(target), target)

    def ptx_cell(self, settings: Settings | None) -> str:
        kernel = self.kernels[0]
        return ptx_cell(self.options, kernel, self._listing(kernel, self.examples[0], "ptx"))

    def _listing(self, kernel: Kernel, examples: Mapping[str, object], target: str) -> Listing:
        arch, checked = self.options.arch_of(target), self.options.checked
        try:
            return kernel.listing(target, arch, examples, self.block, checked)
        except LaunchError:
            # Nothing is launched, so a leftover variable that does not suit is no error.
            given = {n: value for n, value in examples.items() if n in self.options.bindings}
            return kernel.listing(target, arch, given, self.block, checked)


def automatic(bound: Bindings) -> Planned | Compiled:
    """The launch of the cell's one kernel, where its Python has made none."""
    options, kernels, module = bound.options, bound.kernels, bound.module
    if not kernels:
        return Compiled(module, options)
    if not options.entry and len(kernels) > 1:
        first = next(iter(kernels))
        hint = f"The cell has several kernels. To launch one, write `--entry {first}`."
        return _compiled(bound, list(kernels.values()), notes=[hint] * options.launch)
    kernel = kernels[options.entry or next(iter(kernels))]
    if not options.launch:
        return _compiled(bound, [kernel])
    arguments, missing = bound.arguments(kernel)
    if missing:
        return _compiled(bound, [kernel], _unbound(missing))
    scope, tuning = {**bound.scope, **arguments, **bound.given}, None
    try:
        if options.tune:
            tuning, options = _tune(kernel, arguments, scope, bound)
        call = options.plan(kernel, arguments, scope)
    except ShapeNeeded as error:
        return _compiled(bound, [kernel], f"{error.message}. To launch it, {error.hint}.")
    if unused := bound.unused([kernel], call.constants):
        raise unused
    bound.refuse_copies(call)
    variables = {name for name in call.written if name not in options.bindings}
    notes = [RAN_FIRST] * looks_at(module.host, variables, kernel.definition.span.line)
    notes += [f"To launch this without tuning: `{options.text()}`"] * options.tune
    return _planned(call, options, bound, notes, tuning)


def written(call: Call, bound: Bindings) -> Planned | None:
    """A launch that is written in the cell, unless the options leave it out."""
    options = bound.options
    if options.tune:
        hint = "remove that launch, or use kaio_nb.autotune"
        raise options.error("a launch that is written in the cell is not tuned", "--tune", hint)
    if not options.launch:
        return None
    notes = bound.doubts(list(bound.kernels.values()), call.constants)
    ignored = [f"`--{flag}`" for flag in ("grid", "block") if flag in options.given]
    ignored += [f"`{name}=`" for name in passed_names(call.kernel) if name in options.bindings]
    if ignored:
        notes.append(f"The launch written in the cell overrides {' and '.join(ignored)}.")
    constants = {n: e for n, e in options.bindings.items() if n not in call.arguments}
    bindings = {**expressions_of(call, bound.scope), **constants}
    planned = _planned(call, options.describing(call, bindings), bound, notes)
    return replace(planned, is_written=True)


def exercise(bound: Bindings) -> tuple[Verdict, Callable[[], Planned]]:
    """The verdict, and what plans the case that it is about."""
    from kaio_nb.exercises.trial import plan_case

    options = bound.options
    stated, kernel = _named_exercise(options, bound.scope), _only_kernel(options, bound)
    if unused := bound.unused([kernel]):
        raise unused
    verdict = stated._verdict(kernel)
    trial = verdict.last

    def case() -> Planned:
        call = plan_case(kernel, trial.case, options.backend or None)
        note = "This is the launch of the case that failed."
        if any(not mismatch.writers.count.all() for mismatch in trial.mismatches):
            note += " An element that no thread wrote may hold junk, such as nan."
        # The arrays are the exercise's, so the controls would have nothing to keep or undo.
        return _planned(call, replace(options, widgets=False), bound, [note] * (not verdict.passed))

    return verdict, case


def listed(call: Call, options: Options, report: Report | None) -> Call:
    """The launch whose code is shown: in a cell that times NVRTC's code, that one."""
    is_timed = (options.time or options.tune) and not (report and report.findings)
    is_native = is_timed and call.binding.compiled.runs_natively(call.backend)
    return replace(call, checked=False) if is_native else call


def listing_of(call: Call, options: Options, target: str) -> Listing:
    """Of a Triton kernel, what Triton's compiler made where it has such a stage."""
    if call.kernel.module.language == "triton" and target in (*STAGES, "ptx", "sass"):
        return call.kernel.listing(target, options.arch_of(target), call.arguments)
    return call.listing(target, options.arch_of(target))


def front_code(call: Call, options: Options) -> tuple[Code | None, list[str]]:
    """The source beside the listing that the panel opens on, and any notes."""
    if (target := options.show) == "none":
        return None, []
    code = Code(call.kernel.module.source, call.kernel.module.language, None, target)
    try:
        return replace(code, listing=listing_of(call, options, target)), []
    except BackendUnavailable as error:  # The launch stands, though a tool for its listing lacks.
        return code, [f"There is no listing: {error.message}. {error.hint}"]


def ptx_cell(options: Options, kernel: Specialiser, listing: Listing) -> str:
    """Constants are compiled in, so only the bindings of arguments carry over.

    The functions that follow the kernel only report, and the PTX reader knows them by name.
    """
    last = max(at for at, line in enumerate(listing.lines) if line.text and not line.check) + 1
    signature = (line for line in listing.lines[last:] if line.text.startswith("// kaio_nb "))
    listing = replace(listing, lines=(*listing.lines[:last], Line(""), *signature))
    passed = passed_names(kernel)
    bindings = {name: text for name, text in options.bindings.items() if name in passed}
    given = {n: v for n, v in options.given.items() if n not in ("lang", "entry", "show", "arch")}
    return f"{replace(options, bindings=bindings, given=given).text()}\n{listing.text}"


def _planned(
    call: Call, options: Options, bound: Bindings, notes: list[str], tuning: Tuning | None = None
) -> Planned:
    passed = {*map(whole_name, call.arguments), *(p.pair for p in call.kernel.parameters)}
    constants = {name: value for name, value in bound.given.items() if name not in passed}
    notes = [*bound.module.notes, *notes]
    return Planned(call, options, {**constants, **call.constants}, notes, tuning)


def _compiled(
    bound: Bindings, kernels: Sequence[Kernel], warning: str = "", notes: Sequence[str] = ()
) -> Compiled:
    options, notes = bound.options, [*notes, *bound.doubts(kernels)]
    is_program = bound.module.language == "cuda" and _MAIN.search(bound.module.source.text)
    if is_program and options.launch:
        notes.append("To run the whole program, with its `main`, start the cell with `%%cuda`.")
    if warning and options.quiet:
        raise LaunchError(f"{kernels[0].name} was not launched. {warning}")
    examples = [bound.arguments(kernel)[0] for kernel in kernels]
    block = options.shape("block", {**bound.scope, **bound.given})
    held = [pair for some in examples for pair in arrays_among(some, options.bindings, bound.scope)]
    return Compiled(bound.module, options, kernels, examples, block, held, warning, notes)


def _unbound(missing: Sequence[str]) -> str:
    missing = list(dict.fromkeys(map(whole_name, missing)))
    names = ", ".join(f"`{name}`" for name in missing)
    example = " ".join(f"{name}=..." for name in missing)
    many = len(missing) > 1
    return (
        f"The kernel needs {names}, but the notebook has no such variable{'s' * many}. "
        f"Define {'them' if many else 'it'}, or write `%%kernel {example}`."
    )


def _tune(
    kernel: Kernel, arguments: dict[str, Any], scope: dict[str, Any], bound: Bindings
) -> tuple[Tuning, Options]:
    """Puts the winner's constants in place of the lists, also for later calls of the kernel."""
    from kaio_nb.cell.tuning import tune

    bound.doubts([kernel])
    tuning, options = tune(kernel, arguments, scope, bound)
    winners = {name: tuning.best[name] for name in bound.lists}
    bound.given |= winners
    scope |= winners
    arguments |= {name: winners[name] for name in winners.keys() & arguments.keys()}
    kernel.set_constants(winners)
    return tuning, options


def _named_exercise(options: Options, scope: Mapping[str, Any]) -> Exercise:
    from kaio_nb.exercises import Exercise

    name = options.exercise
    for flag in ("grid", "block", "shared_bytes"):
        if flag in options.given:
            spelt = f"--{flag.replace('_', '-')}"
            raise options.error("an exercise sets its own launch", spelt, f"leave out {spelt}")
    if name.isidentifier() and normal(name) not in scope:
        hint = "run the cell that states the exercise first"
        raise options.error(f"there is no exercise called {name}", name, hint)
    exercise = options.evaluate(name, scope)
    if not isinstance(exercise, Exercise):
        hint = "run the cell that states the exercise again, and give nothing else its name"
        raise options.error(f"{name} is a {type(exercise).__name__}, not an Exercise", name, hint)
    return exercise


def _only_kernel(options: Options, bound: Bindings) -> Kernel:
    kernels = bound.kernels
    if options.entry or len(kernels) == 1:
        return kernels[options.entry or next(iter(kernels))]
    if kernels:
        message = f"an exercise takes one kernel, but the cell has {', '.join(kernels)}"
        hint = f"choose one, as in `--entry {next(iter(kernels))}`"
        raise options.error(message, "--exercise", hint)
    for name, helper in reversed(list(bound.module.helpers.items())):
        if span := getattr(helper, "returns_at", None):
            raise CompileError(f"`{name}` returns a value, but a kernel cannot", span, STORE_IT)
    raise options.error(
        "this exercise needs a kernel", "--exercise", what_a_kernel_is(bound.module)
    )


def what_a_kernel_is(module: Module) -> str:
    if module.language == "cuda":
        return "in CUDA C, a kernel starts with `__global__ void`"
    return "a kernel is a function that returns nothing and that no other function calls"
