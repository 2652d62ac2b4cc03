//! The attester's entry point.
#![forbid(unsafe_code)]

use zeroizing_alloc::ZeroAlloc;

/// Secrets also pass through the buffers of TLS and HTTP/2, which do not wipe themselves.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<std::alloc::System> = ZeroAlloc(std::alloc::System);

fn main() -> std::process::ExitCode {
    sealroom_attester::run()
}
