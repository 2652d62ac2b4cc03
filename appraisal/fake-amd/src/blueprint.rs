//! What a chip and its certificates are to say, before anything is signed.

use time::macros::datetime;

use crate::{CertificateSpec, Extension};

/// A line of processors with its own root.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Product {
    /// Third-generation EPYC.
    Milan,
    /// Fourth-generation EPYC.
    Genoa,
    /// Fifth-generation EPYC.
    Turin,
}

impl Product {
    /// Family, model and stepping.
    pub(crate) fn cpuid(self) -> [u8; 3] {
        match self {
            Self::Milan => [0x19, 0x01, 1],
            Self::Genoa => [0x19, 0x11, 1],
            Self::Turin => [0x1a, 0x02, 1],
        }
    }
}

/// The patch level of each part of the platform's firmware.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tcb {
    /// The security processor's first mutable code (FMC). Only Turin has it.
    pub fmc: u8,
    /// The security processor's boot loader.
    pub bootloader: u8,
    /// The security processor's operating system.
    pub tee: u8,
    /// The SNP firmware.
    pub snp: u8,
    /// The cores' microcode.
    pub microcode: u8,
}

impl Tcb {
    pub(crate) fn encode(self, product: Product) -> [u8; 8] {
        let Self { fmc, bootloader, tee, snp, microcode } = self;
        match product {
            Product::Milan | Product::Genoa => [bootloader, tee, 0, 0, 0, 0, snp, microcode],
            Product::Turin => [fmc, bootloader, tee, snp, 0, 0, 0, microcode],
        }
    }
}

/// The kind of chip to make.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Model {
    /// Its product line.
    pub product: Product,
    /// Its patch levels.
    pub tcb: Tcb,
    /// Its identifier. Turin uses the first 8 bytes.
    pub chip_id: [u8; 64],
    /// With a cloud provider's name, the chip signs with a VLEK and hides its identifier.
    pub csp_id: Option<String>,
}

impl Default for Model {
    /// A Genoa with a VCEK. Its patch levels are high, so that a stored chip still passes when the
    /// default policy raises its minimums.
    fn default() -> Self {
        Self {
            product: Product::Genoa,
            tcb: Tcb { fmc: 10, bootloader: 20, tee: 30, snp: 200, microcode: 250 },
            chip_id: [0x5a; 64],
            csp_id: None,
        }
    }
}

impl Model {
    pub(crate) fn hardware_id(&self) -> &[u8] {
        match self.product {
            Product::Milan | Product::Genoa => &self.chip_id,
            Product::Turin => &self.chip_id[..8],
        }
    }

    fn leaf_extensions(&self) -> Vec<Extension> {
        let turin = self.product == Product::Turin;
        let mut extensions = vec![
            Extension::amd_number(&[1], u8::from(turin)),
            Extension::amd_text(&[2], &format!("{:?}", self.product)),
            Extension::amd_number(&[3, 1], self.tcb.bootloader),
            Extension::amd_number(&[3, 2], self.tcb.tee),
            Extension::amd_number(&[3, 3], self.tcb.snp),
            Extension::amd_number(&[3, 8], self.tcb.microcode),
            match &self.csp_id {
                None => Extension::amd_bytes(&[4], self.hardware_id()),
                Some(name) => Extension::amd_text(&[5], name),
            },
        ];
        extensions.extend(turin.then(|| Extension::amd_number(&[3, 9], self.tcb.fmc)));
        extensions
    }
}

/// A chip and its chain. It starts out valid, and a test may corrupt any part.
#[derive(Debug, Clone)]
pub struct Blueprint {
    /// What the chip's reports say of it.
    pub model: Model,
    /// The ARK.
    pub root: CertificateSpec,
    /// The ASK or ASVK.
    pub intermediate: CertificateSpec,
    /// The VCEK or VLEK.
    pub leaf: CertificateSpec,
}

impl Blueprint {
    /// The chain that AMD would issue for `model`.
    pub fn new(model: Model) -> Self {
        let product = format!("{:?}", model.product);
        let (intermediate, leaf, service) = match model.csp_id {
            None => ("SEV", "SEV-VCEK", "vcek"),
            Some(_) => ("SEV-VLEK", "SEV-VLEK", "vlek"),
        };
        let crl = |service| {
            Extension::crl_url(&format!("https://simulated.invalid/{service}/v1/{product}/crl"))
        };
        let spec = |serial, common_name, extensions| CertificateSpec {
            version: 3,
            serial,
            organisation: "Sealroom simulated security processor".into(),
            common_name,
            not_before: datetime!(2000-01-01 0:00 UTC),
            not_after: datetime!(2100-01-01 0:00 UTC),
            salt_length: 48,
            explicit_trailer: serial != 0,
            extensions,
        };
        Self {
            root: spec(
                1,
                format!("ARK-{product}"),
                vec![Extension::authority(true), Extension::key_usage(0x06), crl("vcek")],
            ),
            intermediate: spec(
                2,
                format!("{intermediate}-{product}"),
                vec![Extension::authority(true), Extension::key_usage(0x04), crl(service)],
            ),
            leaf: spec(0, leaf.into(), model.leaf_extensions()),
            model,
        }
    }
}
