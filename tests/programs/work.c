/* Burns CPU time in static functions. Names start with PREFIX, so that a decoy can have others. */
#include <time.h>

#define JOIN(a, b) a##_##b
#define NAMED(a, b) JOIN(a, b)
#define KEPT __attribute__((noinline))

static volatile long sink;

#define BURNER(name)                                                  \
    KEPT static void NAMED(PREFIX, name)(long rounds) {               \
        unsigned long value = sink;                                   \
        while (rounds--) value = value * value + __LINE__;            \
        sink = value;                                                 \
    }                                                                 \
    void run_##name(long rounds) {                                    \
        NAMED(PREFIX, name)(rounds);                                  \
        sink++;                                                       \
    }

BURNER(heavy)
BURNER(light)

#ifdef PROGRAM
#include <stdlib.h>
#include <unistd.h>

/* work [MILLISECONDS [PROGRAM ...]] */
int main(int count, char** words) {
    clock_t start = clock();
    while (count == 1 || clock() - start < atol(words[1]) * (CLOCKS_PER_SEC / 1000)) run_heavy(500000);
    if (count > 2) execv(words[2], words + 2);
}
#endif
