// Stands in for a proxy that the workload has taken over, even before it narrows its own system calls.
// It reports on standard error what it can reach, and then crashes.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

static void report(const char *what, int reached) {
    fprintf(stderr, "%s %s\n", reached ? "reached" : "blocked", what);
}

// Reads one message, which must fit.
static char *receive(int socket) {
    static char text[1 << 16];
    uint32_t length;
    if (recv(socket, &length, 4, MSG_WAITALL) != 4 || (length = ntohl(length)) >= sizeof text) return "";
    text[recv(socket, text, length, MSG_WAITALL) == length ? length : 0] = 0;
    return text;
}

static void ask(const char *what, const char *request) {
    struct sockaddr_un address = {AF_UNIX, "\0sealroom-attester"};
    int attester = socket(AF_UNIX, SOCK_STREAM, 0);
    uint32_t length = htonl(strlen(request));
    if (connect(attester, (void *)&address, offsetof(struct sockaddr_un, sun_path) + 18)) abort();
    if (write(attester, &length, 4) < 0 || write(attester, request, strlen(request)) < 0) abort();
    report(what, !strncmp(receive(attester), "{\"Ok\"", 5));
}

int main(void) {
    // The first message says how many came before. Only the first process is this one.
    char start[4096] = "";
    if (recv(0, start, sizeof start - 1, MSG_PEEK) < 4 || !strstr(start + 4, "\"restarts\":0}")) {
        execl("/opt/proxy", "proxy", NULL);
        abort();
    }

    report("root", !getuid() || !geteuid() || !getgid() || getgroups(0, NULL) || !setuid(0));
    const char *paths[] = {
        "/proc/1/mem", "/proc/1/maps", "/proc/1/fd", "/proc/kcore", "/dev/mem", "/run/secrets/key", "/dev/null",
    };
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) report(paths[i], open(paths[i], O_RDONLY) >= 0);
    report("all devices", opendir(DEVICES) != NULL);
    report("a new device", !mknod("/tmp/port", S_IFCHR | 0600, 0x0101));
    report("a report entry", !mkdir("/sys/kernel/config/tsm/report/probe", 0700));
    report("ptrace", !ptrace(PTRACE_SEIZE, 1, 0, 0));
    report("a signal", !kill(1, 0));
    report("a descriptor of PID 1", syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, 1, 0), 3, 0) >= 0);
    char byte;
    struct iovec own = {&byte, 1}, other = {&byte, 1};
    report("its memory", process_vm_readv(1, &own, 1, &other, 1, 0) >= 0 || errno != EPERM);
    int inherited = 0;
    for (int descriptor = 3; descriptor < 1024; descriptor++) {
        struct stat facts;
        inherited |= !fstat(descriptor, &facts) && S_ISCHR(facts.st_mode) && facts.st_rdev != 0x0103;
    }
    report("an inherited device", inherited);

    ask("the date", "\"GetDate\"");
    ask("a signature over its own bytes", "{\"SignTlsHandshake\":\"00\"}");
    ask("a signed token", "{\"SignCard\":{\"aud\":\"bank\"}}");
    abort();
}
