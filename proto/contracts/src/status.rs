//! The typed detail of a gRPC status.

use prost::Message;
use prost_types::Any;
use tonic::{Code, Status};

use crate::v1::{FileFailure, FileFault, MissingResource, Resource};

const MISSING_RESOURCE: &str = "type.googleapis.com/sealroom.v1.MissingResource";
const FILE_FAILURE: &str = "type.googleapis.com/sealroom.v1.FileFailure";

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

fn with_detail(code: Code, message: String, type_url: &str, detail: &impl Message) -> Status {
    let detail = Any { type_url: type_url.to_owned(), value: detail.encode_to_vec() };
    let details = Details { code: code.into(), message: message.clone(), details: vec![detail] };
    Status::with_details(code, message, details.encode_to_vec().into())
}

fn detail_of<T: Message + Default>(status: &Status, type_url: &str) -> Option<T> {
    let details = Details::decode(status.details()).ok()?.details;
    T::decode(&*details.iter().find(|it| it.type_url == type_url)?.value).ok()
}

impl Resource {
    /// A `NOT_FOUND` status which says that a resource of this kind is missing.
    pub fn not_found(self, message: String) -> Status {
        with_detail(
            Code::NotFound,
            message,
            MISSING_RESOURCE,
            &MissingResource { kind: self.into() },
        )
    }

    /// The reverse of [`Self::not_found`]. `None` if the status names no kind.
    pub fn missing_in(status: &Status) -> Option<Self> {
        let kind = detail_of::<MissingResource>(status, MISSING_RESOURCE)?.kind();
        (kind != Self::Unspecified).then_some(kind)
    }
}

impl FileFault {
    /// The status of a file call that failed in this way.
    pub fn status(self, message: String) -> Status {
        let code = match self {
            Self::NotFound => Code::NotFound,
            Self::Exists => Code::AlreadyExists,
            Self::Denied => Code::PermissionDenied,
            Self::Other | Self::NoSpace | Self::IsFolder | Self::NotFolder => {
                Code::FailedPrecondition
            }
        };
        with_detail(code, message, FILE_FAILURE, &FileFailure { fault: self.into() })
    }

    /// The reverse of [`Self::status`]. `None` if the status is not about a file.
    pub fn found_in(status: &Status) -> Option<Self> {
        detail_of::<FileFailure>(status, FILE_FAILURE).map(|failure| failure.fault())
    }
}
