/* What a shell cannot do: make one system call, hold memory, or hold a lock. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    long result = -1;
    if (argc < 2) return 2;
    if (!strcmp(argv[1], "getpid")) result = syscall(SYS_getpid);
    /* A key on this process's own ring, which ends with it. */
    if (!strcmp(argv[1], "add_key")) result = syscall(SYS_add_key, "user", "probe", "x", 1, -2);
    if (!strcmp(argv[1], "hold")) {
        size_t bytes = (size_t)atoi(argv[2]) << 20;
        memset(malloc(bytes), 1, bytes);
        result = sleep(atoi(argv[3]));
    }
    /* Locks a file, and becomes a command whose every descendant keeps the lock. */
    if (!strcmp(argv[1], "lock") && !flock(open(argv[2], O_CREAT | O_RDWR, 0644), LOCK_EX)) execvp(argv[3], argv + 3);
    if (result < 0) perror("refused");
    return result < 0;
}
