//! gRPC over one authenticated connection, behind one gate.
