//! One simulated chip.

use std::fmt;

use p384::ecdsa::SigningKey;
use sealroom_util::Sha256Digest;
use zeroize::Zeroizing;

use crate::{Blueprint, Error, Factory, Guest, Model, REPORT_LEN, factory, report};

const MAGIC: &[u8] = b"sealroom simulated chip\0";
const FORMAT_VERSION: u8 = 1;

const ARK_GUID: u128 = 0xc0b406a4_a803_4952_9743_3fb6014cd0ae;
const ASK_GUID: u128 = 0x4ab7b379_bbac_4fe4_a02f_05aef327c782;
const VCEK_GUID: u128 = 0x63da758d_e664_4564_adc5_f4b93be8accd;
const VLEK_GUID: u128 = 0xa8074bc2_a25a_483e_aae6_39c045a0b8a1;
const TABLE_ENTRY_LEN: usize = 24;

/// A chip's signing key and its certificates. It keeps no key of the authorities above it.
#[derive(Clone)]
pub struct FakeAmd {
    pub(crate) key: SigningKey,
    /// An unsigned report with only the platform's fields set.
    pub(crate) template: [u8; REPORT_LEN],
    pub(crate) root: Vec<u8>,
    pub(crate) intermediate: Vec<u8>,
    pub(crate) leaf: Vec<u8>,
}

impl FakeAmd {
    /// Makes a valid chip with a random identifier, under a new root.
    pub fn generate() -> Result<Self, Error> {
        let model = Model { chip_id: *factory::random()?, ..Model::default() };
        Factory::generate()?.build(&Blueprint::new(model))
    }

    /// The stored form, private key included.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        let mut public = [MAGIC, &[FORMAT_VERSION], &self.template].concat();
        for certificate in [&self.root, &self.intermediate, &self.leaf] {
            public.extend(length(certificate.len()));
            public.extend(certificate);
        }
        let key = Zeroizing::new(self.key.to_bytes());
        // Sized once, so that growing leaves no copy of the key behind.
        let mut bytes =
            Zeroizing::new(Vec::with_capacity(public.len() + key.len() + Sha256Digest::LEN));
        bytes.extend(public);
        bytes.extend_from_slice(&key);
        let checksum = Sha256Digest::of(&bytes);
        bytes.extend(checksum.as_bytes());
        bytes
    }

    /// Loads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        match bytes.strip_prefix(MAGIC) {
            Some([FORMAT_VERSION, ..]) => Self::decode(bytes).ok_or(Error::Damaged),
            Some(&[actual, ..]) => Err(Error::Version { expected: FORMAT_VERSION, actual }),
            _ => Err(Error::Damaged),
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk()?;
        if Sha256Digest::of(body).as_bytes() != checksum {
            return None;
        }
        let (template, mut rest) = body.get(MAGIC.len() + 1..)?.split_first_chunk()?;
        let mut certificate = || {
            let (length, tail) = rest.split_first_chunk()?;
            let (der, tail) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            rest = tail;
            Some(der.to_vec())
        };
        Some(Self {
            template: *template,
            root: certificate()?,
            intermediate: certificate()?,
            leaf: certificate()?,
            key: SigningKey::from_slice(rest).ok()?,
        })
    }

    /// The processor's family, model and stepping.
    pub fn cpuid(&self) -> [u8; 3] {
        std::array::from_fn(|index| self.template[0x188 + index])
    }

    /// The ARK.
    pub fn root_der(&self) -> &[u8] {
        &self.root
    }

    /// The ASK or ASVK.
    pub fn intermediate_der(&self) -> &[u8] {
        &self.intermediate
    }

    /// The VCEK or VLEK.
    pub fn leaf_der(&self) -> &[u8] {
        &self.leaf
    }

    /// The whole chain, as a host hands it to a guest with an extended report.
    pub fn certificate_table(&self) -> Vec<u8> {
        let leaf_guid = if self.template[0x48] == 0 { VCEK_GUID } else { VLEK_GUID };
        let entries =
            [(leaf_guid, &self.leaf), (ASK_GUID, &self.intermediate), (ARK_GUID, &self.root)];
        let header_len = TABLE_ENTRY_LEN * (entries.len() + 1);
        let mut header = Vec::new();
        let mut body = Vec::new();
        for (guid, der) in entries {
            header.extend(guid.to_be_bytes());
            header.extend(length(header_len + body.len()));
            header.extend(length(der.len()));
            body.extend_from_slice(der);
        }
        header.resize(header_len, 0);
        [header, body].concat()
    }

    /// A signed report on `guest`.
    pub fn sign(&self, guest: &Guest) -> [u8; REPORT_LEN] {
        self.sign_edited(guest, |_| {})
    }

    /// Like [`Self::sign`], but `edit` may change any byte before the signature is made.
    pub fn sign_edited(
        &self,
        guest: &Guest,
        edit: impl FnOnce(&mut [u8; REPORT_LEN]),
    ) -> [u8; REPORT_LEN] {
        let mut bytes = self.template;
        report::describe(&mut bytes, guest);
        edit(&mut bytes);
        report::sign(&mut bytes, &self.key);
        bytes
    }
}

impl fmt::Debug for FakeAmd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeAmd")
            .field("root", &Sha256Digest::of(&self.root))
            .finish_non_exhaustive()
    }
}

/// A length past 4 GiB becomes one that every reader refuses.
fn length(bytes: usize) -> [u8; 4] {
    u32::try_from(bytes).unwrap_or(u32::MAX).to_le_bytes()
}
