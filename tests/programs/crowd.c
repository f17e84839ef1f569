/* crowd THREADS DEPTH: each thread rests under that many calls. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_barrier_t arrived;
static volatile int sink;

__attribute__((noinline)) static void descend(long depth) {
    if (depth > 1) {
        descend(depth - 1);
    } else {
        pthread_barrier_wait(&arrived);
        pause();
    }
    sink++;
}

static void* work(void* depth) {
    descend((long)depth);
    return NULL;
}

int main(int count, char** words) {
    const long threads = atol(words[1]), depth = atol(words[2]);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, (1 << 18) + 64 * depth);
    pthread_barrier_init(&arrived, NULL, threads + 1);
    for (long n = 0; n < threads; n++) {
        pthread_t thread;
        if (pthread_create(&thread, &small, work, (void*)depth)) abort();
    }
    pthread_barrier_wait(&arrived);
    sink = write(1, "ready\n", 6);
    pause();
}
