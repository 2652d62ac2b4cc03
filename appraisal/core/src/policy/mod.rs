//! What a relying party asks of a genuine report.

mod floors;
mod review;
mod rules;

use sealroom_util::Measurement;
use sealroom_util::text::{self, TextError};
use serde::{Deserialize, Serialize};

use crate::{
    ChipId, FamilyId, FirmwareVersion, HostData, ImageId, KeyDigest, Product, ReportData, ReportId,
};
pub use floors::{Cpu, Floor, Floors};
pub use review::Loosening;
pub use rules::{CrlRule, Expected, Rule};

const FORMAT_VERSION: u32 = 1;

/// Why bytes are not a [`Policy`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyError {
    /// The document exceeds the size limit.
    #[error("expected a policy of at most {} bytes, found {actual}", Policy::MAX_BYTES)]
    TooLarge {
        /// Bytes given.
        actual: usize,
    },
    /// The document has another format version.
    #[error("expected policy version {FORMAT_VERSION}, found version {0}")]
    Version(u32),
    /// The document does not say which format it has.
    #[error(
        "expected `version = {FORMAT_VERSION}` at the top of the policy, then keys such as measurement under [guest]"
    )]
    NoVersion,
    /// The document is not TOML, or has a wrong key or value.
    #[error(transparent)]
    Text(#[from] TextError),
}

/// What a genuine report must say to be accepted.
///
/// The default leaves the measurement, the host data and the report data unset, and accepts nothing
/// until each is given a value or an explicit `"skip"`.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Policy {
    pub(crate) guest: GuestPolicy,
    pub(crate) platform: PlatformPolicy,
    pub(crate) firmware: FirmwarePolicy,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: u32,
    #[serde(default)]
    guest: GuestPolicy,
    #[serde(default)]
    platform: PlatformPolicy,
    #[serde(default)]
    firmware: FirmwarePolicy,
}

/// Read first, so that a later format is refused for its version and not for its keys.
#[derive(Deserialize)]
struct Header {
    version: Option<u32>,
}

impl Policy {
    /// The most bytes that [`Self::from_toml`] takes.
    pub const MAX_BYTES: usize = 1 << 20;

    /// The version of the format.
    pub const VERSION: u32 = FORMAT_VERSION;

    /// The policy's three tables.
    pub fn tables(&self) -> (&GuestPolicy, &PlatformPolicy, &FirmwarePolicy) {
        (&self.guest, &self.platform, &self.firmware)
    }

    /// The reverse of [`Self::tables`]. It refuses whatever [`Self::from_toml`] would.
    pub fn from_tables(
        guest: GuestPolicy,
        platform: PlatformPolicy,
        firmware: FirmwarePolicy,
    ) -> Result<Self, PolicyError> {
        Self::from_toml(Self { guest, platform, firmware }.to_toml().as_bytes())
    }

    /// Whether no report under `roots` is accepted without a current CRL.
    pub fn requires_crl(&self, roots: &crate::Roots) -> bool {
        self.platform.crl.requires_one(roots)
    }

    /// Restores the earlier default, under which a CRL was optional. Audit records that were
    /// decided under version 1 of the verifier's rules are evaluated again with it.
    #[must_use]
    pub fn with_crl_optional_by_default(mut self) -> Self {
        if self.platform.crl == CrlRule::RequiredForAmd {
            self.platform.crl = CrlRule::IfSupplied;
        }
        self
    }

    /// Reads a policy. A key that is left out has its default.
    pub fn from_toml(bytes: &[u8]) -> Result<Self, PolicyError> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(PolicyError::TooLarge { actual: bytes.len() });
        }
        // Text copied from a web page has no-break spaces, which TOML refuses and nobody can see.
        let text = text::decode(bytes)?.replace('\u{a0}', " ");
        let bytes = text.as_bytes();
        match text::parse_toml::<Header>(bytes)?.version {
            Some(FORMAT_VERSION) => {}
            Some(other) => return Err(PolicyError::Version(other)),
            None => return Err(PolicyError::NoVersion),
        }
        let Document { guest, platform, firmware, .. } =
            text::parse_toml(bytes).map_err(with_table_hint)?;
        Ok(Self { guest, platform, firmware })
    }

    /// Writes every rule out, defaults and skips included.
    pub fn to_toml(&self) -> String {
        let Self { guest, platform, firmware } = self.clone();
        toml::to_string(&Document { version: FORMAT_VERSION, guest, platform, firmware })
            .expect("a policy holds only tables, lists, strings and 32-bit numbers")
    }

    /// Copies the built-in TCB floors into the policy, so that a later version of Sealroom reaches
    /// the same verdict.
    #[must_use]
    pub fn with_explicit_floors(mut self) -> Self {
        self.firmware.tcb_floor = self.firmware.tcb_floor.with_explicit_floors();
        self
    }

    /// Accepts these launch digests and no other. With none, it accepts nothing.
    #[must_use]
    pub fn expecting_measurements(
        mut self,
        measurements: impl IntoIterator<Item = Measurement>,
    ) -> Self {
        self.guest.measurement = Expected::one_of(measurements);
        self
    }

    /// Accepts this host data and no other.
    #[must_use]
    pub fn expecting_host_data(mut self, host_data: HostData) -> Self {
        self.guest.host_data = Expected::one_of([host_data]);
        self
    }

    /// Accepts this report data and no other.
    #[must_use]
    pub fn expecting_report_data(mut self, report_data: ReportData) -> Self {
        self.guest.report_data = Expected::one_of([report_data]);
        self
    }

    /// Accepts any launch digest.
    #[must_use]
    pub fn skipping_measurement(mut self) -> Self {
        self.guest.measurement = Expected::Skip;
        self
    }

    /// Accepts any host data.
    #[must_use]
    pub fn skipping_host_data(mut self) -> Self {
        self.guest.host_data = Expected::Skip;
        self
    }

    /// Accepts any report data, and so an old report too.
    #[must_use]
    pub fn skipping_report_data(mut self) -> Self {
        self.guest.report_data = Expected::Skip;
        self
    }
}

/// If a known key is in the wrong table, names the right table instead of listing the valid keys.
fn with_table_hint(error: TextError) -> TextError {
    let TextError::Toml { line, message } = &error else { return error };
    let key = message.strip_prefix("unknown field `").and_then(|rest| rest.split('`').next());
    let tables: toml::Table = Policy::default().to_toml().parse().unwrap_or_default();
    match key
        .and_then(|key| Some((key, tables.iter().find(|(_, table)| table.get(key).is_some())?.0)))
    {
        Some((key, home)) => TextError::Toml {
            line: *line,
            message: format!("unknown field `{key}` here: it belongs under [{home}]"),
        },
        None => error,
    }
}

/// The table `[guest]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "`docs/appraisal.md` describes each key")]
pub struct GuestPolicy {
    pub measurement: Expected<Measurement>,
    pub host_data: Expected<HostData>,
    pub report_data: Expected<ReportData>,
    pub vmpl: Expected<u32>,
    pub report_id: Expected<ReportId>,
    pub migration_agent_id: Expected<ReportId>,
    pub family_id: Expected<FamilyId>,
    pub image_id: Expected<ImageId>,
    pub id_key: Expected<KeyDigest>,
    pub min_svn: u32,
    pub min_abi: FirmwareVersion,
    pub debug: Rule,
    pub migration_agent: Rule,
    pub cxl: Rule,
    pub smt: Rule,
    pub single_socket: Rule,
    pub aes_256_xts: Rule,
    pub rapl_disabled: Rule,
    pub ciphertext_hiding: Rule,
    pub page_swap_disabled: Rule,
}

impl Default for GuestPolicy {
    fn default() -> Self {
        Self {
            measurement: Expected::Unset,
            host_data: Expected::Unset,
            report_data: Expected::Unset,
            vmpl: Expected::one_of([0]),
            report_id: Expected::Skip,
            migration_agent_id: Expected::Skip,
            family_id: Expected::Skip,
            image_id: Expected::Skip,
            id_key: Expected::Skip,
            min_svn: 0,
            min_abi: FirmwareVersion::default(),
            debug: Rule::Forbidden,
            migration_agent: Rule::Forbidden,
            cxl: Rule::Forbidden,
            smt: Rule::Allowed,
            single_socket: Rule::Allowed,
            aes_256_xts: Rule::Allowed,
            rapl_disabled: Rule::Allowed,
            ciphertext_hiding: Rule::Allowed,
            page_swap_disabled: Rule::Allowed,
        }
    }
}

/// The table `[platform]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "`docs/appraisal.md` describes each key")]
pub struct PlatformPolicy {
    pub product: Expected<Product>,
    pub chip_id: Expected<ChipId>,
    pub csp_id: Expected<String>,
    pub masked_chip_id: Rule,
    pub crl: CrlRule,
    pub alias_check: Rule,
    pub tio: Rule,
    pub unknown_features: Rule,
    pub smt_enabled: Rule,
    pub tsme_enabled: Rule,
    pub ecc_enabled: Rule,
    pub rapl_off: Rule,
    pub ciphertext_hidden: Rule,
    pub iommu_write_safe: Rule,
}

impl Default for PlatformPolicy {
    fn default() -> Self {
        Self {
            product: Expected::Skip,
            chip_id: Expected::Skip,
            csp_id: Expected::Unset,
            masked_chip_id: Rule::Forbidden,
            crl: CrlRule::RequiredForAmd,
            alias_check: Rule::Required,
            tio: Rule::Forbidden,
            unknown_features: Rule::Forbidden,
            smt_enabled: Rule::Allowed,
            tsme_enabled: Rule::Allowed,
            ecc_enabled: Rule::Allowed,
            rapl_off: Rule::Allowed,
            ciphertext_hidden: Rule::Allowed,
            iommu_write_safe: Rule::Allowed,
        }
    }
}

/// The table `[firmware]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "`docs/appraisal.md` describes each key")]
pub struct FirmwarePolicy {
    pub min_version: FirmwareVersion,
    pub provisional: Rule,
    pub tcb_floor: Floors,
}

impl Default for FirmwarePolicy {
    fn default() -> Self {
        Self {
            min_version: FirmwareVersion::default(),
            // The floors also hold for the committed levels, so a rollback cannot pass below them.
            provisional: Rule::Allowed,
            tcb_floor: Floors::BuiltIn,
        }
    }
}
