//! An SEV-SNP launch through KVM. It has run only on the software model in `hostd/snp-model`, never on hardware.

mod conversion;
mod cpuid_page;
mod errors;
mod id_block;
#[cfg(test)]
mod tests;

use anyhow::{Context, ensure};
use kvm_bindings::{
    KVM_CAP_EXIT_HYPERCALL, KVM_SEV_SNP_PAGE_TYPE_CPUID, KVM_SEV_SNP_PAGE_TYPE_NORMAL,
    KVM_SEV_SNP_PAGE_TYPE_SECRETS, kvm_cpuid_entry2, kvm_enable_cap, kvm_sev_cmd, kvm_sev_init,
    kvm_sev_snp_launch_finish, kvm_sev_snp_launch_start, kvm_sev_snp_launch_update,
};
use sealroom_boot_layout::memory::{CPUID, PAGE_SIZE, Region};
use sealroom_image::{GUEST_POLICY, Launch, PageContent};

pub(crate) use self::conversion::Faults;
use self::conversion::MAP_GPA_RANGE;
pub(crate) use self::errors::termination;
use self::errors::{CommandError, INVALID_PARAMETER};
pub(crate) use self::id_block::IdBlock;
use crate::guest::Guest;

/// The first version with page state changes and guest requests.
const GHCB_VERSION: u16 = 2;
const MAX_IDLE_TRIES: usize = 100;

pub(crate) struct Settings {
    pub(crate) host_data: [u8; 32],
    pub(crate) id_block: Option<IdBlock>,
}

/// The structure of one command.
trait Command {
    const ID: u32;
    const NAME: &'static str;
}

macro_rules! commands {
    ($($structure:ty: $id:ident, $name:literal;)*) => {$(
        impl Command for $structure {
            const ID: u32 = kvm_bindings::$id;
            const NAME: &'static str = $name;
        }
    )*};
}

commands! {
    kvm_sev_init: sev_cmd_id_KVM_SEV_INIT2, "INIT2";
    kvm_sev_snp_launch_start: sev_cmd_id_KVM_SEV_SNP_LAUNCH_START, "LAUNCH_START";
    kvm_sev_snp_launch_update: sev_cmd_id_KVM_SEV_SNP_LAUNCH_UPDATE, "LAUNCH_UPDATE";
    kvm_sev_snp_launch_finish: sev_cmd_id_KVM_SEV_SNP_LAUNCH_FINISH, "LAUNCH_FINISH";
}

#[expect(unsafe_code, reason = "KVM's SEV commands carry addresses")]
impl Guest {
    /// Must run before any vCPU exists. It allocates the VM's address space ID (ASID).
    pub(crate) fn begin_snp(&mut self) -> anyhow::Result<()> {
        let exits = kvm_enable_cap {
            cap: KVM_CAP_EXIT_HYPERCALL,
            args: [1 << MAP_GPA_RANGE, 0, 0, 0],
            ..Default::default()
        };
        self.vm.fd.enable_cap(&exits).context("KVM cannot pass on page state changes")?;
        // KVM adds the feature bit of SEV-SNP itself. Any other would change the digest.
        let mut init =
            kvm_sev_init { vmsa_features: 0, ghcb_version: GHCB_VERSION, ..Default::default() };
        // SAFETY: the structure holds no address.
        unsafe { self.issue(&mut init) }?;
        for region in &self.memory.regions {
            let private = self.vm.create_guest_memfd(region.size());
            self.private.push(private.context("cannot create private memory")?);
        }
        Ok(())
    }

    /// Has the pages and then the vCPUs measured. All RAM but the staging area, where the host puts
    /// the kernel and the initrd, starts private.
    pub(crate) fn measure(
        &self,
        launch: &Launch,
        leaves: &[kvm_cpuid_entry2],
        settings: &Settings,
    ) -> anyhow::Result<()> {
        let offered = cpuid_page::of(leaves)?;
        self.memory.write(CPUID, &offered)?;
        for region in &self.memory.regions {
            self.set_private(*region, true).context("cannot make memory private")?;
        }
        self.set_private(launch.plan().staging(), false)?;

        // SAFETY: the structure holds no address.
        unsafe {
            self.issue(&mut kvm_sev_snp_launch_start { policy: GUEST_POLICY, ..Default::default() })
        }?;
        let pages: Vec<_> =
            launch.pages().map(|page| (page.address, page_type(page.content))).collect();
        for run in pages.chunk_by(|(a, kind), (b, next)| a + PAGE_SIZE == *b && kind == next) {
            let (start, kind) = run[0];
            let range = Region::new(start, start + run.len() as u64 * PAGE_SIZE);
            let outcome = self.update(range, kind);
            if kind == KVM_SEV_SNP_PAGE_TYPE_CPUID {
                for correction in cpuid_page::corrections(&offered, &self.memory.read_page(CPUID)?)
                {
                    eprintln!("sealroom-vmm: the firmware corrected {correction}");
                }
            }
            outcome?;
            self.memory.discard(range)?;
        }

        let mut finish =
            kvm_sev_snp_launch_finish { host_data: settings.host_data, ..Default::default() };
        if let Some(id) = &settings.id_block {
            finish.id_block_en = 1;
            finish.auth_key_en = id.has_author_key().into();
            finish.id_block_uaddr = id.block().as_ptr().expose_provenance() as u64;
            finish.id_auth_uaddr = id.authentication().as_ptr().expose_provenance() as u64;
        }
        // SAFETY: any addresses are of arrays of the sizes that KVM reads, which `settings` holds.
        Ok(unsafe { self.issue(&mut finish) }?)
    }

    fn update(&self, range: Region, kind: u32) -> anyhow::Result<()> {
        let mut update = kvm_sev_snp_launch_update {
            gfn_start: range.start / PAGE_SIZE,
            uaddr: self.memory.host_address(range)?.expose_provenance() as u64,
            len: range.size(),
            type_: kind.try_into()?,
            ..Default::default()
        };
        let mut may_be_corrected = kind == KVM_SEV_SNP_PAGE_TYPE_CPUID;
        let mut idle_tries = 0;
        // KVM advances the structure past the pages that it has processed.
        while let left @ 1.. = update.len {
            // SAFETY: the address and length are those of guest memory, which no reference points into.
            match unsafe { self.issue(&mut update) } {
                // The firmware has written the values that it would accept over ours.
                Err(error)
                    if error.firmware == INVALID_PARAMETER
                        && std::mem::take(&mut may_be_corrected) => {}
                Err(error) if !error.is_transient() => {
                    return Err(error)
                        .with_context(|| format!("at {:#x}", update.gfn_start * PAGE_SIZE));
                }
                Ok(()) | Err(_) => {}
            }
            idle_tries = if update.len < left { 0 } else { idle_tries + 1 };
            ensure!(idle_tries < MAX_IDLE_TRIES, "LAUNCH_UPDATE makes no progress");
        }
        Ok(())
    }

    /// # Safety
    ///
    /// Each address in `structure` must be valid, as [`crate::kvm::Vm::sev`] says.
    unsafe fn issue<C: Command>(&self, structure: &mut C) -> Result<(), CommandError> {
        let data = std::ptr::from_mut(structure).expose_provenance() as u64;
        let mut command = kvm_sev_cmd { id: C::ID, data, ..Default::default() };
        // SAFETY: `C` is the structure of that command, and the caller guarantees the addresses in
        // it.
        let outcome = unsafe { self.vm.sev(&mut command) };
        outcome.map_err(|system| CommandError { command: C::NAME, system, firmware: command.error })
    }
}

fn page_type(content: PageContent<'_>) -> u32 {
    match content {
        PageContent::Normal(_) => KVM_SEV_SNP_PAGE_TYPE_NORMAL,
        PageContent::Secrets => KVM_SEV_SNP_PAGE_TYPE_SECRETS,
        PageContent::Cpuid => KVM_SEV_SNP_PAGE_TYPE_CPUID,
    }
}
