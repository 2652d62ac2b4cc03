//! A [`Launch`] as an IGVM file.
//!
//! IGVM loaders disagree about empty pages, parameter areas and the order of VMSAs, so the file
//! keeps to the subset that all of them measure alike, and the reader takes nothing else. The
//! reader is our own because the `igvm` crate's panics on some malformed files.

use igvm::{
    IgvmDirectiveHeader, IgvmFile, IgvmInitializationHeader, IgvmPlatformHeader, IgvmRevision,
};
use igvm_defs::{
    IGVM_FIXED_HEADER, IGVM_FORMAT_VERSION_1, IGVM_MAGIC_VALUE, IGVM_VHS_GUEST_POLICY,
    IGVM_VHS_PAGE_DATA, IGVM_VHS_SUPPORTED_PLATFORM, IGVM_VHS_VARIABLE_HEADER, IGVM_VHS_VP_CONTEXT,
    IgvmPageDataFlags, IgvmPageDataType, IgvmPlatformType, IgvmVariableHeaderType as HeaderType,
};
use sealroom_boot_layout::machine::MAX_VCPUS;
use sealroom_boot_layout::memory::{CPUID, LAUNCH, PageBytes, RESET_PAGE, SECRETS};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::digest::VMSA_ADDRESS;
use crate::{Launch, LaunchRam, PageContent, Platform, vmsa};

/// The SNP guest policy of every image: SMT is allowed, debugging and migration are not.
pub const GUEST_POLICY: u64 = 0x3_0000;

pub(crate) const MAX_IGVM_BYTES: u64 = 1 << 20;

/// IGVM's compatibility mask: the bit of the one platform that the file declares.
const MASK: u32 = 1;
const SNP: IGVM_VHS_SUPPORTED_PLATFORM = IGVM_VHS_SUPPORTED_PLATFORM {
    compatibility_mask: MASK,
    highest_vtl: 0,
    platform_type: IgvmPlatformType::SEV_SNP,
    platform_version: 1,
    shared_gpa_boundary: 0,
};

/// Bytes are not the launch of a Sealroom guest.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IgvmError {
    /// Something is missing or malformed.
    #[error("expected {0}")]
    Expected(&'static str),
    /// A page is missing, out of order or of the wrong kind.
    #[error("expected the launch page at {0:#x}")]
    Page(u64),
    /// A vCPU does not start as it must.
    #[error("expected the reset state for vCPU {0}")]
    Vmsa(u32),
    /// There is no vCPU, or there are too many.
    #[error("expected 1 to {MAX_VCPUS} vCPUs, found {0}")]
    Vcpus(u32),
    /// The policy is not [`GUEST_POLICY`].
    #[error("expected the guest policy {GUEST_POLICY:#x}, found {0:#x}")]
    Policy(u64),
    /// The file holds another variant (platform and vCPU count) than its name says.
    #[error(
        "expected the {} variant with {} vCPUs, found the {} one with {}",
        .expected.0, .expected.1, .actual.0, .actual.1
    )]
    Variant {
        /// The platform and vCPU count in the name.
        expected: (Platform, u32),
        /// Those of the content.
        actual: (Platform, u32),
    },
    /// The `igvm` crate refused to write the file.
    #[error("cannot be encoded: {0}")]
    Encoding(String),
}

impl Launch {
    /// Writes the IGVM file.
    pub fn to_igvm(&self) -> Result<Vec<u8>, IgvmError> {
        let pages = self.pages().map(|page| IgvmDirectiveHeader::PageData {
            gpa: page.address,
            compatibility_mask: MASK,
            flags: IgvmPageDataFlags::new(),
            data_type: data_type(page.address),
            data: match page.content {
                PageContent::Normal(bytes) => bytes.to_vec(),
                PageContent::Secrets | PageContent::Cpuid => Vec::new(),
            },
        });
        let vmsas = self.vmsas().zip(0..);
        let vmsas = vmsas.map(|(vmsa, vp_index)| IgvmDirectiveHeader::SnpVpContext {
            gpa: VMSA_ADDRESS,
            compatibility_mask: MASK,
            vp_index,
            vmsa: Box::new(vmsa),
        });
        let mut bytes = Vec::new();
        IgvmFile::new(
            IgvmRevision::V1,
            vec![IgvmPlatformHeader::SupportedPlatform(SNP)],
            vec![IgvmInitializationHeader::GuestPolicy {
                policy: GUEST_POLICY,
                compatibility_mask: MASK,
            }],
            pages.chain(vmsas).collect(),
        )
        .and_then(|file| file.serialize(&mut bytes))
        .map_err(|error| IgvmError::Encoding(error.to_string()))?;
        Ok(bytes)
    }

    /// Reads an IGVM file of the shape that [`Self::to_igvm`] writes.
    pub fn from_igvm(file: &[u8]) -> Result<Self, IgvmError> {
        let mut reader = Reader::new(file)?;
        reader.platform_and_policy()?;
        let mut ram = LaunchRam::new_zeroed();
        for (address, page) in LAUNCH.pages().zip(ram.as_chunks_mut().0) {
            *page = *reader.page(address).ok_or(IgvmError::Page(address))?;
        }
        let reset_page = reader.page(RESET_PAGE).ok_or(IgvmError::Page(RESET_PAGE))?;
        let mut vcpus = 0;
        while !reader.headers.is_empty() {
            reader.vmsa(vcpus).ok_or(IgvmError::Vmsa(vcpus))?;
            vcpus += 1;
        }
        Self::new(&ram, reset_page, vcpus)
    }
}

fn data_type(address: u64) -> IgvmPageDataType {
    match address {
        SECRETS => IgvmPageDataType::SECRETS,
        CPUID => IgvmPageDataType::CPUID_DATA,
        _ => IgvmPageDataType::NORMAL,
    }
}

struct Reader<'a> {
    file: &'a [u8],
    /// Where the headers end and the pages start.
    data_start: usize,
    /// The variable headers that are still unread.
    headers: &'a [u8],
}

impl<'a> Reader<'a> {
    fn new(file: &'a [u8]) -> Result<Self, IgvmError> {
        let (mut fixed, _) = IGVM_FIXED_HEADER::read_from_prefix(file)
            .ok()
            .filter(|(fixed, _)| fixed.magic == IGVM_MAGIC_VALUE)
            .filter(|(fixed, _)| fixed.format_version == IGVM_FORMAT_VERSION_1)
            .ok_or(IgvmError::Expected("an IGVM file of version 1"))?;
        let headers = file
            .get(fixed.variable_header_offset as usize..)
            .and_then(|rest| rest.get(..fixed.variable_header_size as usize))
            .filter(|_| fixed.total_file_size as usize == file.len())
            .ok_or(IgvmError::Expected("the size that its header gives"))?;
        let checksum = std::mem::take(&mut fixed.checksum);
        if crc32fast::hash(&[fixed.as_bytes(), headers].concat()) != checksum {
            return Err(IgvmError::Expected("headers that match their checksum"));
        }
        Ok(Self {
            file,
            data_start: fixed.variable_header_offset as usize + headers.len(),
            headers,
        })
    }

    fn platform_and_policy(&mut self) -> Result<(), IgvmError> {
        self.header::<IGVM_VHS_SUPPORTED_PLATFORM>(HeaderType::IGVM_VHT_SUPPORTED_PLATFORM)
            .filter(|platform| *platform == SNP)
            .ok_or(IgvmError::Expected("the SEV-SNP platform header"))?;
        let IGVM_VHS_GUEST_POLICY { policy, .. } = self
            .header::<IGVM_VHS_GUEST_POLICY>(HeaderType::IGVM_VHT_GUEST_POLICY)
            .filter(|policy| policy.compatibility_mask == MASK)
            .ok_or(IgvmError::Expected("a guest policy"))?;
        if policy != GUEST_POLICY {
            return Err(IgvmError::Policy(policy));
        }
        Ok(())
    }

    fn page(&mut self, address: u64) -> Option<&'a PageBytes> {
        let header: IGVM_VHS_PAGE_DATA = self.header(HeaderType::IGVM_VHT_PAGE_DATA)?;
        let is_expected = header.gpa == address
            && header.compatibility_mask == MASK
            && header.flags == IgvmPageDataFlags::new()
            && header.data_type == data_type(address);
        match (is_expected, header.data_type, header.file_offset) {
            (true, IgvmPageDataType::NORMAL, offset) => self.data(offset),
            (true, _, 0) => Some(&[0; _]),
            _ => None,
        }
    }

    fn vmsa(&mut self, index: u32) -> Option<()> {
        let header: IGVM_VHS_VP_CONTEXT = self.header(HeaderType::IGVM_VHT_VP_CONTEXT)?;
        let is_expected = header.gpa == VMSA_ADDRESS
            && header.compatibility_mask == MASK
            && u32::from(header.vp_index) == index
            && self.data(header.file_offset)? == vmsa::of_vcpu(index).as_bytes();
        is_expected.then_some(())
    }

    fn header<T: FromBytes>(&mut self, expected: HeaderType) -> Option<T> {
        let (header, rest) = IGVM_VHS_VARIABLE_HEADER::read_from_prefix(self.headers).ok()?;
        if header.typ != expected || header.length as usize != size_of::<T>() {
            return None;
        }
        self.headers = rest.get(size_of::<T>().next_multiple_of(8)..)?;
        T::read_from_prefix(rest).ok().map(|(body, _)| body)
    }

    /// Refuses an offset into the headers, such as the zero that stands for a page with no data.
    fn data(&self, offset: u32) -> Option<&'a PageBytes> {
        let offset = Some(offset as usize).filter(|offset| *offset >= self.data_start)?;
        self.file.get(offset..)?.first_chunk()
    }
}
