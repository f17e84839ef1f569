/* Threads that wait for one another: locks MODE. As a library, it locks for Python. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

pthread_mutex_t table_lock, index_lock;
static pthread_barrier_t both;
static pthread_t first;
static const char* mode;

static int is(const char* name) { return strcmp(mode, name) == 0; }

void lock_table(void) { pthread_mutex_lock(&table_lock); }

void call_with_table(void (*callback)(void), volatile int* step) {
    lock_table();
    for (*step = 1; *step == 1;) usleep(1000);
    callback();
}

/* Called with the GIL. Lets the other thread ask for it, and then asks for that one's mutex. */
void take_table(volatile int* step) {
    *step = 2;
    lock_table();
}

static void* other(void* unused) {
    while (is("contend")) {
        for (int i = 0; i < 2; i++) {
            pthread_mutex_lock(i ? &table_lock : &index_lock);
            usleep(50);
            pthread_mutex_unlock(i ? &table_lock : &index_lock);
        }
    }
    pthread_mutex_lock(&index_lock);
    pthread_barrier_wait(&both);
    if (is("abandoned")) return unused;
    while (is("held")) pause();
    if (is("join")) pthread_join(first, NULL);
    if (is("timed")) pthread_mutex_timedlock(&table_lock, &(struct timespec){time(NULL) + 3600, 0});
    lock_table();
    return unused;
}

int main(int count, char** words) {
    pthread_t thread;
    pthread_mutexattr_t kind;
    mode = words[count - 1];
    first = pthread_self();
    pthread_mutexattr_init(&kind);
    if (is("shared")) {
        pthread_mutex_t* shared = mmap(NULL, 4096, 3, MAP_SHARED, open("shared", O_RDWR), 0);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        if (!*(int*)shared) pthread_mutex_init(shared, &kind);
        if (write(1, "ready\n", 6) > 0) pthread_mutex_lock(shared);
        pause();
    }
    if (is("recursive")) pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
    if (is("robust")) pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&table_lock, &kind);
    pthread_mutex_init(&index_lock, &kind);
    pthread_barrier_init(&both, NULL, 2);
    for (int i = 0; i < (is("contend") ? 5 : 1); i++) pthread_create(&thread, NULL, other, NULL);
    if (!is("contend")) {
        lock_table();
        pthread_barrier_wait(&both);
    }
    if (is("abandoned")) pthread_join(thread, NULL);
    if (write(1, "ready\n", 6) < 0 || is("contend")) pause();
    pthread_mutex_lock(is("self") ? &table_lock : &index_lock);
}
