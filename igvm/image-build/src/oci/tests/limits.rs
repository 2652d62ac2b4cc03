//! Images that ask for too much.

use serde_json::json;

use super::fixtures::*;
use crate::oci::limits::Limits;

const SMALL: Limits = Limits { bytes: 200_000, free_bytes: 20_000, ratio: 2, members: 30 };

fn unpack_small(layout: &Layout) -> Result<Vec<String>, String> {
    unpack_from(&layout.folder(), None, &SMALL)
}

#[test]
fn a_compression_bomb_is_refused_in_a_layer_and_around_one() {
    let layers = [tar(&[(Regular, "a", &"\0".repeat(100_000))])];
    let plain = Layout::of(&layers);
    assert_eq!(unpack_small(&plain).unwrap().len(), 1);
    for compress in [gzip, zstd] {
        let layout = Layout::with(&config(&layers), &[compress(&layers[0])]);
        assert_refused(unpack_small(&layout), "bytes of uncompressed layers");
        let archive = plain.beside(&compress(&plain.packed()));
        assert_refused(unpack_from(&archive, None, &SMALL), "bytes in the archive");
    }
}

#[test]
fn a_repeated_layer_earns_nothing_and_the_total_is_capped() {
    let layer = tar(&[(Regular, "a", &"a".repeat(30_000))]);
    let repeated = |count| unpack_small(&Layout::of(&vec![layer.clone(); count]));
    assert_eq!(repeated(2).unwrap().len(), 1);
    assert_refused(repeated(3), "bytes of uncompressed layers");
    assert_refused(repeated(7), "at most 200000 bytes of stored layers");
    let large = tar(&[(Regular, "a", &"a".repeat(110_000)), (Link, "b", "a")]);
    assert_refused(unpack_small(&Layout::of(&[large])), "at most 200000 bytes of files");
}

#[test]
fn hard_links_and_holes_count_in_full() {
    let content = "a".repeat(10_000);
    let mut entries = vec![(Regular, "a", &*content)];
    entries.extend([(Link, "b", "a"); 9]);
    assert_refused(unpack_small(&Layout::of(&[tar(&entries)])), "bytes of files");
    assert_refused(unpack_small(&Layout::of(&[sparse(30_000)])), "bytes of files");
}

#[test]
fn members_count_across_layers_with_the_folders_that_they_imply() {
    let layer = tar(&[(Regular, "a", ""); 15]);
    assert_eq!(unpack_small(&Layout::of(&vec![layer.clone(); 2])).unwrap(), ["/a = "]);
    assert_refused(unpack_small(&Layout::of(&vec![layer; 3])), "at most 30 files");
    let deep = tar(&[(Regular, &format!("{}a", "a/".repeat(30)), "")]);
    assert_refused(unpack_small(&Layout::of(&[deep])), "at most 30 files");

    let layout = Layout::empty();
    let archive = layout.beside(&tar(&[(Directory, "a", "")]).repeat(16_385));
    assert_refused(unpack_from(&archive, None, &SMALL), "at most 16384 members");
}

#[test]
fn paths_and_headers_are_bounded() {
    let deep = |depth: usize| format!("{}a", "a/".repeat(depth - 1));
    assert_eq!(stack(&[&[(Regular, &deep(128), "")]]).unwrap().len(), 128);
    let long = "a".repeat(2049);
    let huge = "a".repeat(128 << 10);
    let winding = "b/../".repeat(300);
    let cases: [(&[Entry<'_>], &str); 7] = [
        (&[(Regular, &deep(129), "")], "at most 128 names"),
        (&[(Symlink, "b", &deep(128)), (Regular, "b/c", "")], "at most 128 names"),
        (&[(Regular, &long, "")], "at most 2048 bytes"),
        (&[(Symlink, "a", &long)], "at most 2048 bytes"),
        (&[(Regular, &huge, "")], "bytes of headers"),
        (&[(EntryType::XGlobalHeader, "a", ""); 257], "bytes of headers"),
        (&[(Symlink, "a", &winding), (Regular, "a/a/c", "")], "more than 512 names"),
    ];
    for (entries, complaint) in cases {
        assert_refused(stack(&[entries]), complaint);
    }
}

#[test]
fn documents_are_bounded() {
    assert_refused(Layout::of(&vec![Vec::new(); 129]).unpack(), "at most 128 layers");

    let layout = Layout::empty();
    let index = |entries: Vec<_>| layout.document(INDEX, &json!({"manifests": entries}));
    let nested =
        |depth| (0..depth).fold(layout.manifest(&config(&[]), &[]), |it, _| index(vec![it]));
    layout.list(&[nested(8)]);
    assert_eq!(layout.unpack(), Ok(Vec::new()));
    layout.list(&[nested(9)]);
    assert_refused(layout.unpack(), "at most 8 nested indexes");
    layout.list(&[(0..7).fold(index(Vec::new()), |it, _| index(vec![it; 50]))]);
    assert_refused(layout.unpack(), "at most 256 indexes and manifests");

    layout.write("index.json", &vec![b' '; (4 << 20) + 1]);
    assert_refused(layout.unpack(), "index.json: expected at most 4194304 bytes of JSON");
}

#[test]
fn a_zstd_frame_cannot_ask_for_endless_memory() {
    // An empty frame with a window of 2^(10 + exponent) bytes.
    let frame = |exponent: u8| vec![0x28, 0xb5, 0x2f, 0xfd, 0, exponent << 3, 1, 0, 0];
    let unpack = |exponent| Layout::with(&config(&[Vec::new()]), &[frame(exponent)]).unpack();
    assert_eq!(unpack(17), Ok(Vec::new()));
    assert_refused(unpack(18), "zstd: ");
}
