/* A library that knows nothing of contexts. It needs no libc, so it loads under any. */

static __thread int value __attribute__((tls_model(MODEL))) = 1234;

int swap_value(int next) {
    int previous = value;
    value = next;
    return previous;
}

/* Without probes, each call steps over 15 pages untouched. */
int recurse(int depth) {
    volatile char frame[60000];
    frame[0] = (char)depth;
    return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}
