//! Reports from AMD's security processor, through the kernel's configfs-tsm interface
//! (`Documentation/ABI/testing/configfs-tsm`). This has never run on SEV-SNP hardware.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use sealroom_channel::simulator::Answer;

const ENTRY: &str = "/sys/kernel/config/tsm/report/attester";
const PROVIDER: &str = "sev_guest";

/// The attributes of one report entry.
pub(crate) trait Entry {
    fn read(&mut self, attribute: &str) -> io::Result<Vec<u8>>;
    fn write(&mut self, attribute: &str, value: &[u8]) -> io::Result<()>;
}

/// The attester's own entry. It keeps the default privilege level, VMPL 0.
pub(crate) struct Folder(&'static Path);

impl Folder {
    pub(super) fn create() -> anyhow::Result<Self> {
        fs::create_dir(ENTRY)
            .with_context(|| format!("cannot make {ENTRY}; is this an SEV-SNP guest?"))?;
        Ok(Self(Path::new(ENTRY)))
    }
}

impl Entry for Folder {
    fn read(&mut self, attribute: &str) -> io::Result<Vec<u8>> {
        fs::read(self.0.join(attribute))
    }

    /// configfs hands the value over on close and drops that call's error. The generation shows it.
    fn write(&mut self, attribute: &str, value: &[u8]) -> io::Result<()> {
        fs::OpenOptions::new().write(true).open(self.0.join(attribute))?.write_all(value)
    }
}

pub(super) fn ask(entry: &mut impl Entry, report_data: &[u8; 64]) -> anyhow::Result<Answer> {
    let provider = text(entry, "provider")?;
    ensure!(provider == PROVIDER, "expected the report provider {PROVIDER}, found {provider:?}");

    let expected = generation(entry)? + 1;
    entry.write("inblob", report_data).context("inblob")?;
    let report = entry.read("outblob").context("outblob")?;
    let certificate_table = entry.read("auxblob").context("auxblob")?;
    // Each write counts one. Any other count means that this report answers another request.
    let actual = generation(entry)?;
    ensure!(actual == expected, "expected report generation {expected}, found {actual}");
    Ok(Answer { report, certificate_table })
}

fn text(entry: &mut impl Entry, attribute: &'static str) -> anyhow::Result<String> {
    Ok(String::from_utf8_lossy(&entry.read(attribute).context(attribute)?).trim().to_owned())
}

fn generation(entry: &mut impl Entry) -> anyhow::Result<u64> {
    text(entry, "generation")?.parse().context("generation")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Behaves as the kernel documents, and answers with the request itself.
    struct Kernel {
        provider: &'static str,
        generation: u64,
        counted_per_write: u64,
        inblob: Vec<u8>,
        auxblob: Option<Vec<u8>>,
    }

    fn kernel() -> Kernel {
        Kernel {
            provider: "sev_guest\n",
            generation: 7,
            counted_per_write: 1,
            inblob: Vec::new(),
            auxblob: Some(vec![9]),
        }
    }

    impl Entry for Kernel {
        fn read(&mut self, attribute: &str) -> io::Result<Vec<u8>> {
            match attribute {
                "provider" => Ok(self.provider.into()),
                "generation" => Ok(format!("{}\n", self.generation).into()),
                "outblob" => Ok(self.inblob.clone()),
                "auxblob" => self.auxblob.clone().ok_or(io::ErrorKind::TimedOut.into()),
                _ => Err(io::ErrorKind::NotFound.into()),
            }
        }

        fn write(&mut self, attribute: &str, value: &[u8]) -> io::Result<()> {
            assert_eq!(attribute, "inblob");
            self.inblob = value.to_vec();
            self.generation += self.counted_per_write;
            Ok(())
        }
    }

    fn failure(mut kernel: Kernel) -> String {
        format!("{:#}", ask(&mut kernel, &[1; 64]).unwrap_err())
    }

    #[test]
    fn each_request_gets_its_own_report() {
        let mut kernel = kernel();
        for byte in [1, 2] {
            let expected = Answer { report: vec![byte; 64], certificate_table: vec![9] };
            assert_eq!(ask(&mut kernel, &[byte; 64]).unwrap(), expected);
        }
    }

    #[test]
    fn another_provider_is_refused() {
        assert!(failure(Kernel { provider: "tdx_guest\n", ..kernel() }).contains("tdx_guest"));
    }

    #[test]
    fn a_lost_or_foreign_write_is_refused() {
        for counted_per_write in [0, 2] {
            assert!(
                failure(Kernel { counted_per_write, ..kernel() })
                    .contains("expected report generation 8")
            );
        }
    }

    #[test]
    fn unreadable_certificates_are_not_taken_for_none() {
        assert!(failure(Kernel { auxblob: None, ..kernel() }).starts_with("auxblob"));
    }
}
