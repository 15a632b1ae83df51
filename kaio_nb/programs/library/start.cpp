// Linked into every program, also one that runs on NVIDIA's runtime.

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

__attribute__((constructor(101))) static void start() {
    setvbuf(stdout, nullptr, _IOLBF, 0);  // so that lines show as they come, and before a crash
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}
