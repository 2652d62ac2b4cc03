//! Guest memory as the host sees it. Under SEV-SNP that is the shared side of each page.

use std::fs::File;
use std::io::{self, Read};
use std::mem::ManuallyDrop;

use anyhow::{Context, anyhow, ensure};
use rustix::mm::Advice;
use sealroom_boot_layout::memory::{LAUNCH, MIB, PAGE_SIZE, PageBytes, RESET_PAGE, Region};
use sealroom_boot_layout::{Hints, Payload, RawHints, TSC_KHZ};
use sealroom_image::{Launch, Platform};
use vm_memory::{
    Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestRegionMmap, MmapRegion,
};
use zerocopy::IntoBytes;

const LARGE_PAGE_BYTES: usize = 2 << 20;
pub(crate) const RESET: Region = Region::new(RESET_PAGE, RESET_PAGE + PAGE_SIZE);

pub(crate) struct Memory {
    pub(crate) bytes: GuestMemoryMmap,
    /// Low RAM, the reset page and any high RAM, each a slot of KVM's.
    pub(crate) regions: Vec<Region>,
    mib: u32,
}

impl Memory {
    pub(crate) fn new(mib: u32, platform: Platform) -> anyhow::Result<Self> {
        let hints = hints(mib, *TSC_KHZ.start())?;
        let mut regions = vec![hints.low_ram(), RESET, hints.high_ram()];
        regions.retain(|region| region.size() > 0);
        let mapped = regions.iter().map(|region| map(*region)).collect::<anyhow::Result<_>>();
        let bytes =
            GuestMemoryMmap::from_regions(mapped.context("cannot map the guest's memory")?)?;
        let memory = Self { bytes, regions, mib };
        // Large pages spare most faults of a boot, but under SEV-SNP each scattered shared page
        // would cost 2 MiB. A kernel without them refuses, which is fine.
        let advice = match platform {
            Platform::Simulated => Advice::LinuxHugepage,
            Platform::Snp => Advice::LinuxNoHugepage,
        };
        for region in &memory.regions {
            drop(memory.advise(*region, advice));
        }
        Ok(memory)
    }

    /// Writes the measured pages, and copies the kernel and the initrd to the staging area, the RAM
    /// that starts out shared with the host. Only the guest checks them.
    pub(crate) fn load(&self, launch: &Launch, kernel: File, initrd: File) -> anyhow::Result<()> {
        let plan = launch.plan();
        let low = self.regions[0];
        let staging = plan.staging();
        ensure!(
            staging.end <= low.end,
            "this image needs at least {} MiB of memory, found {}",
            staging.end.div_ceil(MIB),
            self.mib
        );
        ensure!(
            (LAUNCH.end..staging.end).contains(&staging.start)
                && staging.start.is_multiple_of(PAGE_SIZE),
            "the image's staging area is misplaced"
        );
        self.write(LAUNCH.start, launch.ram())?;
        self.write(RESET.start, launch.reset_page())?;
        self.stage(&plan.kernel, kernel).context("the kernel")?;
        self.stage(&plan.initrd, initrd).context("the initrd")
    }

    fn stage(&self, payload: &Payload, file: File) -> anyhow::Result<()> {
        let mut address = payload.staged().start;
        let mut buffer = [0; 32 << 10];
        let mut file = file.take(payload.staged().size());
        while let count @ 1.. = file.read(&mut buffer)? {
            self.write(address, &buffer[..count])?;
            address += count as u64;
        }
        Ok(())
    }

    /// Writes the hints: the memory size and the TSC rate, which the guest reads at boot.
    pub(crate) fn write_hints(&self, launch: &Launch, tsc_khz: u32) -> anyhow::Result<()> {
        hints(self.mib, tsc_khz)?;
        let raw = RawHints { memory_mib: self.mib.into(), tsc_khz: tsc_khz.into() };
        self.write(launch.plan().staging().start, raw.as_bytes())
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> anyhow::Result<()> {
        Ok(self.bytes.write_slice(bytes, GuestAddress(address))?)
    }

    pub(crate) fn read_page(&self, address: u64) -> anyhow::Result<PageBytes> {
        let mut page = [0; _];
        self.bytes.read_slice(&mut page, GuestAddress(address))?;
        Ok(page)
    }

    /// The index of the one region that holds all of `range`.
    pub(crate) fn region_of(&self, range: Region) -> Option<usize> {
        self.regions.iter().position(|it| {
            it.start <= range.start && range.start < range.end && range.end <= it.end
        })
    }

    /// Where `range` lies in this process.
    pub(crate) fn host_address(&self, range: Region) -> io::Result<*mut u8> {
        self.region_of(range).ok_or(io::ErrorKind::InvalidInput)?;
        self.bytes.get_host_address(GuestAddress(range.start)).map_err(io::Error::other)
    }

    /// Gives the pages back to the host. They read as zeros from then on.
    pub(crate) fn discard(&self, range: Region) -> io::Result<()> {
        self.advise(range, Advice::LinuxDontNeed)
    }

    #[expect(unsafe_code, reason = "madvise takes an address")]
    fn advise(&self, range: Region, advice: Advice) -> io::Result<()> {
        let start = self.host_address(range)?;
        let size = range.size().try_into().map_err(io::Error::other)?;
        // SAFETY: the range lies in one mapping of guest memory, which no reference points into.
        Ok(unsafe { rustix::mm::madvise(start.cast(), size, advice) }?)
    }
}

/// KVM uses large pages only in an aligned mapping, and Linux before 6.7 aligns none by itself.
#[expect(unsafe_code, reason = "vm-memory cannot align a mapping of its own")]
fn map(region: Region) -> anyhow::Result<GuestRegionMmap> {
    let size = usize::try_from(region.size())?;
    let whole = ManuallyDrop::new(MmapRegion::<()>::new(size + LARGE_PAGE_BYTES)?);
    let start = whole.as_ptr().map_addr(|address| address.next_multiple_of(LARGE_PAGE_BYTES));
    // SAFETY: these bytes lie in `whole`, which nothing else uses and which is never unmapped.
    let aligned = unsafe { MmapRegion::build_raw(start, size, whole.prot(), whole.flags()) }?;
    GuestRegionMmap::new(aligned, GuestAddress(region.start)).context("its end overflows")
}

fn hints(memory_mib: u32, tsc_khz: u32) -> anyhow::Result<Hints> {
    let raw = RawHints { memory_mib: memory_mib.into(), tsc_khz: tsc_khz.into() };
    raw.try_into().map_err(|refusal: sealroom_boot_layout::Refusal| {
        anyhow!("{}: {memory_mib} MiB, {tsc_khz} kHz", refusal.message())
    })
}
