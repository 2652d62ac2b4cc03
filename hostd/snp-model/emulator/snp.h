/* SPDX-License-Identifier: GPL-2.0-only */
/* What the lines of unicorn.patch call. */
#pragma once

#define SNP_C_BIT (1ULL << 51)
/* The emulator finds the shared side of each page this far above its private side. */
#define SNP_SHARED_VIEW (1ULL << 39)
#define SNP_VC 29

/* Why a run ends, beside SVM's own exit codes. They are `stop` in src/processor.rs. */
enum {
    SNP_PREEMPTED = 0x1000,
    SNP_HALTED,
    SNP_SHUTDOWN,
    SNP_MEMORY_FAULT,
    SNP_VMGEXIT,
    SNP_PVALIDATE,
    SNP_RMPADJUST,
};

/* By page of the emulator's RAM. Unicorn keeps no such record, and so checks every store. */
extern bool snp_has_code[];

void QEMU_NORETURN snp_stop(CPUX86State *env, uint32_t reason, uint64_t detail, uintptr_t ra);
void snp_intercept(CPUX86State *env, uint32_t code, uint64_t detail, uintptr_t ra);
hwaddr snp_translate(CPUX86State *env, hwaddr address, int access, int *prot);
void snp_shared_store(hwaddr address, unsigned size);
void snp_count_block(uintptr_t ra);
int snp_take_interrupt(void);
void snp_syscall(CPUX86State *env, int length);
uint64_t snp_random(void);
uint64_t snp_ticks(void);
