// An init that only serves the raw channel: it reads BYTES from its port and writes as many back.
#include <fcntl.h>
#include <glob.h>
#include <sys/mount.h>
#include <unistd.h>

static char buffer[64 << 10];

int main(void) {
    glob_t found;
    mount("devtmpfs", "/dev", "devtmpfs", 0, "");
    while (glob("/dev/vport*p1", 0, NULL, &found))
        usleep(10000);
    int port = open(found.gl_pathv[0], O_RDWR);
    write(port, buffer, 1);
    for (long left = BYTES; left > 0;)
        left -= read(port, buffer, sizeof buffer);
    for (long left = BYTES; left > 0;)
        left -= write(port, buffer, sizeof buffer);
    pause();
}
