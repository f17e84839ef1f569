/* Spins in a PLT stub whose slot leads back to the stub. Link it with -fno-pic -no-pie. */
#include <unistd.h>

#define KEPT __attribute__((noinline, used))
static volatile int sink;

void endless(void) __attribute__((ifunc("resolve")));

KEPT static void (*resolve(void))(void) { return endless; }

KEPT static void caller(void) {
    sink = write(1, "ready\n", 6);
    endless();
    sink++;
}

int main(void) {
    caller();
    return sink;
}
