# What compiled Rust expects of a C library.

.section .text.memcpy, "ax"
.globl memcpy
memcpy:
    movq %rdi, %rax
    movq %rdx, %rcx
    rep movsb
    ret

.section .text.memset, "ax"
.globl memset
memset:
    movq %rdi, %r8
    movl %esi, %eax
    movq %rdx, %rcx
    rep stosb
    movq %r8, %rax
    ret

.section .text.bcmp, "ax"
.globl bcmp
bcmp:
    movq %rdx, %rcx
    # Also sets ZF, which an empty comparison leaves alone.
    xorl %eax, %eax
    repe cmpsb
    setne %al
    ret
