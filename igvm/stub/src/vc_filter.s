# The code of a kernel module that stands before Linux's #VC handler under SEV-SNP. The stub never
# runs it: the image builder takes it from here. It refers to nothing outside itself.
#
# Linux emulates a trapped instruction by handing its operands to the host, for user mode too. A
# workload could pass on RAX with VMMCALL, and ECX with CPUID.

.set VC_GATE, 29 * 16
.set CR0_WP, 16
.set CR4_CET, 23

# SVM's exit codes, which a #VC has as its error code.
.set EXIT_DEBUG, 0x41
.set EXIT_ALIGNMENT, 0x51
.set EXIT_RDTSC, 0x6e
.set EXIT_CPUID, 0x72
.set EXIT_RDTSCP, 0x87
# Linux answers one that it does not know with SIGBUS.
.set EXIT_UNKNOWN, 0xffff

.section .vc_filter, "a"
.code64
# The module's init function. Modules and the kernel share the top 2 GiB, so only the low 32 bits of
# the gate's address change, in one store.
install:
    endbr64
    subq $16, %rsp
    sidt (%rsp)
    movq 2(%rsp), %rdi
    addq $16, %rsp

    # Bits 16 to 31 of the address are in bytes 6 and 7 of the gate, and the lowest in bytes 0 and 1.
    # Rotated, the gate has both halves in its low 32 bits, swapped.
    movq VC_GATE(%rdi), %rsi
    rolq $16, %rsi
    movl %esi, %eax
    roll $16, %eax
    leaq end(%rip), %rcx
    subl %ecx, %eax
    leaq filter(%rip), %rdx
    roll $16, %edx
    shrq $32, %rsi
    shlq $32, %rsi
    orq %rdx, %rsi
    rorq $16, %rsi

    # The IDT and this code are read-only, and write protection cannot be lifted under CET.
    pushfq
    cli
    movq %cr4, %r8
    movq %r8, %rdx
    btrq $CR4_CET, %rdx
    movq %rdx, %cr4
    movq %cr0, %r9
    movq %r9, %rdx
    btrq $CR0_WP, %rdx
    movq %rdx, %cr0
    movl %eax, -4(%rcx)
    movq %rsi, VC_GATE(%rdi)
    movq %r9, %cr0
    movq %r8, %cr4
    popfq
    xorl %eax, %eax
    ret

# The stack holds the error code, RIP and CS. The host can forge a #VC of any code, so only those
# that pass on no register get through.
filter:
    endbr64
    testb $3, 16(%rsp)
    jz linux
.irp code, EXIT_DEBUG, EXIT_ALIGNMENT, EXIT_RDTSC, EXIT_RDTSCP
    cmpq $\code, (%rsp)
    je linux
.endr
    cmpq $EXIT_CPUID, (%rsp)
    je leaf
    movq $EXIT_UNKNOWN, (%rsp)
    jmp linux

# Linux asks the host about these two leaves, and neither has subleaves.
leaf:
    cmpl $1, %eax
    je no_subleaf
    cmpl $0x8000001e, %eax
    jne linux
no_subleaf:
    xorl %ecx, %ecx

# A jump, whose distance `install` writes.
linux:
    .byte 0xe9
    .long 0
end:
.org {bytes}, 0xcc
