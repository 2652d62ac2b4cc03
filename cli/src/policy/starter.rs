//! The text of a starter policy, which `sealroom policy init` writes from one report.
//!
//! It copies a report's identity and never its weaknesses: a line that would loosen a rule is
//! written as a comment, for a person to switch on.

use sealroom_appraisal::{Check, Outcome, Policy, Signer, TcbVersion};
use sealroom_util::Printable;
use toml::{Table, Value};

use sealroom_offline::AppraisedReport;

const PREFACE: &str = "\
# A policy for `sealroom verify --policy FILE`, started from one report.
# Its values only repeat that report. Compare each with a source that you trust.
";
const FLOOR_CHECKS: [&str; 2] = ["tcb_floor", "mitigations"];

pub(super) struct Starter<'a> {
    appraised: &'a AppraisedReport,
    defaults: Table,
    /// Each key that takes its value from the report, that value, and a comment.
    pins: Vec<(&'static str, String, &'static str)>,
}

impl<'a> Starter<'a> {
    pub(super) fn new(appraised: &'a AppraisedReport) -> anyhow::Result<Self> {
        let AppraisedReport { evidence, verdict, .. } = appraised;
        let report = &evidence.report;
        let mut pins = vec![
            (
                "measurement",
                report.measurement().to_string(),
                "The launch digest. Compute it from your own build of the image.",
            ),
            ("host_data", report.host_data().to_string(), "What the host bound at launch."),
            (
                "report_data",
                report.report_data().to_string(),
                "This report's nonce. For each new report, pass your own as --report-data.",
            ),
        ];
        pins.extend(
            verdict
                .product()
                .map(|product| ("product", product.to_string(), "The line of processors.")),
        );
        // Only a verified VLEK shows which cloud provider holds it.
        if report.signer() == Some(Signer::Vlek) && verdict.genuine() == Some(true) {
            let provider = verdict.checks().iter().find(|check| check.name == "csp_id");
            pins.extend(provider.map(|check| {
                ("csp_id", check.actual.clone(), "The cloud provider that holds the VLEK.")
            }));
        }
        Ok(Self { appraised, defaults: Policy::default().to_toml().parse()?, pins })
    }

    /// Reasons why the source report proves less than a reader may think.
    pub(super) fn caveats(&self) -> Vec<&'static str> {
        let verdict = &self.appraised.verdict;
        let caveats = [
            (
                verdict.genuine().is_none(),
                "the source is UNVERIFIED: a certificate is missing, so anyone could have written it",
            ),
            (
                verdict.evidence_kind().is_non_confidential(),
                "the source is SIMULATED evidence: its values say nothing of real hardware",
            ),
        ];
        caveats.into_iter().filter_map(|(holds, caveat)| holds.then_some(caveat)).collect()
    }

    /// The checks that the source report would fail under this policy.
    pub(super) fn failing(&self) -> impl Iterator<Item = &'a Check> {
        (self.appraised.verdict.checks().iter())
            .filter(|check| check.outcome == Outcome::Failed && self.pin(&check.name).is_none())
    }

    pub(super) fn to_toml(&self) -> String {
        let mut text = PREFACE.to_owned();
        text.extend(self.caveats().iter().map(|caveat| format!("# Warning: {caveat}.\n")));
        for (name, value) in &self.defaults {
            if !value.is_table() {
                text += &format!("{name} = {value}\n");
            }
        }
        for name in ["guest", "platform", "firmware"] {
            if let Some(Value::Table(rules)) = self.defaults.get(name) {
                text += &format!("\n[{name}]\n{}", self.section(rules));
            }
        }
        text + &self.floor()
    }

    fn pin(&self, key: &str) -> Option<&(&'static str, String, &'static str)> {
        self.pins.iter().find(|(pinned, ..)| *pinned == key)
    }

    fn section(&self, defaults: &Table) -> String {
        let mut pinned = String::new();
        let mut failing = String::new();
        let mut others = String::new();
        for (key, default) in defaults {
            if let Some((_, value, comment)) = self.pin(key) {
                pinned += &format!("# {comment}\n{key} = {}\n", Value::from(value.as_str()));
            } else if let Some(check) = self.failing().find(|check| check.name == *key) {
                if key != "tcb_floor" {
                    failing += &format!("\n{}{}", explanation(check), self.loosening(key, default));
                }
            } else {
                others += &format!("# {key} = {default}\n");
            }
        }
        let gap = if pinned.is_empty() && failing.is_empty() { "" } else { "\n" };
        format!("{pinned}{failing}{gap}# The other rules, at their defaults:\n{others}")
    }

    fn loosening(&self, key: &str, default: &Value) -> String {
        match (key, default.as_str(), self.appraised.evidence.report.vmpl()) {
            ("vmpl", _, level @ 0..=3) => format!("#vmpl = {level}\n"),
            ("crl", ..) => "#crl = \"if-supplied\"\n".to_owned(),
            (_, Some("forbidden" | "required"), _) => format!("#{key} = \"allowed\"\n"),
            _ => String::new(),
        }
    }

    /// The highest TCB floor (minimum patch levels) that the source report meets.
    fn floor(&self) -> String {
        let AppraisedReport { evidence, verdict, .. } = self.appraised;
        let report = &evidence.report;
        let explanations: String = self
            .failing()
            .filter(|check| FLOOR_CHECKS.contains(&&*check.name))
            .map(explanation)
            .collect();
        let Some(product) = verdict.product().filter(|_| !explanations.is_empty()) else {
            return String::new();
        };
        let fields = [
            report.reported_tcb(),
            report.current_tcb(),
            report.committed_tcb(),
            report.launch_tcb(),
        ];
        let levels = fields.map(|tcb: TcbVersion| tcb.decode(product));
        let snp = levels.iter().fold(u8::MAX, |lowest, tcb| lowest.min(tcb.snp));
        let microcode = levels.iter().fold(u8::MAX, |lowest, tcb| lowest.min(tcb.microcode));
        let cpu = report.cpuid().map_or_else(|| product.to_string(), |cpuid| cpuid.to_string());
        format!(
            "\n{explanations}#[[firmware.tcb_floor]]\n#cpu = \"{cpu}\"\n#snp = {snp}\n#microcode = {microcode}\n"
        )
    }
}

fn explanation(check: &Check) -> String {
    let advice = Printable(check.advice.as_deref().unwrap_or_default());
    format!("# REFUSES THE SOURCE. {check}.\n# {advice}\n")
}
