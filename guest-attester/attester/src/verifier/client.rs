//! A client of the `Attestation` service.
//!
//! The generated client has a copy of gRPC's machinery for each method. This has one for all, which makes the
//! attester smaller, and is already in the processor's or the emulator's caches when a sandbox is claimed.

use bytes::{Buf, BufMut, Bytes};
use http::uri::PathAndQuery;
use prost::Message;
use sealroom_proto::v1;
use sealroom_rpc::Transport;
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Request, Status};

/// Room for the maximum number of secrets, each of the largest size, and for the largest rules.
const MAX_ANSWER_BYTES: usize = 5 << 20;

/// The request of one method.
pub(super) trait Method: Message {
    type Answer: Message + Default;
    const PATH: &str;
}

/// Every answer of the verifier includes its current time.
pub(super) trait Dated {
    fn date(&self) -> i64;
}

macro_rules! methods {
    ($($name:ident($request:ident) -> $answer:ident;)*) => {
        $(
            impl Method for v1::$request {
                type Answer = v1::$answer;
                const PATH: &str = concat!("/sealroom.v1.Attestation/", stringify!($name));
            }

            impl Dated for v1::$answer {
                fn date(&self) -> i64 {
                    self.date
                }
            }
        )*

        #[test]
        fn the_methods_are_the_contracts() {
            let contract = include_str!("../../../../proto/contracts/sealroom/v1/attestation.proto");
            let declared = contract.lines().filter_map(|line| line.trim().strip_prefix("rpc "));
            let own = [$(concat!(
                stringify!($name), "(", stringify!($request), ") returns (", stringify!($answer), ");"
            )),*];
            assert_eq!(Vec::from_iter(declared), own);
        }
    };
}

methods! {
    Enrol(EnrolRequest) -> EnrolResponse;
    Admit(AdmitRequest) -> AdmitResponse;
    RefreshSecrets(RefreshSecretsRequest) -> RefreshSecretsResponse;
    IssueIdentity(IssueIdentityRequest) -> IssueIdentityResponse;
    IssueJwtSvid(IssueJwtSvidRequest) -> IssueJwtSvidResponse;
    AdmitPeer(AdmitPeerRequest) -> AdmitPeerResponse;
    ConfirmPeer(ConfirmPeerRequest) -> ConfirmPeerResponse;
    Decide(DecideRequest) -> DecideResponse;
    Redact(RedactRequest) -> RedactResponse;
    TakeLabels(TakeLabelsRequest) -> TakeLabelsResponse;
    OpenWorkspace(OpenWorkspaceRequest) -> OpenWorkspaceResponse;
    CloseWorkspace(CloseWorkspaceRequest) -> CloseWorkspaceResponse;
    CommitWorkspace(CommitWorkspaceRequest) -> CommitWorkspaceResponse;
    Watch(WatchRequest) -> WatchResponse;
    Finish(FinishRequest) -> FinishResponse;
    GetDate(GetDateRequest) -> GetDateResponse;
}

#[derive(Clone)]
pub(super) struct Client(pub(super) Transport);

impl Client {
    pub(super) async fn ask<M: Method>(self, request: &M) -> Result<M::Answer, Status> {
        let answer = self.exchange(M::PATH, request.encode_to_vec().into()).await?;
        M::Answer::decode(answer).map_err(|error| Status::internal(error.to_string()))
    }

    async fn exchange(self, path: &'static str, request: Bytes) -> Result<Bytes, Status> {
        let mut grpc = Grpc::new(self.0).max_decoding_message_size(MAX_ANSWER_BYTES);
        grpc.ready().await.map_err(Status::from_error)?;
        let answer = grpc.unary(Request::new(request), PathAndQuery::from_static(path), Encoded);
        Ok(answer.await?.into_inner())
    }
}

/// Passes on messages that are already encoded.
struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
