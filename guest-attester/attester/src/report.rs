//! Where attestation reports come from. The measured kernel command line chooses, so the host cannot.

use std::fs::File;
use std::io;

use sealroom_channel::simulator::{self, Answer};
use sealroom_guest_boot::{Platform, Port, open_port};
use sealroom_prover::{Reporter, SignedReport, Tsm};

pub(crate) enum ReportSource {
    /// The simulated security processor, on the host.
    Simulated(File),
    /// AMD's security processor.
    Hardware(Tsm),
}

impl ReportSource {
    pub(crate) fn open(platform: Platform) -> anyhow::Result<Self> {
        Ok(match platform {
            Platform::Simulated => Self::Simulated(open_port(Port::Simulator)?),
            Platform::Snp | Platform::SnpOvmf => Self::Hardware(Tsm::open("attester")?),
        })
    }
}

impl Reporter for ReportSource {
    fn report(&mut self, report_data: &[u8; 64]) -> io::Result<SignedReport> {
        let signed = match self {
            Self::Simulated(port) => {
                simulator::ask(port, report_data).map(|Answer { report, certificate_table }| {
                    SignedReport { report, certificate_table }
                })
            }
            Self::Hardware(tsm) => tsm.report(report_data),
        };
        signed.map_err(|error| {
            io::Error::other(format!("no report from the security processor: {error}"))
        })
    }
}
