"""The host's signals, and what is left to report when it ends."""

from __future__ import annotations

from collections import Counter
from signal import SIGABRT, SIGBUS, SIGFPE, SIGSEGV

from kaio_nb.programs.calls.context import Context, call
from kaio_nb.programs.copies import report_short_copies

_RETRY, _DIE = 0, 1
_CAUSES: dict[int, str] = {
    SIGABRT: "the program aborts: an assertion failed, nothing caught an exception, or the host's "
    "heap is damaged",
    SIGFPE: "the host divides an integer by zero",
}
_WAIT = "call cudaDeviceSynchronize() or cudaStreamSynchronize() first"


@call(always=True)
def signal(rt: Context, number: int, address: int, writes: int) -> int:
    a = rt.memory.find(address)
    if number == SIGSEGV and a and rt.guard.is_protecting(a, address - a.address):
        with rt.untimed():
            race = rt.guard.on_fault(a, address - a.address, bool(writes))
        rt.memory.give_back()
        if race and rt.checks:
            message = (
                f"the host {race.verbs[1]} byte {race.byte:,} of {rt.describe(a)} without waiting "
                f"for {race.earlier.name}, which {race.verbs[0]} it and may not have finished"
            )
            rt.log.report("unwaited", message, rt.site, _WAIT, race.earlier.site)
        return _RETRY
    if number in (SIGSEGV, SIGBUS):
        rt.report_crash(address)
    else:
        unknown = (
            "the host reaches code that cannot run, as at the end of a function with no return"
        )
        rt.log.report("crash", _CAUSES.get(number, unknown), rt.site)
    return _DIE


def report_at_exit(rt: Context, has_finished: bool) -> None:
    log = rt.log
    report_short_copies(rt)
    for site, why in (launch for launches in rt.unread.values() for launch in launches):
        hint = "a launch returns no error: call cudaGetLastError() after it"
        log.report(
            "bad-launch", f"{why}, so it never runs, and nothing reads the error", site, hint
        )
    if not has_finished:
        return
    for _, _, site in rt.prints[:1]:
        message = "the program ends without waiting for this kernel, so what it prints is lost"
        log.report("unwaited", message, site, "call cudaDeviceSynchronize() before the end")
    leaked = [a for a in rt.memory.live if not a.name]
    log.look_up(a.site for a in leaked)
    if leaked and rt.checks and not rt.sticky:
        lines = Counter(log.line(a.site) for a in leaked)
        message = f"{sum(a.size for a in leaked):,} bytes are never freed, from {', '.join(lines)}"
        log.report("leak", message, leaked[0].site, is_note=True)
