//! KVM's SEV commands: its own checks, and then the firmware's part.
#![allow(unsafe_code, reason = "the commands carry addresses in the VMM")]

use kvm_bindings::{
    kvm_sev_cmd, kvm_sev_init, kvm_sev_snp_launch_finish, kvm_sev_snp_launch_start,
    kvm_sev_snp_launch_update, sev_cmd_id_KVM_SEV_INIT2 as INIT2,
    sev_cmd_id_KVM_SEV_SNP_LAUNCH_FINISH as FINISH, sev_cmd_id_KVM_SEV_SNP_LAUNCH_START as START,
    sev_cmd_id_KVM_SEV_SNP_LAUNCH_UPDATE as UPDATE,
};
use rustix::io::Errno;

use crate::firmware::{IdBlock, PageType, Status};
use crate::memory::PageState;
use crate::vm::Vm;
use crate::{PAGE_SIZE, Page, require, vmsa};

const SNP_ACTIVE: u64 = 1;
const DEBUG_SWAP: u64 = 1 << 5;
/// The ABI version, SMT, the reserved bit 17 and debugging. KVM refuses the others.
const POLICY_ALLOWED: u64 = 0xb_ffff;
const POLICY_REQUIRED: u64 = 0x3_0000;
/// The address at which KVM has every VMSA (a vCPU's initial register state) measured.
const VMSA_ADDRESS: u64 = 0xffff_ffff_f000;

enum Failure {
    Kvm(Errno),
    Firmware(Status),
}

impl From<Errno> for Failure {
    fn from(error: Errno) -> Self {
        Self::Kvm(error)
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Firmware(status)
    }
}

/// # Safety
///
/// A `T` must be at `address`, and nothing else may use it meanwhile.
unsafe fn from_address<'a, T>(address: u64) -> &'a mut T {
    // SAFETY: the caller upholds this function's contract.
    unsafe { &mut *std::ptr::with_exposed_provenance_mut(address as usize) }
}

impl Vm {
    /// `has_device` says whether the command names `/dev/sev`.
    ///
    /// # Safety
    ///
    /// `command.data` must point at the structure of `command.id`, with valid addresses in it.
    pub(crate) unsafe fn sev_command(
        &mut self,
        command: &mut kvm_sev_cmd,
        has_device: bool,
    ) -> crate::Result<()> {
        let is_snp = self.features.is_some();
        require(!is_snp || command.id >= START, Errno::PERM)?;
        require(command.id == INIT2 || has_device, Errno::BADF)?;
        // SAFETY: the caller upholds this function's contract.
        let outcome = unsafe {
            match command.id {
                INIT2 => self.init(from_address(command.data)),
                START if is_snp => self.start(from_address(command.data)),
                UPDATE => self.update(from_address(command.data)),
                FINISH if is_snp => self.finish(from_address(command.data)),
                _ => Err(Errno::NOTTY.into()),
            }
        };
        outcome.map_err(|failure| match failure {
            Failure::Kvm(error) => error,
            Failure::Firmware(Status(code)) => {
                command.error = code;
                Errno::IO
            }
        })
    }

    fn init(&mut self, init: &kvm_sev_init) -> Result<(), Failure> {
        let is_valid = init.flags == 0 && init.vmsa_features & !DEBUG_SWAP == 0;
        require(self.vcpus.is_empty() && is_valid && init.ghcb_version <= 2, Errno::INVAL)?;
        require(!self.quirks.no_asid, Errno::BUSY)?;
        self.features = Some(init.vmsa_features | SNP_ACTIVE);
        Ok(())
    }

    fn start(&mut self, start: &kvm_sev_snp_launch_start) -> Result<(), Failure> {
        let policy = start.policy;
        let is_allowed =
            policy & !POLICY_ALLOWED == 0 && policy & POLICY_REQUIRED == POLICY_REQUIRED;
        require(!self.firmware.has_guest() && start.flags == 0 && is_allowed, Errno::INVAL)?;
        self.quirks.refuses_start.map_or(Ok(()), |code| Err(Status(code)))?;
        self.firmware.start(policy);
        Ok(())
    }

    /// Advances `update` past the pages that were processed.
    ///
    /// # Safety
    ///
    /// Its address must be valid for its length, and writable.
    unsafe fn update(&mut self, update: &mut kvm_sev_snp_launch_update) -> Result<(), Failure> {
        let kind = PageType::of_update(update.type_).ok_or(Errno::INVAL)?;
        let is_valid = update.len > 0 && (update.len | update.uaddr).is_multiple_of(PAGE_SIZE);
        let has_slot = self.memory.state(update.gfn_start * PAGE_SIZE).is_some();
        require(
            self.firmware.has_guest() && is_valid && update.flags == 0 && has_slot,
            Errno::INVAL,
        )?;
        self.launch_updates += 1;
        let is_deferred = self.quirks.slow && self.launch_updates.is_multiple_of(2);
        require(!self.quirks.stuck && !is_deferred, Errno::AGAIN)?;

        while update.len > 0 {
            let address = update.gfn_start * PAGE_SIZE;
            require(self.memory.state(address) == Some(PageState::Assigned), Errno::IO)?;
            // SAFETY: the caller upholds this function's contract. KVM writes a corrected CPUID
            // page back there.
            let source = unsafe { from_address::<Page>(update.uaddr) };
            let content = self.firmware.load(kind, address, source, &self.quirks)?;
            self.memory.write_private(address, &content).ok_or(Errno::FAULT)?;
            self.memory.set_state(address, PageState::Validated);
            update.gfn_start += 1;
            update.uaddr += PAGE_SIZE;
            update.len -= PAGE_SIZE;
            if self.quirks.slow {
                break;
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// If it enables an ID block, both its addresses must be valid.
    unsafe fn finish(&mut self, finish: &kvm_sev_snp_launch_finish) -> Result<(), Failure> {
        let is_open = self.firmware.has_guest() && self.firmware.launched().is_none();
        require(is_open && finish.flags == 0, Errno::INVAL)?;
        for vcpu in &mut self.vcpus {
            let mut page = vmsa::of(&vcpu.sregs, &vcpu.regs, self.features.unwrap_or_default());
            self.firmware.load(PageType::Vmsa, VMSA_ADDRESS, &mut page, &self.quirks)?;
            vcpu.next_vmsa = Some(Box::new(page));
        }
        let id_block = (finish.id_block_en != 0).then(|| {
            // SAFETY: the caller upholds this function's contract.
            unsafe {
                IdBlock {
                    block: from_address(finish.id_block_uaddr),
                    authentication: from_address(finish.id_auth_uaddr),
                }
            }
        });
        self.firmware.finish(finish, id_block)?;
        if let Some(address) = self.quirks.validated_early {
            self.memory.set_state(address, PageState::Validated);
        }
        Ok(())
    }
}
