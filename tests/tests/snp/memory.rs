//! A guest validates its RAM as it uses it.

use std::collections::BTreeSet;

use sealroom_fake_amd::Product;
use sealroom_snp_model::tap::Source;
use sealroom_tests::snp::SnpStack;

use crate::default_image;

fn stack() -> Option<SnpStack> {
    let stack = SnpStack::up(Product::Genoa)?;
    stack.create_workload("work", &default_image(), &[]);
    Some(stack)
}

#[test]
fn a_guest_of_4_gib_starts_on_a_sixteenth_of_its_pages() {
    let Some(stack) = stack() else { return };
    let pages = stack.pages_validated("work", "4G");
    assert!((1..=(1 << 20) / 16).contains(&pages), "{pages}");
}

#[test]
fn a_guest_that_fills_its_odd_sized_ram_validates_each_page_once() {
    let Some(stack) = stack() else { return };
    // Reading the root fills the page cache.
    let fill = "head -c 90M /dev/zero >a; cat /usr/lib/x86_64-linux-gnu/*.so* | wc -c; wc -c <a";
    let run = ["run", "--workload", "work", "--memory", "257M", "--", "sh", "-c", fill];
    assert!(stack.run(&run).ok().ends_with(&(90 << 20).to_string()));
    let addresses = &stack.tapped()[&Source::Validations];
    let (addresses, _) = addresses.as_chunks::<8>();
    let distinct = BTreeSet::from_iter(addresses).len();
    // Linux itself shares 2 MiB and a GHCB or two as it starts, and then takes those back.
    assert!(addresses.len() <= distinct + 514, "{} of {distinct}", addresses.len());
    assert!(distinct > 40_000, "{distinct}");
}
