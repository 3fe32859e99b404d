/* Does nothing, as one process that is named after its argv[0].
 *
 * It is PID 1 of the lab, of each node, of each pod sandbox and of each workload. `sleep` would not do: as PID 1 it
 * ignores SIGTERM, which adds two seconds to every pod's deletion, and it neither reaps orphans nor takes another name.
 */
#include <libgen.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static void leave(int signal_number) {
    (void)signal_number;
    _exit(0);
}

int main(int argc, char **argv) {
    (void)argc;
    signal(SIGCHLD, SIG_IGN);
    signal(SIGTERM, leave);
    prctl(PR_SET_NAME, basename(strdup(argv[0])));
    for (;;) pause();
}
