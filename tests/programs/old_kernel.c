/* Runs a command without what Linux gained after 4.18: old_kernel ERRNO BPF_ERRNO COMMAND... */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Every later call has this number or a higher one: pidfds, clone3, openat2, faccessat2... */
#define FIRST_NEW_CALL 424
#define FAIL(number) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (number))

int main(int count, char** words) {
    int error = atoi(words[1]), bpf_error = atoi(words[2]);
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, FIRST_NEW_CALL, 0, 1),
        FAIL(error),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bpf_error ? SYS_bpf : FIRST_NEW_CALL, 0, 1),
        FAIL(bpf_error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    if (count > 3 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0) {
        execvp(words[3], words + 3);
    }
    return 127;
}
