/* The target's work. Each public function does one round of a chore, and checks its results. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* As in ledger.py. */
struct account {
    volatile long rounds, interrupted, wrong, items;
};

static const char* plugin;
static struct account* signal_account;
static volatile pthread_t receiver;
static volatile int sent[2], received[2];
static int no_events, quiet_socket[2], echo[2];

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Only a running thread is stopped, and the stop is riskiest just before a call. */
static void work(long duration) {
    for (long end = microseconds() + duration; microseconds() < end;) continue;
}

static void check(struct account* account, int is_right) {
    if (!is_right) *(errno == EINTR ? &account->interrupted : &account->wrong) += 1;
    errno = 0;
}

static void unblock(int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

/* Real-time signals queue in order, so a gap in their numbers is a loss. */
static void on_signal(int number, siginfo_t* info, void* unused) {
    (void)unused;
    signal_account->wrong += info->si_value.sival_int != received[number - SIGRTMIN];
    signal_account->items++;
    received[number - SIGRTMIN] = info->si_value.sival_int + 1;
}

void prepare(const char* plugin_path, struct account* for_signals) {
    plugin = plugin_path;
    signal_account = for_signals;
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    struct timeval brief = {0, 1000};
    no_events = epoll_create1(EPOLL_CLOEXEC);
    if (sigaction(SIGRTMIN, &action, NULL) || sigaction(SIGRTMIN + 1, &action, NULL) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, quiet_socket) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, echo) ||
        setsockopt(quiet_socket[0], SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief)) {
        abort();
    }
}

void receive_signals(struct account* account) {
    (void)account;
    unblock(SIGRTMIN);
    unblock(SIGRTMIN + 1);
    receiver = pthread_self();
    work(100);
    usleep(20000);
}

void send_signals(struct account* account) {
    for (int i = 0; receiver && i < 8 && sent[0] - received[0] < 200; i++) {
        check(account, !pthread_sigqueue(receiver, SIGRTMIN, (union sigval){sent[0]++}));
        check(account, !sigqueue(getpid(), SIGRTMIN + 1, (union sigval){sent[1]++}));
        work(10);
    }
    check(account, !usleep(10000));
}

/* Before an exec, which starts the numbers again. */
void await_signals(void) {
    for (int i = 0; i < 5000 && (sent[0] != received[0] || sent[1] != received[1]); i++) usleep(1000);
    signal_account->wrong += sent[0] != received[0] || sent[1] != received[1];
}

/* The kernel does not restart the first three after a stop. See signal(7). */
void make_calls(struct account* account) {
    struct epoll_event event;
    const struct timespec brief = {0, 1000000};
    sigset_t none;
    sigemptyset(&none);
    long word = account->rounds, echoed = -1;
    work(150);
    check(account, epoll_wait(no_events, &event, 1, 1) == 0);
    work(150);
    check(account, sigtimedwait(&none, NULL, &brief) < 0 && errno == EAGAIN);
    work(150);
    check(account, recv(quiet_socket[0], &echoed, 1, 0) < 0 && errno == EAGAIN);
    const long start = microseconds();
    check(account, !nanosleep(&brief, NULL) && !poll(NULL, 0, 1) && microseconds() - start >= 2000);
    check(account, write(echo[1], &word, sizeof word) == sizeof word);
    check(account, read(echo[0], &echoed, sizeof echoed) == sizeof echoed && echoed == word);
    check(account, !usleep(3000));
    account->items += 8;
}

void wait_for_events(struct account* account) {
    struct epoll_event event;
    check(account, epoll_wait(no_events, &event, 1, 20) == 0);
}

/* The one thread that can be handed a SIGCHLD in place of a stopped parent. */
void stand_by(struct account* account) {
    unblock(SIGCHLD);
    wait_for_events(account);
}

static void* live_briefly(void* token) {
    work(200);
    return token;
}

void start_threads(struct account* account) {
    pthread_t thread;
    void* token = NULL;
    check(account, !pthread_create(&thread, NULL, live_briefly, account) &&
                       !pthread_join(thread, &token) && token == account);
    account->items++;
    check(account, !usleep(15000));
}

void start_children(struct account* account) {
    unblock(SIGCHLD);
    int status = -1;
    const pid_t child = fork();
    if (child == 0) {
        usleep(15000);
        work(1000);
        if (account->rounds % 2) execlp("sleep", "sleep", "0.02", NULL);
        _exit(7);
    }
    check(account, waitpid(child, &status, WUNTRACED) == child && WIFEXITED(status) &&
                       WEXITSTATUS(status) == (account->rounds % 2 ? 0 : 7));
    account->items++;
    check(account, !usleep(50000));
}

void load_libraries(struct account* account) {
    const long limit = 200000;
    void* library = dlopen(plugin, RTLD_NOW);
    long (*sum_below)(long) = library ? dlsym(library, "sum_below") : NULL;
    check(account, sum_below && sum_below(limit) == limit * (limit - 1) / 2);
    check(account, !usleep(10000) && library && !dlclose(library));
    account->items++;
    check(account, !usleep(10000));
}
