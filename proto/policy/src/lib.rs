//! Converts an appraisal policy (what a VM's attestation evidence must meet) to and from its gRPC message.
//!
//! This is a crate of its own because the appraisal crate knows nothing of gRPC, and hostd links the gRPC types
//! but must not link that crate.
#![forbid(unsafe_code)]

use std::fmt::Display;
use std::str::FromStr;

use sealroom_appraisal::policy_tables::{
    Cpu, CrlRule, Expected, FirmwarePolicy, Floor, Floors, GuestPolicy, PlatformPolicy, Rule,
};
use sealroom_appraisal::{FirmwareVersion, Policy, PolicyError};
use sealroom_proto::v1;

/// Why a message is not a [`Policy`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The field is not set, or has an enum value that this version does not know.
    #[error("{0} is unset or unknown")]
    Unset(&'static str),
    /// The field's value cannot be parsed.
    #[error("{field}: {cause}")]
    Value {
        /// The field's name.
        field: &'static str,
        /// What is wrong with its value.
        cause: String,
    },
    /// The same policy would be refused in a file.
    #[error(transparent)]
    Policy(#[from] PolicyError),
}

/// Writes every rule out, defaults and skips included.
pub fn to_message(policy: &Policy) -> v1::AppraisalPolicy {
    let (guest, platform, firmware) = policy.tables();
    v1::AppraisalPolicy {
        version: Policy::VERSION,
        guest: guest.write(),
        platform: platform.write(),
        firmware: firmware.write(),
    }
}

/// Reads and checks a policy. No field has a default.
pub fn from_message(message: v1::AppraisalPolicy) -> Result<Policy, Error> {
    let v1::AppraisalPolicy { version, guest, platform, firmware } = message;
    if version != Policy::VERSION {
        return Err(PolicyError::Version(version).into());
    }
    Ok(Policy::from_tables(
        Field::read(guest, "guest")?,
        Field::read(platform, "platform")?,
        Field::read(firmware, "firmware")?,
    )?)
}

/// A part of a policy, and the type of the message field that carries it.
trait Field: Sized {
    type Wire;

    fn write(&self) -> Self::Wire;

    fn read(wire: Self::Wire, name: &'static str) -> Result<Self, Error>;
}

/// For a table whose message has the same name and fields. A field that is left out here does not
/// compile.
macro_rules! table {
    ($table:ident: $($field:ident)*) => {
        impl Field for $table {
            type Wire = Option<v1::$table>;

            fn write(&self) -> Self::Wire {
                Some(v1::$table { $($field: self.$field.write()),* })
            }

            fn read(wire: Self::Wire, name: &'static str) -> Result<Self, Error> {
                let wire = wire.ok_or(Error::Unset(name))?;
                Ok(Self { $($field: Field::read(wire.$field, stringify!($field))?),* })
            }
        }
    };
}

table! {
    GuestPolicy:
    measurement host_data report_data vmpl report_id migration_agent_id family_id image_id
    id_key min_svn min_abi debug migration_agent cxl smt single_socket aes_256_xts rapl_disabled
    ciphertext_hiding page_swap_disabled
}

table! {
    PlatformPolicy:
    product chip_id csp_id masked_chip_id crl alias_check tio unknown_features smt_enabled
    tsme_enabled ecc_enabled rapl_off ciphertext_hidden iommu_write_safe
}

table! {
    FirmwarePolicy:
    min_version provisional tcb_floor
}

fn invalid(field: &'static str, cause: impl Display) -> Error {
    Error::Value { field, cause: cause.to_string() }
}

fn parse<T: FromStr<Err: Display>>(text: &str, name: &'static str) -> Result<T, Error> {
    text.parse().map_err(|cause| invalid(name, cause))
}

impl Field for u32 {
    type Wire = Option<u32>;

    fn write(&self) -> Self::Wire {
        Some(*self)
    }

    fn read(wire: Self::Wire, name: &'static str) -> Result<Self, Error> {
        wire.ok_or(Error::Unset(name))
    }
}

impl Field for u8 {
    type Wire = Option<u32>;

    fn write(&self) -> Self::Wire {
        Some((*self).into())
    }

    fn read(wire: Self::Wire, name: &'static str) -> Result<Self, Error> {
        u32::read(wire, name)?.try_into().map_err(|_| invalid(name, "expected at most 255"))
    }
}

impl Field for FirmwareVersion {
    type Wire = String;

    fn write(&self) -> String {
        self.to_string()
    }

    fn read(wire: String, name: &'static str) -> Result<Self, Error> {
        parse(&wire, name)
    }
}

impl Field for Rule {
    type Wire = i32;

    fn write(&self) -> i32 {
        i32::from(match self {
            Self::Forbidden => v1::FeatureRule::Forbidden,
            Self::Allowed => v1::FeatureRule::Allowed,
            Self::Required => v1::FeatureRule::Required,
        })
    }

    fn read(wire: i32, name: &'static str) -> Result<Self, Error> {
        match v1::FeatureRule::try_from(wire) {
            Ok(v1::FeatureRule::Forbidden) => Ok(Self::Forbidden),
            Ok(v1::FeatureRule::Allowed) => Ok(Self::Allowed),
            Ok(v1::FeatureRule::Required) => Ok(Self::Required),
            Ok(v1::FeatureRule::Unspecified) | Err(_) => Err(Error::Unset(name)),
        }
    }
}

impl Field for CrlRule {
    type Wire = i32;

    fn write(&self) -> i32 {
        i32::from(match self {
            Self::IfSupplied => v1::CrlRule::IfSupplied,
            Self::Required => v1::CrlRule::Required,
            Self::RequiredForAmd => v1::CrlRule::RequiredForAmd,
        })
    }

    fn read(wire: i32, name: &'static str) -> Result<Self, Error> {
        match v1::CrlRule::try_from(wire) {
            Ok(v1::CrlRule::IfSupplied) => Ok(Self::IfSupplied),
            Ok(v1::CrlRule::Required) => Ok(Self::Required),
            Ok(v1::CrlRule::RequiredForAmd) => Ok(Self::RequiredForAmd),
            Ok(v1::CrlRule::Unspecified) | Err(_) => Err(Error::Unset(name)),
        }
    }
}

impl<T: Display + FromStr<Err: Display>> Field for Expected<T> {
    type Wire = Option<v1::Expected>;

    fn write(&self) -> Self::Wire {
        use v1::expected::Kind;
        let kind = match self {
            Self::Skip => Kind::Skip(v1::Empty {}),
            Self::Unset => Kind::OneOf(v1::Values::default()),
            Self::OneOf(values) => {
                Kind::OneOf(v1::Values { values: values.iter().map(T::to_string).collect() })
            }
        };
        Some(v1::Expected { kind: Some(kind) })
    }

    fn read(wire: Self::Wire, name: &'static str) -> Result<Self, Error> {
        use v1::expected::Kind;
        match wire.and_then(|it| it.kind).ok_or(Error::Unset(name))? {
            Kind::Skip(_) => Ok(Self::Skip),
            Kind::OneOf(list) => {
                let values = list.values.iter().map(|text| parse(text, name));
                values.collect::<Result<Vec<T>, _>>().map(Self::one_of)
            }
        }
    }
}

impl Field for Floors {
    type Wire = Option<v1::TcbFloors>;

    fn write(&self) -> Self::Wire {
        use v1::tcb_floors::{Kind, List};
        let kind = match self {
            Self::BuiltIn => Kind::BuiltIn(v1::Empty {}),
            Self::Skip => Kind::Skip(v1::Empty {}),
            Self::Listed(floors) => {
                Kind::Listed(List { floors: floors.iter().map(write_floor).collect() })
            }
        };
        Some(v1::TcbFloors { kind: Some(kind) })
    }

    fn read(wire: Self::Wire, name: &'static str) -> Result<Self, Error> {
        use v1::tcb_floors::Kind;
        match wire.and_then(|it| it.kind).ok_or(Error::Unset(name))? {
            Kind::BuiltIn(_) => Ok(Self::BuiltIn),
            Kind::Skip(_) => Ok(Self::Skip),
            Kind::Listed(list) => {
                list.floors.iter().map(read_floor).collect::<Result<_, _>>().map(Self::Listed)
            }
        }
    }
}

fn write_floor(floor: &Floor) -> v1::TcbFloor {
    v1::TcbFloor {
        cpu: floor.cpu.to_string(),
        fmc: floor.fmc.write(),
        bootloader: floor.bootloader.write(),
        tee: floor.tee.write(),
        snp: floor.snp.write(),
        microcode: floor.microcode.write(),
        mitigations: floor.mitigations.write(),
    }
}

fn read_floor(wire: &v1::TcbFloor) -> Result<Floor, Error> {
    Ok(Floor {
        cpu: parse::<Cpu>(&wire.cpu, "cpu")?,
        fmc: Field::read(wire.fmc, "fmc")?,
        bootloader: Field::read(wire.bootloader, "bootloader")?,
        tee: Field::read(wire.tee, "tee")?,
        snp: Field::read(wire.snp, "snp")?,
        microcode: Field::read(wire.microcode, "microcode")?,
        mitigations: Field::read(wire.mitigations, "mitigations")?,
    })
}
