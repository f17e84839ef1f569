/* Stacks that are hard to walk: stacks MODE */
#define _GNU_SOURCE
#include <alloca.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, used))
static volatile int sink;
static const char* mode;

static int is(const char* name) { return strcmp(mode, name) == 0; }

static int child(void* unused) { return read(0, &unused, 1); }

KEPT static void innermost(void) {
    struct epoll_event event;
    struct timespec now;
    sink = write(1, "ready\n", 6);
    while (is("spin")) sink++;
    if (is("plt")) for (;;) sink = *__errno_location();
    while (is("vdso")) clock_gettime(CLOCK_MONOTONIC, &now);
    if (is("epoll")) _exit(epoll_wait(epoll_create(1), &event, 1, -1));
    if (is("vfork") && vfork() == 0) _exit(read(0, &event, 1));
    if (is("clone")) clone(child, (char*)malloc(1 << 16) + (1 << 16), CLONE_VFORK, NULL);
    if (is("vfork")) sink = write(1, "awake\n", 6);
    for (;;) pause();
}

KEPT static void handler(int number) {
    innermost();
    sink = number;
}

KEPT static void recurse(int depth) {
    volatile char room[400];
    room[0] = 0;
    depth ? recurse(depth - 1) : innermost();
    sink = room[0];
}

KEPT static void middle(void) {
    if (is("signal") || is("altstack")) {
        stack_t stack = {malloc(1 << 16), 0, 1 << 16};
        struct sigaction action = {.sa_handler = handler, .sa_flags = is("signal") ? 0 : SA_ONSTACK};
        sigaltstack(&stack, NULL);
        sigaction(SIGUSR1, &action, NULL);
        raise(SIGUSR1);
    }
    is("deep") ? recurse(9999) : innermost();
    sink++;
}

KEPT static void outer(void) {
    middle();
    sink++;
}

int main(int count, char** words) {
    mode = words[count - 1];
    outer();
    return sink;
}
