//! The sealroom.v1 gRPC contracts and their generated types.
