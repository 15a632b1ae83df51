"""Builds a program with nvcc, and keeps the result for as long as its files are unchanged."""

from __future__ import annotations

import io
import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from kaio_nb.frontends.cuda_c.markers import Markers, device_code
from kaio_nb.frontends.cuda_c.scanner import scan
from kaio_nb.frontends.cuda_c.selection import packaged
from kaio_nb.frontends.ptx.context import Mark
from kaio_nb.frontends.text import clean
from kaio_nb.programs import diagnostics
from kaio_nb.programs.options import Options
from kaio_nb.support import disk_cache
from kaio_nb.support.errors import CompileError
from kaio_nb.support.source import Source, Span
from kaio_nb.toolchain import nvcc

_HEADERS, _LIBRARY = (Path(__file__).with_name(name) for name in ("include", "library"))
_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
# Courses' makefiles give these, and none changes a program that does without it.
_COMMON = ("--extended-lambda", "--expt-relaxed-constexpr", "-Xcompiler", "-fopenmp,-g1")
# The PTX is only read, so this need not be the GPU's. It is the first with bf16 arithmetic.
_EMULATED = ("-arch=compute_80", "-code=compute_80", "-DKAIO_EMULATED", f"-I{_LIBRARY}")
_WITH_HEADERS = ("cublas", "cufft", "cusparse", "cusolver", "nvrtc")
_NVIDIA_LIBRARIES = (*_WITH_HEADERS, "cublasLt", "curand")
_INCLUDE = re.compile(r'include\s*(?:<([^>\n]*)>|["\w])')
_MARKED_TRIES = 3
_OLD_STANDARD = re.compile(r"^(--?std=|)c\+\+(?:03|11)$")  # the markers need C++14
_BREAKPOINT = re.compile(r"\b(?:(void|int|bool|define)\s+)?breakpoint\s*\(")
_DEVICE_CODE = re.compile("__(global|device)__")


@dataclass(frozen=True)
class Request:
    """`files` are compiled. Those among `texts`, as are any headers, come from no file."""

    files: Sequence[str]
    texts: Mapping[str, str] = field(default_factory=dict)
    options: Options = field(default_factory=Options)


@dataclass(frozen=True)
class Unit:
    """One .cu file's PTX: optimised, and `as_written` with its `marks`, if that was compiled."""

    ptx: str
    as_written: str | None
    marks: Sequence[Mark]


class Binary:
    """A built program. `sources` are its own files, by the paths in its debugging information."""

    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        self._facts = facts = json.loads(self._archive.read("facts"))
        self.sources = {path: Source(text, name) for path, (name, text) in facts["sources"].items()}
        self.warnings = diagnostics.warnings(facts["log"], self.sources)

    @property
    def is_current(self) -> bool:
        try:
            return all(_read(path).text == self.sources[path].text for path in self._facts["read"])
        except (OSError, CompileError):
            return False

    def install(self, path: Path) -> None:
        path.write_bytes(self._archive.read("program"))
        path.chmod(0o700)

    def unit(self, number: int) -> Unit:
        """They are numbered as they were linked, which is how they register with the runtime."""
        marks, read = self._facts["marks"][number], self._archive.read
        named = {source.name: source for source in self.sources.values()}
        return Unit(
            read(f"{number}.ptx").decode(errors="replace"),
            None if marks is None else read(f"{number}.G.ptx").decode(errors="replace"),
            [
                Mark(name, place and Span(named[place[0]], *place[1:]), tuple(indices), is_shared)
                for name, place, indices, is_shared in marks or ()
            ],
        )


def build(request: Request, stubs: str | None, scratch: Path) -> Binary:
    """`stubs` is the C++ for our runtime's calls. Without it, the program is for this GPU."""
    nvcc.require()
    for name in request.files:
        if not name.endswith(_SUFFIXES):
            raise CompileError(
                f"{name} is no source file", hint=f"give {', '.join(_SUFFIXES)} files"
            )
        if name not in request.texts and not os.path.isfile(name):
            raise CompileError(f"there is no file {name}")
    texts = [request.texts.get(name) or _read(name).text for name in request.files]
    entry = disk_cache.Entry("program", (request, texts, stubs, os.getcwd(), nvcc.stamp()))
    if (data := entry.read()) is None or not (binary := Binary(data)).is_current:
        binary = Binary(data := _Builder(request, stubs, scratch).archive())
        entry.write(data)
    return binary


def _read(path: str) -> Source:
    return clean(Path(path).read_text(encoding="utf-8", errors="replace"), path)


def _named(source: Source, text: str) -> str:
    """`text`, which the compiler will take for `source`'s wherever it is written."""
    return f"#line 1 {json.dumps(source.name, ensure_ascii=False)}\n{text}\n"


class _Builder:
    """It compiles clean copies of the program's own files, laid out as the originals are."""

    def __init__(self, request: Request, stubs: str | None, scratch: Path) -> None:
        self._request, self._stubs, self._scratch = request, stubs, scratch
        self._sources = {os.path.abspath(n): clean(t, n) for n, t in request.texts.items()}
        self._read: list[str] = []
        self._flags = [*_COMMON, f"-I{_HEADERS}", *(_EMULATED if stubs else ("-arch=native",))]
        self._flags += request.options.compiling(is_native=not stubs)
        self._folders = (*request.options.includes, *["."] * bool(request.texts))
        installed = nvcc.header_folders("cudart", "curand", *(() if stubs else _WITH_HEADERS))
        self._system = [f"-I{folder}" for folder in installed]
        folders = (_HEADERS, _LIBRARY, scratch, *map(Path, installed))
        self._not_own = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
        macros = (f"{m}=1" if "=" not in m else m for m in request.options.macros)
        lines = (f"#define {macro.replace('=', ' ', 1)}\n" for macro in macros)
        (scratch / "macros.h").write_text("".join(lines), encoding="utf-8")
        self._flags += ["-Xcompiler", f"-imacros,{scratch / 'macros.h'}"]

    def archive(self) -> bytes:
        scratch, files = self._scratch, self._request.files
        for name in files:
            if name not in self._request.texts:
                self._add(name)
        objects = [scratch / f"{number}.o" for number in range(len(files))]
        buffer, log, marks = io.BytesIO(), "", list[object]()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, output in zip(files, objects, strict=True):
                own = self._dependencies(name)
                (kept := scratch / f"{output.stem}.kept").mkdir()
                command = [
                    *self._command("plain", name, own),
                    *self._system,
                    "-lineinfo",
                    "-c",
                    "-o",
                    str(output),
                ]
                with nvcc.running([*command, "--keep", "--keep-dir", str(kept)], scratch) as job:
                    has_ptx = self._stubs and name.endswith(".cu")
                    written = self._as_written(name, own) if has_ptx else None
                    self._finish(job)
                    log += job.log()
                if has_ptx:
                    archive.write(next(kept.glob("*.ptx")), f"{len(marks)}.ptx")
                    if written:
                        archive.write(scratch / "marked.ptx", f"{len(marks)}.G.ptx")
                    marks.append(written and [_stored(mark) for mark in written.marks])
            archive.write(self._link(objects), "program")
            sources = {path: (s.name, s.text) for path, s in self._sources.items()}
            facts = {"sources": sources, "read": self._read, "marks": marks, "log": log}
            archive.writestr("facts", json.dumps(facts))
        return buffer.getvalue()

    def _add(self, name: str) -> None:
        if (path := os.path.abspath(name)) not in self._sources:
            self._sources[path] = _read(name)
            self._read.append(path)

    def _copy(self, kind: str, path: str) -> str:
        """Where a file's or folder's copy is. nvcc gives it to a shell, and cuts it at commas."""
        plain = re.sub(r"""[,"'`$\\%\n]""", lambda c: f"%{ord(c[0]):02x}", os.path.abspath(path))
        return f"{self._scratch / kind}{plain}"

    def _command(self, kind: str, name: str, texts: Mapping[str, str]) -> list[str]:
        """Write copies, given by their originals' paths. Gives the arguments that compile one."""
        for path, text in texts.items():
            (copy := Path(self._copy(kind, path))).parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(_named(self._sources[path], text), encoding="utf-8")
        for folder in self._folders:  # so that `../` leads out of it
            os.makedirs(self._copy(kind, folder), exist_ok=True)
        folders = (self._copy(kind, folder) for folder in self._folders)
        # A program may have a function of that name, which the macro would break.
        uses = {found[1] for text in texts.values() for found in _BREAKPOINT.finditer(text)}
        flags = [*self._flags, *["-DKAIO_BREAKPOINT"] * (uses == {None})]
        return [*flags, *(f"-I{folder}" for folder in folders), self._copy(kind, name)]

    def _may_be_own(self, header: str | None) -> bool:
        """`header` is the name between angle brackets, if that is how it is included."""
        paths = (os.path.abspath(Path(folder, header or "")) for folder in self._folders)
        return header is None or any(p in self._sources or os.path.exists(p) for p in paths)

    def _dependencies(self, name: str) -> dict[str, str]:
        """The texts of a source and of the program's own files that it includes, by their paths."""
        known = {path: source.text for path, source in self._sources.items()}
        own = [os.path.abspath(name)]
        if not any(self._may_be_own(found[1]) for found in _INCLUDE.finditer(known[own[0]])):
            return {own[0]: known[own[0]]}
        command = self._command("known", name, known)
        originals = {self._copy("known", path): path for path in known}
        for folder in (os.path.dirname(os.path.abspath(name)), *self._folders):
            link = self._scratch / f"folder_{os.urandom(4).hex()}"
            link.symlink_to(os.path.abspath(folder))
            originals[f"{link}/"] = os.path.join(os.path.abspath(folder), "")
            command.append(f"-I{link}")
        listed = self._scratch / "dependencies"
        command += [
            *self._system,
            "-Xcompiler",
            "-fno-extended-identifiers",
            "-MM",
            "-o",
            str(listed),
        ]
        with nvcc.running(command, self._scratch) as job:
            self._finish(job)
        rule = os.fsdecode(listed.read_bytes()).partition(" : ")[2].replace("\\\n", " ")
        for found in re.findall(r"(?:\\ |\S)+", rule):
            path = re.sub(r"\\([ #])", r"\1", found)
            path = os.path.normpath(path) if os.path.normpath(path) in originals else path
            start = next((start for start in originals if path.startswith(start)), "")
            path = os.path.abspath(originals.get(start, "") + path.removeprefix(start))
            if path in known or not os.path.realpath(path).startswith(self._not_own):
                is_near = path.startswith(os.path.join(os.getcwd(), ""))
                self._add(os.path.relpath(path) if is_near else path)
                own.append(path)
        return {path: self._sources[path].text for path in own}

    def _as_written(self, name: str, own: Mapping[str, str]) -> Markers | None:
        """Compile for the checker. An error is taken for the fault of a marker on its line."""
        units = {}
        for path in own:
            try:
                if _DEVICE_CODE.search(own[path]):
                    units[path] = scan(self._sources[path])
            except CompileError:  # nvcc will say if it is wrong
                continue
        if not any(map(_DEVICE_CODE.search, own.values())):
            return None
        header, skipped = self._scratch / "kaio_markers.h", set[tuple[Source, int]]()
        header.write_text(packaged("markers.h"))
        for attempt in range(_MARKED_TRIES):
            markers = Markers(device_code(units.values()) * (attempt < _MARKED_TRIES - 1), skipped)
            changed = {p: _inserted(u.source.text, markers.inserted[u]) for p, u in units.items()}
            command = [
                *self._command("marked", name, {**own, **changed}),
                *self._system,
                "-include",
                str(header),
            ]
            command = [_OLD_STANDARD.sub(r"\1c++14", word) for word in command]
            command += ["-w", "-G", "-ptx", "-o", str(self._scratch / "marked.ptx")]
            with nvcc.running(command, self._scratch) as job:
                if not (errors := job.errors()):
                    return markers
            lines = {(span.source, span.line) for span in diagnostics.places(errors, self._sources)}
            if lines <= skipped and not markers.marks:
                break
            skipped |= lines
        return None

    def _link(self, objects: list[Path]) -> Path:
        program, libraries = self._scratch / "linked", list(self._request.options.libraries)
        command: list[str | Path] = [*self._flags, "-o", program, *objects, *self._runtime()]
        command += ["-Xcompiler", "-no-pie"]  # so that an address in a backtrace is the file's
        if self._stubs:
            command += ["-cudart", "none", "--cudadevrt", "none", "-nodlink", "-ldl"]
        else:
            text = "".join(source.text for source in self._sources.values())
            files = [nvcc.library(name) for name in _NVIDIA_LIBRARIES if name in text]
            files += [nvcc.library("cuda")] * bool(re.search(r"\bcu[A-Z]\w+\(", text))
            for file in filter(None, files):
                command += ["-Xlinker", f"{file},-rpath={os.path.dirname(file)}"]
        ours = ("cuda", "cudart", "cudadevrt", "nvToolsExt", *_NVIDIA_LIBRARIES)
        command += [f"-l{name}" for name in libraries if name not in ours]
        with nvcc.running(command, self._scratch) as job:
            self._finish(job)
        return program

    def _runtime(self) -> Iterator[Path]:
        """The object files that every program is linked with."""
        (self._scratch / "stubs.h").write_text(self._stubs or "")
        names = ("start", "channel", "runtime") if self._stubs else ("start",)
        entries = {n: disk_cache.Entry("runtime", (n, self._stubs, nvcc.stamp())) for n in names}
        with ExitStack() as stack:
            jobs = {}
            for name, entry in entries.items():
                yield (output := self._scratch / f"kaio_{name}.o")
                if data := entry.read():
                    output.write_bytes(data)
                    continue
                command = [
                    "-c",
                    "-O1",
                    "-w",
                    f"-I{self._scratch}",
                    f"-I{_LIBRARY}",
                    *self._system,
                ]
                command += [str(_LIBRARY / f"{name}.cpp"), "-o", str(output)]
                jobs[name] = output, stack.enter_context(nvcc.running(command, self._scratch))
            for name, (output, job) in jobs.items():
                self._finish(job)
                entries[name].write(output.read_bytes())

    def _finish(self, job: nvcc.Job) -> None:
        if errors := job.errors():
            raise diagnostics.error(errors, self._sources)


def _inserted(text: str, insertions: Iterable[tuple[int, str]]) -> str:
    pieces, at = [], 0
    for start, new in sorted(insertions, key=lambda insertion: insertion[0]):
        pieces += [text[at:start], new]
        at = start
    return "".join([*pieces, text[at:]])


def _stored(mark: Mark) -> object:
    place = mark.span and (mark.span.source.name, mark.span.line, mark.span.start, mark.span.end)
    return mark.name, place, mark.indices, mark.is_shared
