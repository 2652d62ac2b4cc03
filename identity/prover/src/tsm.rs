//! Reports from AMD's security processor, through the kernel's configfs-tsm interface
//! (`Documentation/ABI/testing/configfs-tsm`). This has never run on SEV-SNP hardware.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{Reporter, SignedReport};

const ENTRIES: &str = "/sys/kernel/config/tsm/report";
const PROVIDER: &str = "sev_guest";

/// The security processor of the SEV-SNP VM that this program runs in. It needs root, and asks at
/// the default privilege level.
#[derive(Debug)]
pub struct Tsm(PathBuf);

impl Tsm {
    /// Makes or takes over the report entry `name`, which nothing else may use.
    pub fn open(name: &str) -> io::Result<Self> {
        let entry = Path::new(ENTRIES).join(name);
        match fs::create_dir(&entry) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                let message =
                    format!("cannot make {}; is this an SEV-SNP guest? {error}", entry.display());
                Err(io::Error::new(error.kind(), message))
            }
            _ => Ok(Self(entry)),
        }
    }
}

impl Reporter for Tsm {
    fn report(&mut self, report_data: &[u8; 64]) -> io::Result<SignedReport> {
        ask(self, report_data)
    }
}

/// The attributes of one report entry.
trait Entry {
    fn read(&mut self, attribute: &str) -> io::Result<Vec<u8>>;
    fn write(&mut self, attribute: &str, value: &[u8]) -> io::Result<()>;
}

impl Entry for Tsm {
    fn read(&mut self, attribute: &str) -> io::Result<Vec<u8>> {
        fs::read(self.0.join(attribute))
    }

    /// configfs hands the value over on close and drops that call's error. The `generation`
    /// attribute reveals a lost write.
    fn write(&mut self, attribute: &str, value: &[u8]) -> io::Result<()> {
        fs::OpenOptions::new().write(true).open(self.0.join(attribute))?.write_all(value)
    }
}

fn ask(entry: &mut impl Entry, report_data: &[u8; 64]) -> io::Result<SignedReport> {
    let provider = text(entry, "provider")?;
    if provider != PROVIDER {
        return Err(io::Error::other(format!(
            "expected the report provider {PROVIDER}, found {provider:?}"
        )));
    }

    let expected = generation(entry)? + 1;
    entry.write("inblob", report_data).map_err(naming("inblob"))?;
    let report = entry.read("outblob").map_err(naming("outblob"))?;
    let certificate_table = entry.read("auxblob").map_err(naming("auxblob"))?;
    // Each write adds one to the generation. Any other count means that this report answers another
    // request.
    let actual = generation(entry)?;
    if actual != expected {
        return Err(io::Error::other(format!(
            "expected report generation {expected}, found {actual}"
        )));
    }
    Ok(SignedReport { report, certificate_table })
}

fn text(entry: &mut impl Entry, attribute: &'static str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&entry.read(attribute).map_err(naming(attribute))?)
        .trim()
        .to_owned())
}

fn generation(entry: &mut impl Entry) -> io::Result<u64> {
    text(entry, "generation")?.parse().map_err(naming("generation"))
}

fn naming<E: std::fmt::Display>(attribute: &'static str) -> impl FnOnce(E) -> io::Error {
    move |cause| io::Error::other(format!("{attribute}: {cause}"))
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
            let expected = SignedReport { report: vec![byte; 64], certificate_table: vec![9] };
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
