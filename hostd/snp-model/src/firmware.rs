//! A software model of AMD's security processor: it measures a launch, and then reports on it.

use std::io;

use kvm_bindings::kvm_sev_snp_launch_finish;
use sealroom_fake_amd::{FakeAmd, Guest};
use sha2::{Digest, Sha384};

use crate::guest_message::Channel;
use crate::{Page, Quirks, cpuid};

/// An error of the firmware, as `linux/psp-sev.h` numbers them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Status(pub(crate) u32);

impl Status {
    const INVALID_GUEST_STATE: Self = Self(0x02);
    const POLICY_FAILURE: Self = Self(0x07);
    const BAD_SIGNATURE: Self = Self(0x0a);
    const BAD_MEASUREMENT: Self = Self(0x0b);
    pub(crate) const INVALID_PARAM: Self = Self(0x16);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PageType {
    Normal = 1,
    Vmsa,
    Zero,
    Unmeasured,
    Secrets,
    Cpuid,
}

impl PageType {
    /// Only KVM itself loads a VMSA (a vCPU's saved register state).
    pub(crate) fn of_update(number: u8) -> Option<Self> {
        [Self::Normal, Self::Zero, Self::Unmeasured, Self::Secrets, Self::Cpuid]
            .into_iter()
            .find(|kind| *kind as u8 == number)
    }
}

pub(crate) struct IdBlock<'a> {
    pub(crate) block: &'a [u8; 96],
    pub(crate) authentication: &'a Page,
}

/// A finished launch.
#[derive(Debug, Clone)]
pub struct Launched {
    /// What its reports say, except for the fields that the guest supplies with each request.
    pub guest: Guest,
    /// Whether its ID block (the owner's signed statement of the expected launch) came with an author key.
    pub has_author_key: bool,
    /// Whether it may not use the chip's key.
    pub is_vcek_disabled: bool,
}

pub(crate) struct Firmware {
    chip: FakeAmd,
    channel: Channel,
    report_id: [u8; 32],
    policy: Option<u64>,
    digest: [u8; 48],
    launched: Option<Launched>,
}

fn random() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map(|()| bytes).map_err(io::Error::other)
}

impl Firmware {
    pub(crate) fn new(chip: FakeAmd) -> io::Result<Self> {
        Ok(Self {
            chip,
            channel: Channel::new(random()?)?,
            report_id: random()?,
            policy: None,
            digest: [0; 48],
            launched: None,
        })
    }

    pub(crate) fn chip(&self) -> &FakeAmd {
        &self.chip
    }

    pub(crate) fn has_guest(&self) -> bool {
        self.policy.is_some()
    }

    pub(crate) fn launched(&self) -> Option<&Launched> {
        self.launched.as_ref()
    }

    pub(crate) fn start(&mut self, policy: u64) {
        self.policy = Some(policy);
    }

    /// Measures a page, and returns what the guest finds in it. A CPUID page that it refuses is
    /// corrected in place.
    pub(crate) fn load(
        &mut self,
        kind: PageType,
        address: u64,
        page: &mut Page,
        quirks: &Quirks,
    ) -> Result<Page, Status> {
        if self.launched.is_some() {
            return Err(Status::INVALID_GUEST_STATE);
        }
        if kind == PageType::Cpuid && (!cpuid::check_page(page) || quirks.never_takes_cpuid) {
            return Err(Status::INVALID_PARAM);
        }
        // The specification's PAGE_INFO.
        let mut info = [0; 0x70];
        info[..0x30].copy_from_slice(&self.digest);
        if matches!(kind, PageType::Normal | PageType::Vmsa) {
            info[0x30..0x60].copy_from_slice(&Sha384::digest(&page[..]));
        }
        info[0x60] = info.len() as u8;
        info[0x62] = kind as u8;
        info[0x68..].copy_from_slice(&address.to_le_bytes());
        self.digest = Sha384::digest(info).into();
        Ok(match kind {
            PageType::Secrets => self.channel.secrets_page(),
            PageType::Cpuid if quirks.empty_cpuid => [0; _],
            PageType::Zero => [0; _],
            _ => *page,
        })
    }

    /// Of an ID block's signature, it checks only the algorithm.
    pub(crate) fn finish(
        &mut self,
        finish: &kvm_sev_snp_launch_finish,
        id_block: Option<IdBlock<'_>>,
    ) -> Result<(), Status> {
        let policy = self.policy.ok_or(Status::INVALID_GUEST_STATE)?;
        match id_block {
            Some(it) if it.block[..48] != self.digest => return Err(Status::BAD_MEASUREMENT),
            Some(it) if it.block[88..] != policy.to_le_bytes() => {
                return Err(Status::POLICY_FAILURE);
            }
            Some(it) if it.authentication[0] != 1 => return Err(Status::BAD_SIGNATURE),
            _ => {}
        }
        self.launched = Some(Launched {
            guest: Guest {
                measurement: self.digest,
                host_data: finish.host_data,
                report_id: self.report_id,
                policy,
                ..Guest::default()
            },
            has_author_key: finish.auth_key_en != 0,
            is_vcek_disabled: finish.vcek_disabled != 0,
        });
        Ok(())
    }

    /// Answers an encrypted request for a report.
    pub(crate) fn guest_request(&mut self, request: &Page) -> Result<Page, Status> {
        let launched = self.launched.as_ref().ok_or(Status::INVALID_GUEST_STATE)?;
        self.channel.answer(request, |report_data, vmpl| {
            self.chip.sign(&Guest { report_data, vmpl, ..launched.guest.clone() })
        })
    }
}
