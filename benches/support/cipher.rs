//! The speed of AES-256-GCM in a guest, which a benchmark measures by running itself there.

use std::time::Instant;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use sealroom_tests::Stack;

const FLAG: &str = "--cipher";
/// As in a TLS record.
const RECORD_BYTES: usize = 16 << 10;
const RECORDS: usize = 4096;

pub(crate) fn measure_if_asked() {
    if std::env::args().any(|argument| argument == FLAG) {
        let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &[1; 32]).unwrap());
        let mut record = vec![0; RECORD_BYTES];
        let start = Instant::now();
        for _ in 0..RECORDS {
            let _tag = key
                .seal_in_place_separate_tag(
                    Nonce::assume_unique_for_key([0; 12]),
                    Aad::empty(),
                    &mut record,
                )
                .unwrap();
        }
        println!("{}", (RECORDS * RECORD_BYTES) as f64 / start.elapsed().as_secs_f64());
        std::process::exit(0);
    }
}

/// In bytes per second.
pub(crate) fn in_guest(stack: &Stack, id: &str) -> f64 {
    stack
        .run(&[
            "sandbox",
            "cp",
            std::env::current_exe().unwrap().to_str().unwrap(),
            &format!("{id}:/tmp/bench"),
        ])
        .ok();
    super::median(
        (0..3)
            .map(|_| stack.sandbox("exec", id, &["--", "/tmp/bench", FLAG]).ok().parse().unwrap())
            .collect(),
    )
}
