// Stands in for a GPU driver: built stripped, it polls in several nameless functions for ever.
#include <sched.h>
#include <time.h>

static volatile long polls;

__attribute__((noinline)) static void ask_clock(void) {
    struct timespec now;
    for (int i = 0; i < 20; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

__attribute__((noinline)) static void ask_device(void) {
    for (int i = 0; i < 300; i++) polls++;
}

__attribute__((noinline)) void driver_query(void) {
    for (int i = 0; i < 300; i++) polls++;
}

__attribute__((noinline)) static void poll_once(void) {
    ask_clock();
    ask_device();
    driver_query();
    sched_yield();
}

void driver_wait(void) {
    for (;;) poll_once();
}
