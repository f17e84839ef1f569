/* Crashes in a thread: crash MODE */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, used))
static const char* mode;
static void (*volatile nowhere)(void);
static volatile int sink;

static int is(const char* name) { return strcmp(mode, name) == 0; }

KEPT static void overflow(void) {
    volatile char room[2000];
    room[0] = 0;
    if (sink >= 0) overflow();
    sink = room[0];
}

KEPT static void on_fault(int number) {
    sink = number;
    abort();
}

KEPT static void culprit(void) {
    if (is("handled")) signal(SIGSEGV, on_fault);
    if (is("call") || is("handled")) nowhere();
    if (is("abort")) abort();
    if (is("overflow")) overflow();
    *(volatile int*)(0x1234L + sink) = 1;
}

KEPT static void* worker(void* unused) {
    usleep(50000);
    culprit();
    sink++;
    return unused;
}

int main(int count, char** words) {
    pthread_t thread;
    mode = words[count - 1];
    if (is("large")) *(char*)mmap(NULL, 8L << 30, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) = 1;
    sink = write(1, "ready\n", 6) - 6;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
}
