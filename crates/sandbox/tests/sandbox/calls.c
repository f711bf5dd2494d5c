/* Makes every kind of call that the trap carries out, and prints what came of each. It expects a working folder that
   holds a read-only `.git` and a masked `.env`. Its output is to be the same with the trap and without. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRY(call) show(#call, (call))
#define OPEN(call) opened(#call, (call))
#define STOP printf("line %d failed: %s\n", __LINE__, strerror(errno)), abort()
#define WRITE (O_WRONLY | O_CREAT | O_TRUNC)
#define COUNT(list) (sizeof list / sizeof *list)

static long show(const char *call, long result) {
    printf("%s = %ld %s\n", call, result, result < 0 ? strerror(errno) : "");
    return result;
}

static void opened(const char *call, int fd) {
    struct stat it;
    if (show(call, fd) < 0 || fstat(fd, &it)) return;
    printf("  flags %o %d, mode %o, size %ld, mine %d\n", fcntl(fd, F_GETFL), fcntl(fd, F_GETFD), it.st_mode,
           S_ISREG(it.st_mode) ? it.st_size : 0, it.st_uid == getuid() && it.st_gid == getgid());
    close(fd);
}

static void put(const char *path) {
    int fd = open(path, WRITE, 0666);
    if (write(fd, "text", 4) != 4) STOP;
    close(fd);
}

static char *link_of(int fd) {
    char *path;
    return asprintf(&path, "/proc/self/fd/%d", fd) < 0 ? NULL : path;
}

static void in_child(void (*work)(void)) {
    int status;
    if (!fork()) work(), _exit(0);
    wait(&status);
    printf("child ended with %d\n", status);
}

static const char *const NAMES[] = {"file", "dir", "full", "full/in", "new", "to-file", "to-dir", "to-new", "fixed"};

static void clear(void) {
    chmod("dir", 0700), chmod("full", 0700), chmod(".", 0700);
    static const char *const made[] = {"full/in", "other/in", "file/in", "dir/new", "file", "dir", "full", "new",
        "other", "to-file", "to-dir", "to-new", "to-slash", "loop", "fixed", "absolute"};
    for (int round = 0; round < 2; round++)
        for (size_t i = 0; i < COUNT(made); i++) remove(made[i]);
}

static void lay_out(void) {
    char absolute[4096];
    clear();
    put("file"), put("fixed"), chmod("fixed", 0444), mkdir("dir", 0777), mkdir("full", 0777), put("full/in");
    strcat(getcwd(absolute, 4000), "/file");
    if (symlink("file", "to-file") | symlink("dir", "to-dir") | symlink("new", "to-new") | symlink("file/", "to-slash") |
        symlink("loop", "loop") | symlink(absolute, "absolute")) STOP;
}

static void show_files(void) {
    struct stat it;
    for (size_t i = 0; i < COUNT(NAMES); i++)
        if (!lstat(NAMES[i], &it)) printf(" %s:%o:%ld", NAMES[i], it.st_mode, S_ISREG(it.st_mode) ? it.st_size : 0);
    puts("");
}

/* Each call on each form of path, in a folder that is laid out afresh. */
static void every_path(void) {
    static const char *const paths[] = {"file", "file/", "file/.", "file/new", "file/../new", "dir", "dir/", "dir/.",
        "dir/..", "dir//new", "./dir/../file", "full", "new", "new/", "new/.", "new/new", "new/../file", "to-file",
        "to-file/", "to-dir", "to-dir/", "to-dir/new", "to-dir/../file", "to-new", "to-new/", "to-slash", "loop",
        "loop/new", "absolute", "fixed", "/tmp/shut/new", "/tmp/shut/out", "/tmp/shut/../new",
        "", ".", "/proc/self/cwd/file",
        "/proc/thread-self/cwd/new", "../.git", "../.git/", "../.git/config", "../.git/new",
        "../.env"};
#define EACH(call) lay_out(), printf("%s: ", path), call, show_files()
    if (mkdir("paths", 0777) | chdir("paths")) STOP;
    /* Not in the workspace, where the sandbox opens a closed folder to look into it. */
    if (mkdir("/tmp/shut", 0777) | symlink("/proc/self/cwd/file", "/tmp/shut/out") | chmod("/tmp/shut", 0)) STOP;
    for (size_t i = 0; i < COUNT(paths); i++) {
        const char *path = paths[i];
        EACH(OPEN(open(path, WRITE, 0640)));
        EACH(OPEN(open(path, O_RDWR | O_APPEND | O_CLOEXEC)));
        EACH(OPEN(open(path, WRITE | O_NOFOLLOW, 0640)));
        EACH(OPEN(open(path, WRITE | O_EXCL, 0440)));
        EACH(OPEN(open(path, O_WRONLY | O_EXCL)));
        EACH(OPEN(open(path, O_RDONLY | O_CREAT, 0666)));
        EACH(OPEN(open(path, O_RDONLY | O_TRUNC)));
        EACH(OPEN(open(path, WRITE | O_PATH, 0666)));
        EACH(TRY(truncate(path, 2)));
        EACH(TRY(chmod(path, 0711)));
        EACH(TRY(unlink(path)));
        EACH(TRY(rmdir(path)));
        EACH(TRY(mkdir(path, 0775)));
        EACH(TRY(mkfifo(path, 0666)));
        EACH(TRY(symlink("text", path)));
        EACH(TRY(link(path, "other")));
        EACH(TRY(linkat(AT_FDCWD, path, AT_FDCWD, "other", AT_SYMLINK_FOLLOW)));
        EACH(TRY(link("file", path)));
        EACH(TRY(rename(path, "other")));
        EACH(TRY(rename("file", path)));
        EACH(TRY(rename("dir", path)));
        EACH(TRY(renameat2(AT_FDCWD, "file", AT_FDCWD, path, RENAME_NOREPLACE)));
        EACH(TRY(renameat2(AT_FDCWD, "file", AT_FDCWD, path, RENAME_EXCHANGE)));
    }
    clear();
    if (chdir("..")) STOP;
}

static void odd_arguments(void) {
    static char name[5000];
    put("file");
    int file = open("file", O_RDONLY), handle = open("file", O_PATH), here = open(".", O_PATH);
    OPEN(creat("made", 0666));
    OPEN(open("file", O_WRONLY | O_SYNC | O_NONBLOCK | O_NOCTTY | O_NOATIME | 0x40000000));
    OPEN(open("file", O_ACCMODE));
    OPEN(open(".", O_RDWR | O_TMPFILE, 0666));
    OPEN(openat(here, "file", O_WRONLY));
    OPEN(openat(file, "file", O_WRONLY));
    OPEN(openat(99, "file", O_WRONLY));
    OPEN(openat(99, "/dev/null", O_WRONLY));
    OPEN(openat(1, "file", O_WRONLY));
    OPEN(syscall(SYS_openat, AT_FDCWD, 8, O_WRONLY));
    OPEN(open(memset(name, 'n', 300), WRITE, 0666));
    OPEN(open(memset(name, '/', 4096), WRITE, 0666));
    TRY(truncate("file", -1));
    TRY(truncate("/dev/null", 0));
    TRY(unlinkat(here, "file", 1));
    TRY(renameat2(here, "file", here, "made", 1 << 20));
    TRY(linkat(here, "file", here, "other", 1));
    TRY(rename("file", "/tmp/file"));
    TRY(link("file", "/tmp/file"));
    TRY(mknod("plain", 0666, 0));
    TRY(mknod("device", S_IFCHR | 0666, makedev(1, 3)));
    TRY(symlink("", "empty"));
    TRY(fchmod(file, 0600));
    TRY(fchmod(handle, 0600));
    TRY(fchmod(here, 0700));
    TRY(fchmod(99, 0600));
    TRY(fchmod(AT_FDCWD, 0600));
    TRY(fchmodat(here, "file", 0640, AT_SYMLINK_NOFOLLOW));
    TRY(chmod("file", 04755));
    umask(027);
    OPEN(open("masked", WRITE, 0777));
    OPEN(open("/tmp/masked", WRITE, 0777));
    TRY(mkdir("masked-dir", 0777));
    OPEN(open("masked-dir", O_RDONLY));
}

static void descriptors(void) {
    int ends[2], memory = memfd_create("memory", 0), unnamed = open(".", O_RDWR | O_TMPFILE, 0600);
    put("file"), put("gone");
    int file = open("file", O_RDONLY), gone = open("gone", O_RDONLY), masked = open(".env", O_RDONLY);
    if (pipe(ends) | unlink("gone") | dup2(file, 50) < 0) STOP;
    static const char *const paths[] = {"/dev/null", "/dev/full", "/dev/stdout", "/dev/stderr", "/dev/stdout/", "/dev/fd/50",
        "/dev/fd/51", "/proc/thread-self/fd/50", "/dev/tty", "/dev/ptmx", "/dev/new", "/proc/self/comm", "/proc/self/exe"};
    for (size_t i = 0; i < COUNT(paths); i++) printf("%s: ", paths[i]), OPEN(open(paths[i], WRITE, 0666));
    OPEN(open(link_of(file), O_WRONLY | O_NOFOLLOW));
    OPEN(open(link_of(ends[0]), O_WRONLY));
    OPEN(open(link_of(memory), O_RDWR));
    OPEN(open(link_of(gone), O_WRONLY | O_APPEND));
    OPEN(open(link_of(masked), O_WRONLY));
    TRY(truncate(link_of(gone), 1));
    TRY(fchmod(gone, 0600));
    TRY(fchmod(ends[1], 0600));
    TRY(fchmod(memory, 0600));
    TRY(linkat(AT_FDCWD, link_of(gone), AT_FDCWD, "back", AT_SYMLINK_FOLLOW));
    TRY(linkat(AT_FDCWD, link_of(unnamed), AT_FDCWD, "named", AT_SYMLINK_FOLLOW));
    TRY(fchmod(unnamed, 0644));
    OPEN(open("named", O_WRONLY));
    char parents[64];
    sprintf(parents, "/proc/%d/fd/1", getppid());
    OPEN(open(parents, O_WRONLY));
    prctl(PR_SET_DUMPABLE, 0);
    TRY(fchmod(file, 0644));
    OPEN(open("file", O_WRONLY));
}

static void deleted_folder(void) {
    if (mkdir("left", 0777) | mkdir("left (deleted)", 0777) | chdir("left") | rmdir("../left")) STOP;
    OPEN(open("new", WRITE, 0666));
    TRY(mkdir("new", 0777));
    OPEN(open("../beside", WRITE, 0666));
}

static void terminal(void) {
    char said[8] = "";
    int master = posix_openpt(O_RDWR);
    if (setsid() < 0 || unlockpt(master) || ioctl(open(ptsname(master), O_RDWR), TIOCSCTTY, 0)) STOP;
    TRY(write(open("/dev/tty", O_WRONLY), "hello", 5));
    TRY(read(master, said, 5));
    puts(said);
    signal(SIGHUP, SIG_IGN);
}

static void ignore(int signal) {}

static void named_pipe(void) {
    char said[8] = "";
    struct itimerval often = {{0, 20000}, {0, 20000}};
    mkfifo("pipe", 0666);
    OPEN(open("pipe", O_WRONLY | O_NONBLOCK));
    OPEN(open("pipe", O_RDWR));
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &often, NULL);
    OPEN(open("pipe", O_WRONLY));
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, NULL);
    if (!fork()) {
        /* The writer waits meanwhile, and must not hold this call up. */
        usleep(100000), put("meanwhile");
        _exit(read(open("pipe", O_RDONLY), said, 4) != 4);
    }
    put("pipe");
    int status;
    wait(&status);
    printf("reader ended with %d\n", status);
    unlink("pipe");
}

static void size_limit(void) {
    put("file");
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100});
    signal(SIGXFSZ, SIG_IGN);
    TRY(truncate("file", 100));
    TRY(truncate("file", 101));
    signal(SIGXFSZ, SIG_DFL);
    TRY(truncate("file", 101));
}

/* A program can be run as soon as it has been closed. */
static void fresh_programs(void) {
    int failures = 0, status;
    for (int round = 0; round < 200; round++) {
        int fd = open("script", WRITE, 0755);
        if (write(fd, "#!/bin/true\n", 12) != 12 || close(fd)) STOP;
        if (!vfork()) execl("script", "script", NULL), _exit(1);
        wait(&status);
        failures += status != 0;
    }
    TRY(failures);
}

/* A call that a signal interrupts is carried out once. */
static void under_signals(void) {
    int failures = 0;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (int round = 0; round < 500; round++) {
        int fd = open("once", WRITE | O_EXCL, 0444);
        failures += fd != 3 || close(fd) || unlink("once") || mkdir("once", 0777) || rmdir("once");
    }
    TRY(failures);
}

static char flipping[] = "a";

static void *flip(void *unused) {
    for (;;) *(volatile char *)flipping ^= 'a' ^ 'b';
}

/* Changes "a" or "b", whichever a second thread has left in the path. */
static void flip_path(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, flip, NULL);
    for (int round = 0; round < 500; round++) {
        close(open(flipping, WRITE, 0666)), chmod(flipping, 0600), (void)!truncate(flipping, 0);
        rename(flipping, "moved"), unlink(flipping);
    }
}

/* The same, with a link that a second process keeps turning. */
static void flip_link(void) {
    if (symlink("a", "link") | symlink("b", "spare")) STOP;
    pid_t child = fork();
    while (!child) renameat2(AT_FDCWD, "link", AT_FDCWD, "spare", RENAME_EXCHANGE);
    for (int round = 0; round < 500; round++) close(open("link", WRITE, 0666)), chmod("link", 0600);
    kill(child, SIGKILL);
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 1) return flip_link(), flip_path(), 0;
    void (*const parts[])(void) = {every_path, odd_arguments, descriptors, deleted_folder, terminal, named_pipe, size_limit,
        fresh_programs, under_signals};
    for (size_t i = 0; i < COUNT(parts); i++) in_child(parts[i]);
}
