//! TCB floors: the lowest patch levels that a policy accepts, by processor.

use std::fmt;
use std::str::FromStr;

use sealroom_util::serde_as_text;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::rules::SKIP;
use crate::{Cpuid, Product, Tcb};

const BUILT_IN_KEYWORD: &str = "built-in";
const BUILT_IN_SOURCE: &str = "built-in floor of 2026-10-22";

/// SNP levels and mitigation bits of AMD-SB-3020, microcode levels of AMD-SB-3027.
///
/// The key is the whole CPUID: Genoa and Siena share a root but not a microcode scale.
const BUILT_IN: [Floor; 7] = [
    built_in([0x19, 0x01, 1], 27, 222, 1), // Milan
    built_in([0x19, 0x01, 2], 27, 71, 1),  // Milan-X
    built_in([0x19, 0x11, 1], 27, 86, 1),  // Genoa
    built_in([0x19, 0x11, 2], 27, 81, 1),  // Genoa-X
    built_in([0x19, 0xa0, 2], 27, 27, 1),  // Siena, Bergamo
    built_in([0x1a, 0x02, 1], 4, 81, 0),   // Turin
    built_in([0x1a, 0x11, 0], 4, 78, 0),   // Turin Dense
];

const fn built_in(
    [family, model, stepping]: [u8; 3],
    snp: u8,
    microcode: u8,
    mitigation_bit: u32,
) -> Floor {
    Floor {
        cpu: Cpu::Exact(Cpuid { family, model, stepping }),
        fmc: 0,
        bootloader: 0,
        tee: 0,
        snp,
        microcode,
        mitigations: 1 << mitigation_bit,
    }
}

impl Cpuid {
    /// The lowest patch levels that the default policy accepts of this processor, if it accepts it at all.
    pub fn default_floor(self) -> Option<Tcb> {
        Floors::BuiltIn.find(Some(self), self.product()?).map(|(floor, _)| floor.tcb())
    }
}

/// The processors that a floor is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cpu {
    /// One family, model and stepping.
    Exact(Cpuid),
    /// Applies when no floor names the CPUID. That includes version 2 reports, which have no CPUID.
    Line(Product),
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(cpuid) => cpuid.fmt(f),
            Self::Line(product) => product.fmt(f),
        }
    }
}

impl FromStr for Cpu {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Result<Vec<u8>, _> =
            text.split('/').map(|part| u8::from_str_radix(part, 16)).collect();
        match (Product::named(text), parts.as_deref()) {
            (Some(product), _) => Some(Self::Line(product)),
            (_, Ok(&[family, model, stepping])) => {
                let cpuid = Cpuid { family, model, stepping };
                cpuid.product().map(|_| Self::Exact(cpuid))
            }
            _ => None,
        }
        .ok_or("expected Milan, Genoa, Turin, or the family/model/stepping of one in hex, like 19/11/1")
    }
}

serde_as_text!(Cpu);

/// The lowest accepted patch levels of some processors.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "the levels are those of a `Tcb`")]
pub struct Floor {
    pub cpu: Cpu,
    #[serde(default)]
    pub fmc: u8,
    #[serde(default)]
    pub bootloader: u8,
    #[serde(default)]
    pub tee: u8,
    pub snp: u8,
    pub microcode: u8,
    /// The bits that the report's mitigation vectors, at launch and now, must both have.
    #[serde(default)]
    pub mitigations: u32,
}

impl Floor {
    pub(crate) fn tcb(&self) -> Tcb {
        let Self { fmc, bootloader, tee, snp, microcode, .. } = *self;
        Tcb { fmc: (fmc != 0).then_some(fmc), bootloader, tee, snp, microcode }
    }
}

/// The value of `tcb_floor`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Floors {
    /// The table in this version of Sealroom. A stored policy gets the new table after an upgrade.
    BuiltIn,
    /// Any patch level is accepted.
    Skip,
    /// At most one floor for each [`Cpu`].
    Listed(Vec<Floor>),
}

impl Floors {
    pub(super) fn with_explicit_floors(self) -> Self {
        if self == Self::BuiltIn { Self::Listed(BUILT_IN.to_vec()) } else { self }
    }

    /// The floor for a processor, and where it comes from.
    pub(crate) fn find(
        &self,
        cpuid: Option<Cpuid>,
        product: Product,
    ) -> Option<(&Floor, &'static str)> {
        let (floors, source) = match self {
            Self::BuiltIn => (BUILT_IN.as_slice(), BUILT_IN_SOURCE),
            Self::Listed(floors) => (floors.as_slice(), "policy's floor"),
            Self::Skip => return None,
        };
        let named = |cpu| floors.iter().find(|floor| floor.cpu == cpu);
        let floor = cpuid.map(Cpu::Exact).and_then(named).or_else(|| named(Cpu::Line(product)))?;
        Some((floor, source))
    }

    /// Each way in which these floors accept what the built-in ones refuse.
    pub(super) fn shortfalls(&self) -> Vec<String> {
        let floors = match self {
            Self::BuiltIn => return Vec::new(),
            Self::Skip => return vec!["firmware with any known flaw passes".to_owned()],
            Self::Listed(floors) => floors,
        };
        let unknown = |floor: &Floor| match floor.cpu {
            cpu if BUILT_IN.iter().any(|usual| usual.cpu == cpu) => None,
            Cpu::Exact(cpuid) => Some(format!("{cpuid} passes, which has no built-in floor")),
            Cpu::Line(product) => {
                Some(format!("any {product} passes, in a version 2 report too, which has no CPUID"))
            }
        };
        let shortfall = |usual: &Floor| {
            let Cpu::Exact(cpuid) = usual.cpu else { return None };
            let (floor, _) = self.find(Some(cpuid), cpuid.product()?)?;
            let holds = floor.tcb().meets(&usual.tcb())
                && floor.mitigations & usual.mitigations == usual.mitigations;
            let Floor { snp, microcode, mitigations, .. } = usual;
            (!holds).then(|| {
                format!(
                    "the floor for {} passes firmware below the {BUILT_IN_SOURCE} for {cpuid}: \
                     snp = {snp}, microcode = {microcode}, mitigations = {mitigations:#b}",
                    floor.cpu
                )
            })
        };
        BUILT_IN.iter().filter_map(shortfall).chain(floors.iter().filter_map(unknown)).collect()
    }
}

impl Serialize for Floors {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::BuiltIn => serializer.serialize_str(BUILT_IN_KEYWORD),
            Self::Skip => serializer.serialize_str(SKIP),
            Self::Listed(floors) => serializer.collect_seq(floors),
        }
    }
}

impl<'de> Deserialize<'de> for Floors {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FloorsVisitor)
    }
}

struct FloorsVisitor;

impl<'de> Visitor<'de> for FloorsVisitor {
    type Value = Floors;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{BUILT_IN_KEYWORD}\", \"{SKIP}\", or a list of floors")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Floors, E> {
        match text.to_ascii_lowercase().as_str() {
            BUILT_IN_KEYWORD => Ok(Floors::BuiltIn),
            SKIP => Ok(Floors::Skip),
            _ => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Floors, A::Error> {
        let floors = Vec::<Floor>::deserialize(SeqAccessDeserializer::new(list))?;
        let mut seen = std::collections::HashSet::new();
        match floors.iter().find(|floor| !seen.insert(floor.cpu.to_string())) {
            Some(repeat) => {
                Err(de::Error::custom(format_args!("two floors are for {}", repeat.cpu)))
            }
            None => Ok(Floors::Listed(floors)),
        }
    }
}
