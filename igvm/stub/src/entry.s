# From reset to `main`, in long mode with SSE. Nothing here traps to the host under SEV-SNP.

.globl stub_start, stub_end, protected_mode
.set stub_start, {stub_start}
.set stub_end, {stub_end}

.set CODE_32, 0x08
# Linux's boot protocol asks for these two selectors.
.set CODE_64, 0x10
.set DATA, 0x18

.set CR0_PROTECTED, 0x33        # PE, MP, ET and NE, with caches on
.set CR0_PAGING, 0x80010000     # PG and WP
.set CR4_PAE_SSE, 0x620         # PAE, OSFXSR and OSXMMEXCPT
.set EFER, 0xc0000080
.set EFER_LONG_MODE, 0x100

.section .magic, "a"
    .quad {magic}

# This page is linked after the rest but runs just below 4 GiB, where CS starts at 0xffff0000.
.section .reset, "ax"
.code16
.set PAGE_IN_CS, {reset_page} & 0xffff
reset_page:
.org {halt_loop} & 0xfff
halt_loop:
    cli
    hlt
    jmp halt_loop

real_mode:
    cli
    # With no IDT, any exception or injected interrupt shuts the vCPU down.
    lidtl %cs:(PAGE_IN_CS + no_idt - reset_page)
    lgdtl %cs:(PAGE_IN_CS + gdt_pointer - reset_page)
    movl $CR0_PROTECTED, %eax
    movl %eax, %cr0
    ljmpl $CODE_32, $protected_mode

no_idt:
    .word 0
    .long 0
gdt_pointer:
    .word gdt_end - gdt - 1
    .long gdt

.org {reset_vector} & 0xfff
    jmp real_mode
.org 0x1000

.section .rodata.gdt, "a"
.balign 8
gdt:
    .quad 0
    .quad 0x00cf9b000000ffff
    .quad 0x00af9b000000ffff
    .quad 0x00cf93000000ffff
gdt_end:

.section .text.entry, "ax"
.code32
protected_mode:
    movl $DATA, %eax
    movl %eax, %ds
    movl %eax, %es
    movl %eax, %ss
    movl %cr4, %eax
    orl $CR4_PAE_SSE, %eax
    movl %eax, %cr4
    # CR3 needs no C-bit: under SEV the processor always reads page tables as private.
    movl ${pml4}, %eax
    movl %eax, %cr3
    movl $EFER, %ecx
    rdmsr
    orl $EFER_LONG_MODE, %eax
    wrmsr
    movl $(CR0_PROTECTED | CR0_PAGING), %eax
    movl %eax, %cr0
    ljmpl $CODE_64, $long_mode

.code64
long_mode:
    movl ${stack_top}, %esp
    cld
    call {main}
    ud2
