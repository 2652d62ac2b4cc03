//! Where reports come from. The measured command line chooses, so the host cannot.

mod tsm;

use std::fs::File;
use std::io;

use sealroom_appraisal::{Endorsements, Report};
use sealroom_channel::simulator;
use sealroom_guest_boot::{Platform, Port, open_port};

pub(crate) enum ReportSource {
    /// The simulated security processor, on the host.
    Simulated(File),
    /// AMD's security processor.
    Hardware(tsm::Folder),
}

pub(crate) struct Signed {
    pub(crate) report: Report,
    /// The certificates that the host offers, if any. They are only ever passed on.
    pub(crate) endorsements: Endorsements,
}

impl ReportSource {
    pub(crate) fn open(platform: Platform) -> anyhow::Result<Self> {
        Ok(match platform {
            Platform::Simulated => Self::Simulated(open_port(Port::Simulator)?),
            Platform::Snp => Self::Hardware(tsm::Folder::create()?),
        })
    }

    pub(crate) fn report(&mut self, report_data: &[u8; 64]) -> io::Result<Signed> {
        let mut signed = || {
            let answer = match self {
                Self::Simulated(port) => simulator::ask(port, report_data)?,
                Self::Hardware(entry) => tsm::ask(entry, report_data)?,
            };
            anyhow::Ok(Signed {
                report: Report::parse(&answer.report)?,
                endorsements: Endorsements::from_certificate_table(&answer.certificate_table)?,
            })
        };
        signed().map_err(|error| {
            io::Error::other(format!("no report from the security processor: {error:#}"))
        })
    }
}
