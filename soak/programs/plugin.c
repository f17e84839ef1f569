/* The library that the target loads and unloads. */
long sum_below(long limit) {
    volatile long sum = 0;
    for (long i = 0; i < limit; i++) sum += i;
    return sum;
}
