//! The typed detail of a gRPC status.

use prost::Message;
use prost_types::Any;
use tonic::{Code, Status};

use crate::v1::{MissingResource, Resource};

const MISSING_RESOURCE: &str = "type.googleapis.com/sealroom.v1.MissingResource";

/// `google.rpc.Status`, which stock gRPC clients expect as the details of a status.
#[derive(Message)]
struct Details {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

impl Resource {
    /// A `NOT_FOUND` status which says that a resource of this kind is missing.
    pub fn not_found(self, message: String) -> Status {
        let detail = Any {
            type_url: MISSING_RESOURCE.to_owned(),
            value: MissingResource { kind: self.into() }.encode_to_vec(),
        };
        let details = Details {
            code: Code::NotFound.into(),
            message: message.clone(),
            details: vec![detail],
        };
        Status::with_details(Code::NotFound, message, details.encode_to_vec().into())
    }

    /// The reverse of [`Self::not_found`]. `None` if the status names no kind.
    pub fn missing_in(status: &Status) -> Option<Self> {
        let details = Details::decode(status.details()).ok()?.details;
        let detail = details.iter().find(|it| it.type_url == MISSING_RESOURCE)?;
        let kind = MissingResource::decode(&*detail.value).ok()?.kind();
        (kind != Self::Unspecified).then_some(kind)
    }
}
