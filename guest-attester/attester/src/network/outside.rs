//! What the proxy gets from the host and from the verifier.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use sealroom_channel::egress::{hear, say};
use sealroom_channel::{Framed, Opener, Purpose};
use sealroom_egress::{Consent, Io, Outside, Question, Withheld};
use sealroom_rules::Destination;

use super::{loopback, trust};
use crate::verifier::{LinkError, Verifier};

const DIAL_DEADLINE: Duration = Duration::from_secs(30);

pub(super) struct Channel {
    pub(super) opener: Opener,
    pub(super) verifier: Arc<Verifier>,
}

#[tonic::async_trait]
impl Outside for Channel {
    async fn dial(&self, destination: &Destination) -> io::Result<Box<dyn Io>> {
        let dial = async {
            let mut stream = self.opener.open(Purpose::Egress).await?;
            say(&mut stream, &destination.to_string()).await?;
            match hear(&mut stream).await {
                // Its words go no further, since an agent might obey them.
                Ok(cause) if !cause.is_empty() => Err(io::Error::other(explain(&cause))),
                Ok(_) => Ok(Box::new(Framed::new(stream)) as Box<dyn Io>),
                Err(_) => {
                    Err(io::Error::other("hostd is away, or this sandbox has too many connections"))
                }
            }
        };
        tokio::time::timeout(DIAL_DEADLINE, dial).await?
    }

    async fn dial_workload(&self, port: u16) -> io::Result<Box<dyn Io>> {
        Ok(Box::new(loopback::connect_to_workload(port).await?))
    }

    async fn consult(&self, question: Question) -> Result<Consent, Withheld> {
        self.verifier.consult(question).await.map_err(|error| match error {
            LinkError::NoAnswer(_) => Withheld::Undecided(error.to_string()),
            _ => Withheld::Refused(error.to_string()),
        })
    }

    fn public_roots(&self) -> &[u8] {
        &trust::PUBLIC_ROOTS
    }
}

fn explain(cause: &str) -> &'static str {
    let known = [
        (
            "allow_networks",
            "its address is private or reserved; the host's operator can list it in allow_networks",
        ),
        ("resolve", "the host cannot resolve its name"),
        ("refused", "it refused the host's connection"),
        ("timed out", "it did not answer the host"),
    ];
    known
        .into_iter()
        .find(|(word, _)| cause.contains(word))
        .map_or("the host could not connect", |(_, explanation)| explanation)
}
