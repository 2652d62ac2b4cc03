/* SPDX-License-Identifier: GPL-2.0-only */
/* Runs Unicorn's x86 core for the model. It decides nothing: each instruction that SEV-SNP treats
 * specially ends the run, and the Rust side carries it out. */
#include "qemu/osdep.h"
#include "cpu.h"
#include "exec/exec-all.h"
#include "uc_priv.h"

#define EXPORT __attribute__((visibility("default")))
#define MAX_VCPUS 64
#define TRANSLATION_CACHE_BYTES (512 << 20)
#define NONE (-1)
#define EXIT_NPF 0x400
#define EXIT_NOT_VALIDATED 0x404

/* `Core` in src/processor.rs. */
struct core {
    uint64_t rax, rcx, rdx, rip, rflags, cr3, cr4, detail;
    uint32_t cpl, stop, error_code;
    int32_t exception, interrupt, budget;
    bool nmi, unmask_nmi, flush_tlb;
};

/* `Access` in src/memory.rs. */
enum access { ALLOWED, NOT_VALIDATED, MMIO, WRONG_SIDE };

/* `Callbacks` in preload/src/emulator.rs. */
struct callbacks {
    void *bus;
    enum access (*access)(void *bus, uint64_t address, bool is_private);
    void (*shared_store)(void *bus, uint64_t address, uint64_t size);
};

bool snp_has_code[2 * SNP_SHARED_VIEW >> 12];

static uc_engine *engine;
static CPUState *cpu;
static CPUX86State *env;
/* The vCPUs take turns on the one core. */
static CPUX86State pristine, parked[MAX_VCPUS];
static int loaded = NONE;
static struct core *core;
static const struct callbacks *callbacks;

void snp_stop(CPUX86State *env, uint32_t reason, uint64_t detail, uintptr_t ra)
{
    core->stop = reason;
    core->detail = detail;
    cpu->exception_index = EXCP_INTERRUPT;
    cpu_loop_exit_restore(cpu, ra);
}

/* Those that the VMSA holds. KVM does not intercept them. */
static bool is_own_msr(uint32_t msr)
{
    return (msr >= MSR_EFER && msr <= MSR_FMASK) || (msr >= MSR_FSBASE && msr <= MSR_TSC_AUX) ||
           (msr >= MSR_IA32_SYSENTER_CS && msr <= MSR_IA32_SYSENTER_EIP) || msr == MSR_PAT;
}

void snp_intercept(CPUX86State *env, uint32_t code, uint64_t detail, uintptr_t ra)
{
    switch (code) {
    case SVM_EXIT_MSR:
        if (is_own_msr(env->regs[R_ECX]))
            return;
        /* fall through */
    case SVM_EXIT_CPUID:
    case SVM_EXIT_IOIO:
    case SVM_EXIT_RDPMC:
    case SVM_EXIT_VMMCALL:
    case SVM_EXIT_WBINVD:
    case SVM_EXIT_READ_DR0 + 7:
    case SVM_EXIT_WRITE_DR0 + 7:
    case SNP_VMGEXIT:
    case SNP_PVALIDATE:
    case SNP_RMPADJUST:
        snp_stop(env, code, detail, ra);
    }
}

/* `prot` is NULL for a page table, which is private whatever the C-bit says. So is all code. */
hwaddr snp_translate(CPUX86State *env, hwaddr address, int access, int *prot)
{
    bool is_marked = address & SNP_C_BIT || !(env->cr[0] & CR0_PG_MASK);
    bool is_private = is_marked || !prot || access == MMU_INST_FETCH;

    address &= ~SNP_C_BIT;
    if (prot && !is_marked)
        *prot &= is_private ? PAGE_EXEC : ~PAGE_EXEC;
    switch (callbacks->access(callbacks->bus, address, is_private)) {
    case NOT_VALIDATED:
        raise_exception_err_ra(env, SNP_VC, EXIT_NOT_VALIDATED, env->retaddr);
    case MMIO:
        raise_exception_err_ra(env, SNP_VC, EXIT_NPF, env->retaddr);
    case WRONG_SIDE:
        snp_stop(env, SNP_MEMORY_FAULT, address | (is_private ? SNP_C_BIT : 0), env->retaddr);
    default:
        return is_private ? address : address | SNP_SHARED_VIEW;
    }
}

void snp_shared_store(hwaddr address, unsigned size)
{
    callbacks->shared_store(callbacks->bus, address & ~SNP_SHARED_VIEW, size);
}

void snp_count_block(uintptr_t ra)
{
    if (--core->budget < 0)
        snp_stop(env, SNP_PREEMPTED, 0, ra);
}

int snp_take_interrupt(void)
{
    int vector = core->interrupt;

    core->interrupt = NONE;
    return vector;
}

/* Unicorn leaves SYSCALL to its user. This is the 64-bit form. */
void snp_syscall(CPUX86State *env, int length)
{
    unsigned selector = env->star >> 32 & 0xfffc;
    unsigned flat = DESC_G_MASK | DESC_P_MASK | DESC_S_MASK | DESC_A_MASK;
    uint32_t flags = cpu_compute_eflags(env) & ~RF_MASK;

    env->regs[R_ECX] = env->eip + length;
    env->regs[11] = flags;
    cpu_load_eflags(env, flags & ~env->fmask, ~0);
    cpu_x86_load_seg_cache(env, R_CS, selector, 0, ~0,
                           flat | DESC_CS_MASK | DESC_R_MASK | DESC_L_MASK);
    cpu_x86_load_seg_cache(env, R_SS, selector + 8, 0, ~0, flat | DESC_B_MASK | DESC_W_MASK);
    env->eip = env->lstar;
}

/* The jail allows no system call for this. */
__attribute__((target("rdrnd"))) uint64_t snp_random(void)
{
    unsigned long long value;

    while (!__builtin_ia32_rdrand64_step(&value))
        ;
    return value;
}

/* The TSC runs at 1 GHz. */
uint64_t snp_ticks(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

/* Call it before the jail's filter, which allows no executable mapping. */
EXPORT bool snp_cpu_create(void)
{
    uint64_t ignored;

    /* Reading a register makes Unicorn build its core. */
    if (uc_open(UC_ARCH_X86, UC_MODE_64, &engine) ||
        uc_ctl_set_tcg_buffer_size(engine, TRANSLATION_CACHE_BYTES) ||
        uc_ctl_tlb_mode(engine, UC_TLB_CPU) || uc_reg_read(engine, UC_X86_REG_RAX, &ignored))
        return false;
    cpu = engine->cpu;
    env = cpu->env_ptr;
    /* As inside uc_emu_start, with no address to stop at. */
    engine->nested_level = 1;
    engine->exits[0] = ~0ULL;
    cpu_reset(cpu);
    env->old_exception = NONE;
    /* These only switch instructions on. What CPUID says is in src/cpuid.rs. */
    env->features[FEAT_1_EDX] = env->features[FEAT_1_ECX] = ~0;
    env->features[FEAT_7_0_EBX] = env->features[FEAT_7_0_ECX] = ~0;
    env->features[FEAT_8000_0001_EDX] = env->features[FEAT_8000_0001_ECX] = ~0;
    pristine = *env;
    return true;
}

EXPORT bool snp_cpu_map(uint64_t address, uint64_t size, void *private_side, void *shared_side)
{
    return !uc_mem_map_ptr(engine, address, size, UC_PROT_ALL, private_side) &&
           !uc_mem_map_ptr(engine, address | SNP_SHARED_VIEW, size, UC_PROT_ALL, shared_side);
}

static void switch_to(int vcpu)
{
    if (loaded == vcpu)
        return;
    if (loaded != NONE)
        parked[loaded] = *env;
    *env = parked[vcpu];
    loaded = vcpu;
    tlb_flush(cpu);
}

static void export_registers(struct core *out)
{
    out->rax = env->regs[R_EAX];
    out->rcx = env->regs[R_ECX];
    out->rdx = env->regs[R_EDX];
    out->rip = env->eip;
    out->rflags = env->eflags;
    out->cr3 = env->cr[3];
    out->cr4 = env->cr[4];
    out->cpl = env->hflags & HF_CPL_MASK;
}

EXPORT void snp_cpu_load(int vcpu, const struct vmcb_save_area *vmsa, struct core *out)
{
    const struct vmcb_seg segments[] = {vmsa->es, vmsa->cs, vmsa->ss, vmsa->ds, vmsa->fs, vmsa->gs};

    switch_to(vcpu);
    *env = pristine;
    cpu_load_efer(env, vmsa->efer);
    cpu_x86_update_cr4(env, vmsa->cr4);
    cpu_x86_update_cr0(env, vmsa->cr0);
    for (int i = R_ES; i <= R_GS; i++) {
        struct vmcb_seg it = segments[i];
        unsigned flags = (it.attrib & 0xff) << 8 | (it.attrib & 0xf00) << 12;

        cpu_x86_load_seg_cache(env, i, it.selector, it.base, it.limit, flags);
    }
    env->gdt = (SegmentCache){.base = vmsa->gdtr.base, .limit = vmsa->gdtr.limit};
    env->idt = (SegmentCache){.base = vmsa->idtr.base, .limit = vmsa->idtr.limit};
    env->cr[3] = vmsa->cr3;
    env->eip = vmsa->rip;
    env->eflags = vmsa->rflags;
    env->regs[R_ESP] = vmsa->rsp;
    env->pat = vmsa->g_pat;
    tlb_flush(cpu);
    export_registers(out);
}

EXPORT void snp_cpu_run(int vcpu, struct core *state, const struct callbacks *bus)
{
    core = state;
    callbacks = bus;
    switch_to(vcpu);
    if (core->flush_tlb)
        tlb_flush(cpu);
    if (core->unmask_nmi)
        env->hflags2 &= ~HF2_NMI_MASK;
    env->regs[R_EAX] = core->rax;
    env->regs[R_ECX] = core->rcx;
    env->regs[R_EDX] = core->rdx;
    env->eip = core->rip;
    env->eflags = core->rflags;
    env->error_code = core->error_code;
    if (core->exception == EXCP0E_PAGE)
        env->cr[2] = core->detail;
    env->exception_is_int = false;
    cpu->exception_index = core->exception;
    cpu->interrupt_request = (core->interrupt == NONE ? 0 : CPU_INTERRUPT_HARD) |
                             (core->nmi ? CPU_INTERRUPT_NMI : 0);
    cpu->halted = false;
    core->exception = NONE;
    core->flush_tlb = core->unmask_nmi = false;
    core->stop = SNP_PREEMPTED;

    if (cpu_exec(engine, cpu) == EXCP_HLT)
        core->stop = SNP_HALTED;
    core->nmi = cpu->interrupt_request & CPU_INTERRUPT_NMI;
    export_registers(core);
}
