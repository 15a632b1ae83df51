"""Each exercise of the course passes its solution, and fails its starter and a common mistake."""

import re
import textwrap
from dataclasses import dataclass, replace
from functools import cache
from inspect import signature
from pathlib import Path

import nbformat
import numpy as np
import pytest
from kaio_nb.widgets.verdict import verdict_html

import kaio_nb
from kaio_nb.api import load

LESSONS = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = sorted(LESSONS.glob("*.ipynb"))
ANSWER = re.compile(r"%%kernel --exercise (\w+).*\n((?s:.*))")
SOLUTION = re.compile(
    r"```\w+\n%%kernel --exercise (\w+)\n(.*?)```.*?"
    r"```diff\n(.*?)```\s+The feedback includes `(.*?)`",
    re.DOTALL,
)


@dataclass
class Task:
    lesson: Path
    name: str
    starter: str

    def __str__(self):
        return f"{self.lesson.stem[:2]}-{self.name}"

    def check(self, source):
        exercise, kernel = self.load(source)
        exercise.check(kernel)

    def load(self, source):
        if "__global__" in source:
            pytest.importorskip("cuda.pathfinder", reason="CUDA C needs the nvrtc extra")
        scope = statements(self.lesson)
        (kernel,) = load(source, scope)[1].values()
        return scope[self.name], kernel

    def answers(self):
        """The solution, the mistaken version of it, and words that the feedback must have."""
        text = (LESSONS / "solutions" / f"{self.lesson.stem}.md").read_text("utf-8")
        solution, diff, words = {name: rest for name, *rest in SOLUTION.findall(text)}[self.name]
        old, new = (
            "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] == sign)
            for sign in "-+"
        )
        assert solution.count(old) == 1
        return solution, solution.replace(old, new), words


@cache
def read(lesson):
    return nbformat.read(lesson, as_version=4)


@cache
def statements(lesson):
    """What the cells tagged `setup` and `exercise` define."""
    scope = {}
    for cell in read(lesson).cells:
        if {"setup", "exercise"} & set(cell.metadata.get("tags", ())):
            exec(re.sub(r"(?m)^%.*", "", cell.source), scope)
    return scope


TASKS = [
    Task(lesson, *answer.groups())
    for lesson in NOTEBOOKS
    for cell in read(lesson).cells
    if cell.cell_type == "code" and (answer := ANSWER.match(cell.source))
]


def test_the_course_has_its_exercises():
    assert len(TASKS) >= 20


@pytest.mark.parametrize("task", TASKS, ids=str)
def test_the_solution_passes_with_no_note(task):
    exercise, kernel = task.load(task.answers()[0])
    verdict = exercise._verdict(kernel)
    assert verdict.passed, str(verdict)
    assert [note for trial in verdict.trials for note in trial.report.notes] == []


SERIAL = {
    "adding": ("x, y, out", "for j in range(len(x)):\n    out[j] = x[j] + y[j]"),
    "reversing": ("x, n", "for j in range(n // 2):\n    x[j], x[n - 1 - j] = x[n - 1 - j], x[j]"),
    "greying": (
        "photo, out, height, width",
        "for r in range(height):\n    for c in range(width):\n"
        "        out[r, c] = 0.3 * photo[r, c, 0] + 0.6 * photo[r, c, 1] + 0.1 * photo[r, c, 2]",
    ),
    "shrinking": (
        "image, out, height, width",
        "for r in range(0, 2 * height, 2):\n    for c in range(0, 2 * width, 2):\n"
        "        top = max(image[r, c], image[r, c + 1])\n"
        "        out[r // 2, c // 2] = max(top, image[r + 1, c], image[r + 1, c + 1])",
    ),
}
WORKERS = {"every_thread": "True", "one_thread": "global_idx.x + global_idx.y == 0"}


def serial(parameters, body, workers):
    return f"def k({parameters}):\n    if {WORKERS[workers]}:\n{textwrap.indent(body, ' ' * 8)}"


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("task", [task for task in TASKS if task.name in SERIAL], ids=str)
def test_a_serial_solution_fails(task, workers):
    races = (task.name, workers) == ("reversing", "every_thread")
    with pytest.raises(AssertionError, match="race" if races else "share the work"):
        task.check(serial(*SERIAL[task.name], workers))


STAGED = """def k({parameters}):
    s, r, t, i = shared(128, x.dtype), shared(128, x.dtype), thread_idx.x, global_idx.x
    s[t] = {load} if i < len(x) else 0
    sync_threads()
    if t == 0:
        count = 0
{work}
    sync_threads()
    {store}"""
KEEP = "for j in range(len(x)):\n    if {}:\n        r[count] = s[j]\n        count += 1\n"
COPY_OUT = "if i < len(out): out[i] = r[t]"
SERIAL_IN_SHARED = {
    "rotating": ("x, out, turns", "for j in range(64): r[(j + turns) % 64] = s[j]", COPY_OUT),
    "dotting": (
        "x, y, out",
        "r[0] = 0\nfor j in range(64): r[0] += s[j]",
        "if t == 0: atomic_add(out, 0, r[0])",
    ),
    "filtering": ("x, out", KEEP.format("s[j] > 0"), COPY_OUT),
    "splitting": ("x, out", KEEP.format("s[j] % 2 == 0") + KEEP.format("s[j] % 2"), COPY_OUT),
    "porting": ("x", "for j in range(64): r[63 - j] = s[j]", "x[i] = r[t]"),
}


@pytest.mark.parametrize("task", [task for task in TASKS if task.name in SERIAL_IN_SHARED], ids=str)
def test_one_thread_may_not_do_it_all_in_shared_memory(task):
    parameters, work, store = SERIAL_IN_SHARED[task.name]
    load, work = "x[i] * y[i]" if task.name == "dotting" else "x[i]", textwrap.indent(work, " " * 8)
    with pytest.raises(AssertionError, match="over budget: shared reads by one thread"):
        task.check(STAGED.format(parameters=parameters, load=load, work=work, store=store))


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("task", TASKS, ids=str)
def test_no_exercise_takes_a_right_answer_from_a_serial_loop(task, workers):
    """The kernel is handed the answer. It loops 16 times at least, as a sum over an input would."""
    exercise = statements(task.lesson)[task.name]

    def call(function, known):
        return function(**{name: known[name] for name in signature(function).parameters})

    def inputs(rng, case):
        known = {name: values[case] for name, values in exercise.sizes.items()} | {"rng": rng}
        known |= call(exercise.inputs, known)
        result = call(exercise.reference, known)
        (answer,) = result.values() if isinstance(result, dict) else [result]
        return known | {"answer": np.atleast_1d(answer)}

    count = len(next(iter(exercise.sizes.values())))
    answers = [inputs(np.random.default_rng(0), case)["answer"] for case in range(count)]
    handed = replace(
        exercise,
        sizes={"case": [case for case in range(count) if not case or answers[case].size < 1000]},
        inputs=inputs,
        reference=lambda answer: {"copy": answer},
        budget={},
    )
    body = "for j in range(max(answer.size, 16)):\n    at = j % answer.size\n"
    index = "at" if answers[0].ndim == 1 else "at // answer.shape[1], at % answer.shape[1]"
    source = serial("answer, copy", f"{body}    copy[{index}] = answer[{index}]", workers)
    with pytest.raises(AssertionError, match=r"share the work|(?s:did not finish.*same-work)"):
        handed.check(kaio_nb.compile(source))


@pytest.mark.parametrize("task", TASKS, ids=str)
def test_the_starter_fails(task):
    with pytest.raises(AssertionError, match=r"writes nothing|fails with"):
        task.check(task.starter)


@pytest.mark.parametrize("task", TASKS, ids=str)
def test_the_common_mistake_gets_the_feedback_that_the_solutions_promise(task):
    _, mistake, words = task.answers()
    with pytest.raises(AssertionError, match=re.escape(words)):
        task.check(mistake)


@pytest.mark.parametrize("lesson", NOTEBOOKS, ids=lambda lesson: lesson.stem)
def test_a_lesson_is_saved_ready_to_hand_out(lesson):
    notebook = read(lesson)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert not [out for cell in code for out in cell.outputs if out.output_type == "error"]
    assert "widgets" not in notebook.metadata
    assert "jupyter.widget" not in lesson.read_text("utf-8")
    assert lesson.stat().st_size < 500_000
    assert f"({lesson.name})" in (LESSONS / "README.md").read_text("utf-8")
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", prose)
    # A learner's Jupyter may serve only the lessons' own folder.
    assert [link for link in links if ".." in link or not (LESSONS / link).exists()] == []


@pytest.mark.parametrize(
    ("words", "taught_in"),
    [("PTX", 2), ("Counts by line", 3), ("warp", 4), ("sector", 4), ("bank", 5), ("Debugger", 6)],
)
def test_a_panel_shows_nothing_that_a_later_lesson_teaches(words, taught_in):
    for lesson in NOTEBOOKS[1:taught_in]:
        outputs = (out for cell in read(lesson).cells for out in cell.get("outputs", ()))
        html = "".join(out.get("data", {}).get("text/html", "") for out in outputs)
        assert words not in re.sub(r"<style>.*?</style>|<[^>]*>", "", html), lesson.name


def test_a_colour_image_is_drawn_a_channel_at_a_time():
    [task] = (task for task in TASKS if task.name == "greying")
    exercise, kernel = task.load(task.starter)
    drawn = re.findall(r'alt="(.*?)"', verdict_html(exercise._verdict(kernel)))
    assert drawn == [*(f"photo[:, :, {n}]" for n in range(3)), "out, wanted"]
