//! Reading and writing the messages of `handshake.proto`.

use std::io;

use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::messages::Frame;
pub use crate::messages::frame::Step;

const MAX_REFUSAL_CHARS: usize = 512;

impl Step {
    pub fn refuse(reason: &str) -> Self {
        Self::Refuse(reason.chars().take(MAX_REFUSAL_CHARS).collect())
    }
}

pub(crate) fn violation(what: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), step: Step) -> io::Result<()> {
    let body = Frame { step: Some(step) }.encode_to_vec();
    let length = u16::try_from(body.len()).map_err(|_| {
        violation(format!("expected a proof of at most {} bytes, found {}", u16::MAX, body.len()))
    })?;
    stream.write_all(&[&length.to_be_bytes(), &body[..]].concat()).await?;
    stream.flush().await
}

pub async fn receive(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Step> {
    let mut body = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut body).await?;
    decode(&body)
}

fn decode(body: &[u8]) -> io::Result<Step> {
    match Frame::decode(body).map_err(violation)?.step {
        Some(Step::Refuse(reason)) => Ok(Step::refuse(&reason)),
        Some(step) => Ok(step),
        None => Err(violation("an unknown handshake message")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Evidence, Proof};

    #[tokio::test]
    async fn an_oversized_proof_is_not_sent() {
        let mut sent = Vec::new();
        let proof = Proof::new(vec![vec![0; 1 << 16]], None);
        let error = send(&mut sent, Step::Proof(proof)).await.unwrap_err();
        assert!(error.to_string().contains("at most 65535 bytes"), "{error}");
        assert!(sent.is_empty());
    }

    #[test]
    fn an_empty_message_is_no_acceptance() {
        assert!(decode(&[]).is_err());
    }

    proptest! {
        #[test]
        fn proofs_survive_the_wire_and_cut_ones_fail(report: Vec<u8>, claims: Vec<u8>, chain: [Vec<u8>; 2], cut: prop::sample::Index) {
            let step = Step::Proof(Proof::new(chain.to_vec(), Some(Evidence::sev_snp(report, chain.to_vec(), claims))));
            let body = Frame { step: Some(step.clone()) }.encode_to_vec();
            prop_assert_eq!(decode(&body).unwrap(), step);
            prop_assert!(decode(&body[..cut.index(body.len())]).is_err());
        }
    }
}
