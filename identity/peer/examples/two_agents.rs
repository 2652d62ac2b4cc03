//! Two agents attest each other on a simulated chip, with no VM:
//! `cargo run -p sealroom-peer --example two_agents`. On hardware, use `Tsm` and `Roots::amd()`.

use std::io;

use sealroom_fake_amd::{FakeAmd, Guest};
use sealroom_peer::{
    Endpoint, EvidencePolicy, Identity, Policy, Reporter, Roots, SignedReport, Target,
};
use sealroom_util::Measurement;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const HOSPITAL: [u8; 48] = [0xaa; 48];
const LABORATORY: [u8; 48] = [0xbb; 48];

/// A chip that signs whatever launch digest it is told, and so proves nothing.
struct Simulated(FakeAmd, [u8; 48]);

impl Reporter for Simulated {
    fn report(&mut self, report_data: &[u8; 64]) -> io::Result<SignedReport> {
        let guest = Guest { measurement: self.1, report_data: *report_data, ..Guest::default() };
        Ok(SignedReport {
            report: self.0.sign(&guest).to_vec(),
            certificate_table: self.0.certificate_table(),
        })
    }
}

fn agent(chip: &FakeAmd, runs: [u8; 48], accepts: [u8; 48]) -> Outcome<Endpoint> {
    let image =
        EvidencePolicy::default().expecting_measurements([Measurement::from_bytes(accepts)]);
    let policy = Policy::evidence(Roots::simulated(chip.root_der())?, image.skipping_host_data());
    Ok(Endpoint::new(Identity::new(Simulated(chip.clone(), runs))?, policy))
}

#[tokio::main]
async fn main() -> Outcome<()> {
    let chip = FakeAmd::generate()?;
    let hospital = agent(&chip, HOSPITAL, LABORATORY)?;
    for image in [LABORATORY, [0xcc; 48]] {
        let laboratory = agent(&chip, image, HOSPITAL)?;
        let (near, far) = tokio::io::duplex(4096);
        let answer = async {
            let mut stream = laboratory.accept(far).await?;
            stream.write_all(b"sample 17 is negative").await?;
            Outcome::Ok(stream.shutdown().await?)
        };
        let ask = async {
            let mut stream = hospital.connect(near, Target::AnyAllowed).await?;
            let mut result = String::new();
            stream.read_to_string(&mut result).await?;
            Outcome::Ok(format!(
                "{} (simulated: {}) says: {result}",
                stream.peer().did(),
                stream.peer().simulated()
            ))
        };
        match tokio::join!(ask, answer).0 {
            Ok(result) => println!("{result}"),
            Err(error) => println!("A changed laboratory is refused: {error}"),
        }
    }
    Ok(())
}
