/* Execs itself again and again among other threads: exec_crowd FILE BUSY IDLE. FILE counts. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char** arguments;

static void* spin(void* unused) {
    for (;;) sched_yield();
    return unused;
}

static void* rest(void* unused) {
    for (;;) pause();
    return unused;
}

static void* again(void* unused) {
    usleep(2000 + arc4random() % 30000);
    execv(arguments[0], arguments);
    return unused;
}

int main(int words, char** given) {
    pthread_t thread;
    arguments = given;
    const int counter = open(given[1], O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (words != 4 || write(counter, "+", 1) != 1) return 1;
    if (lseek(counter, 0, SEEK_CUR) == 1) puts("ready");
    fflush(stdout);
    for (int i = 0; i < atoi(given[2]); i++) pthread_create(&thread, NULL, spin, NULL);
    for (int i = 0; i < atoi(given[3]); i++) pthread_create(&thread, NULL, rest, NULL);
    pthread_create(&thread, NULL, again, NULL);
    rest(NULL);
}
