//! Links the boot stub (the image's firmware) as a flat file, with no C runtime.

fn main() {
    println!("cargo::rerun-if-changed=stub.ld");
    for argument in [
        "-nostartfiles",
        "-nostdlib",
        "-static",
        "-no-pie",
        "-Wl,--build-id=none,--oformat=binary,--script=stub.ld",
    ] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
