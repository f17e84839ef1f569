/* Prints its addresses, as a tracing tool would learn them, and exits: brief LIBRARY [PROGRAM] */
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static void brief_work(void) {}

int main(int count, char** words) {
    struct timespec now;
    void* entry = dlsym(dlopen(words[1], RTLD_NOW), "real_entry");
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("ready %p %p %lx\n", (void*)brief_work, entry, now.tv_sec * 1000000000 + now.tv_nsec);
    fflush(stdout);
    usleep(100000);
    if (count > 2) execv(words[2], words + 2);
}
