/* Targets that would notice a careless debugger: sensitive MODE. A line of input gets a count. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

static volatile long sent, received, interrupted;
static volatile int finished;
static char** arguments;

static void count(int number) { received += number > 0; }

static void* spin(void* unused) {
    for (;;) continue;
    return unused;
}

static void* send_signals(void* to) {
    while (!finished) {
        if (sent - received < 100) sent += pthread_sigqueue(*(pthread_t*)to, SIGRTMIN, (union sigval){0}) == 0;
    }
    return NULL;
}

static void* poll_often(void* unused) {
    struct epoll_event event;
    for (int set = epoll_create(1);;) {
        for (volatile int i = 0; i < 300000; i++) continue;
        interrupted += epoll_wait(set, &event, 1, 1) < 0 && errno == EINTR;
    }
    return unused;
}

static void* wait_long(void* unused) {
    struct epoll_event event;
    for (int set = epoll_create(1);;) interrupted += epoll_wait(set, &event, 1, -1) < 0;
    return unused;
}

static void* nothing(void* unused) { return unused; }

static void* churn(void* unused) {
    for (pthread_t thread;; pthread_join(thread, NULL)) pthread_create(&thread, NULL, nothing, NULL);
    return unused;
}

static void* again(void* unused) {
    usleep(2000);
    execl(arguments[0], arguments[0], arguments[1], "quiet", NULL);
    return unused;
}

static int is(const char* mode) { return strcmp(arguments[1], mode) == 0; }

int main(int words, char** given) {
    pthread_t worker, sender;
    arguments = given;
    signal(SIGRTMIN, count);
    if (words == 2) puts("ready");
    fflush(stdout);
    if (is("exec")) again(NULL);
    void* (*job)(void*) = is("crowd") ? wait_long : is("epoll") ? poll_often : is("churn") ? churn : is("thread-exec") ? again : spin;
    for (int i = 0; i < (is("crowd") ? 300 : 1); i++) pthread_create(&worker, NULL, job, NULL);
    if (is("signals")) pthread_create(&sender, NULL, send_signals, &worker);
    getchar();
    finished = 1;
    if (is("signals")) pthread_join(sender, NULL);
    for (int tries = 0; sent != received && tries < 5000; tries++) usleep(1000);
    printf("%ld %ld\n", sent - received + interrupted, sent);
    fflush(stdout);
    pause();
}
