//! The port to the simulated security processor, which only a simulated image opens.
//!
//! The guest writes a version byte and REPORT_DATA. The answer is the report and the certificate
//! table, each after its length as a big-endian `u16`.

use std::io::{self, Read, Write};

use crate::{bounded, invalid};

const VERSION: u8 = 1;
/// The most that the kernel's SEV guest driver takes from a host.
const MAX_PART_BYTES: u16 = 16 << 10;
const PART: &str = "a report or certificate table";

/// What a security processor gives a guest.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Answer {
    /// The signed report.
    pub report: Vec<u8>,
    /// The host's certificates, as a GHCB table. It may be empty.
    pub certificate_table: Vec<u8>,
}

/// The guest's half: asks for a report over `report_data`.
pub fn ask(port: &mut (impl Read + Write), report_data: &[u8; 64]) -> io::Result<Answer> {
    port.write_all(&[&[VERSION], &report_data[..]].concat())?;
    let mut part = || {
        let mut length = [0; 2];
        port.read_exact(&mut length)?;
        let length = bounded(PART, u16::from_be_bytes(length).into(), MAX_PART_BYTES)?;
        let mut bytes = vec![0; length.into()];
        port.read_exact(&mut bytes).map(|()| bytes)
    };
    Ok(Answer { report: part()?, certificate_table: part()? })
}

/// The simulator's half: answers until the guest is gone.
pub fn serve(
    mut requests: impl Read,
    mut answers: impl Write,
    sign: impl Fn(&[u8; 64]) -> Answer,
) -> io::Result<()> {
    loop {
        let mut request = [0; 65];
        match requests.read_exact(&mut request) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            read => read?,
        }
        let [version, report_data @ ..] = request;
        if version != VERSION {
            return Err(invalid(format!("expected request version {VERSION}, found {version}")));
        }
        let answer = sign(&report_data);
        for part in [answer.report, answer.certificate_table] {
            let length = bounded(PART, part.len(), MAX_PART_BYTES)?;
            answers.write_all(&[&length.to_be_bytes(), &part[..]].concat())?;
        }
        answers.flush()?;
    }
}
