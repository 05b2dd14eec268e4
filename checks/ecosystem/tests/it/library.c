/* A library that knows nothing of goroutines. */

#include <errno.h>
#include <pthread.h>

static __thread int mine = 1234;
static pthread_key_t key;

__attribute__((constructor)) static void make_key(void) {
    pthread_key_create(&key, 0);
}

int own_value(void) {
    return mine;
}

/* Says whether each kind of per-thread state has survived the callback. */
int keep_across(int value, void (*callback)(void)) {
    mine = value;
    pthread_setspecific(key, &value);
    errno = value;
    callback();
    return errno == value && mine == value && pthread_getspecific(key) == &value;
}

/* Without probes, each call steps over 14 pages untouched. */
int descend(int depth) {
    volatile char frame[60000];
    frame[0] = (char)depth;
    return depth < 0 ? 0 : descend(depth + 1) + frame[0];
}
