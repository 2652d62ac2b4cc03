//! The proxy's entry point.
#![forbid(unsafe_code)]

use zeroizing_alloc::ZeroAlloc;

/// Brokered secrets pass through the buffers of TLS and HTTP, which do not wipe themselves.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<std::alloc::System> = ZeroAlloc(std::alloc::System);

fn main() -> anyhow::Result<()> {
    // Standard error is the guest's log. A panic's message may quote the workload's data.
    std::panic::set_hook(Box::new(|panic| {
        panic.location().inspect(|location| eprintln!("panicked at {location}"));
    }));
    sealroom_proxy::run()
}
