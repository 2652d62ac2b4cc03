//! The calls into `emulator/cpu.c`.

use std::ffi::{c_int, c_void};

use sealroom_snp_model::{Access, Core, Emulator, Memory};

/// `struct callbacks`.
#[repr(C)]
struct Callbacks {
    memory: *mut c_void,
    access: unsafe extern "C" fn(*mut c_void, u64, bool) -> Access,
    shared_store: unsafe extern "C" fn(*mut c_void, u64, u64),
}

unsafe extern "C" {
    fn snp_cpu_create() -> bool;
    fn snp_cpu_map(address: u64, size: u64, private: *mut u8, shared: *mut u8) -> bool;
    fn snp_cpu_load(vcpu: c_int, vmsa: &[u8; 4096], core: &mut Core);
    fn snp_cpu_run(vcpu: c_int, core: &mut Core, callbacks: &Callbacks);
}

/// This process's one emulated CPU core, which runs on the Unicorn engine.
pub(crate) struct Unicorn(());

impl Unicorn {
    /// Call it once.
    pub(crate) fn create() -> anyhow::Result<Self> {
        // SAFETY: nothing else uses the emulator yet.
        anyhow::ensure!(unsafe { snp_cpu_create() }, "the emulator does not start");
        Ok(Self(()))
    }
}

fn number(vcpu: usize) -> c_int {
    c_int::try_from(vcpu).ok().filter(|it| *it < 64).expect("the emulator has room for 64 vCPUs")
}

impl Emulator for Unicorn {
    unsafe fn map(&mut self, address: u64, size: u64, private: *mut u8, shared: *mut u8) -> bool {
        // SAFETY: the caller guarantees that both mappings stay valid.
        unsafe { snp_cpu_map(address, size, private, shared) }
    }

    fn load(&mut self, vcpu: usize, vmsa: &[u8; 4096], core: &mut Core) {
        // SAFETY: it keeps neither reference, and `self` is borrowed exclusively.
        unsafe { snp_cpu_load(number(vcpu), vmsa, core) }
    }

    fn run(&mut self, vcpu: usize, core: &mut Core, memory: &mut Memory) {
        let callbacks =
            Callbacks { memory: std::ptr::from_mut(memory).cast(), access, shared_store };
        // SAFETY: it uses both only until it returns, and never jumps out of a callback.
        unsafe { snp_cpu_run(number(vcpu), core, &callbacks) }
    }
}

unsafe extern "C" fn access(memory: *mut c_void, address: u64, is_private: bool) -> Access {
    // SAFETY: `memory` is the reference that `run` passed to the emulator.
    unsafe { &*memory.cast::<Memory>() }.access(address, is_private)
}

unsafe extern "C" fn shared_store(memory: *mut c_void, address: u64, size: u64) {
    // SAFETY: `memory` is the reference that `run` passed to the emulator.
    unsafe { &mut *memory.cast::<Memory>() }.shared_store(address, size);
}
