//! The encrypted messages between a guest and the firmware. The layouts are those of Linux's `asm/sev.h`.

use std::io;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use sealroom_fake_amd::REPORT_LEN;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Page;
use crate::firmware::Status;

const REPORT_REQUEST: u8 = 5;
const REPORT_RESPONSE: u8 = 6;
const SECRETS_VERSION: u8 = 3;
const VMPCK0_OFFSET: usize = 0x20;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Message {
    tag: [u8; 16],
    unused: [u8; 16],
    sequence: u64,
    reserved: u64,
    header: Header,
    payload: [u8; 4000],
}

/// The part that is authenticated and not encrypted.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    algorithm_version_and_size: u32,
    kind: u8,
    version: u8,
    size: u16,
    reserved: u32,
    vmpck: u8,
    unused: [u8; 35],
}

#[derive(FromBytes)]
#[repr(C)]
struct ReportRequest {
    report_data: [u8; 64],
    vmpl: u32,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct ReportResponse {
    status: u32,
    size: u32,
    reserved: [u8; 24],
    report: [u8; REPORT_LEN],
}

/// The firmware's end. Of the four keys for guest messages, it has only the first, VMPCK0.
pub(crate) struct Channel {
    vmpck: [u8; 32],
    key: LessSafeKey,
    sequence: u64,
}

fn nonce(sequence: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&sequence.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

impl Channel {
    pub(crate) fn new(vmpck: [u8; 32]) -> io::Result<Self> {
        let key = UnboundKey::new(&AES_256_GCM, &vmpck).map_err(io::Error::other)?;
        Ok(Self { vmpck, key: LessSafeKey::new(key), sequence: 0 })
    }

    pub(crate) fn secrets_page(&self) -> Page {
        let mut page = [0; _];
        page[0] = SECRETS_VERSION;
        page[VMPCK0_OFFSET..][..32].copy_from_slice(&self.vmpck);
        page
    }

    pub(crate) fn answer(
        &mut self,
        request: &Page,
        report: impl FnOnce([u8; 64], u32) -> [u8; REPORT_LEN],
    ) -> Result<Page, Status> {
        let mut message: Message = zerocopy::transmute!(*request);
        let Some(ReportRequest { report_data, vmpl }) = self.open(&message) else {
            crate::note(format_args!("the firmware cannot open a guest message"));
            return Err(Status::INVALID_PARAM);
        };
        self.sequence += 2;
        let response = ReportResponse {
            status: 0,
            size: REPORT_LEN as u32,
            reserved: [0; _],
            report: report(report_data, vmpl),
        };
        message.sequence = self.sequence;
        message.header.kind = REPORT_RESPONSE;
        message.header.size = size_of_val(&response) as u16;
        let payload = &mut message.payload[..size_of_val(&response)];
        payload.copy_from_slice(response.as_bytes());
        let header = Aad::from(message.header.as_bytes());
        let tag = self.key.seal_in_place_separate_tag(nonce(self.sequence), header, payload);
        message.tag.copy_from_slice(tag.map_err(|_| Status::INVALID_PARAM)?.as_ref());
        Ok(zerocopy::transmute!(message))
    }

    fn open(
        &self,
        Message { tag, sequence, header, payload, .. }: &Message,
    ) -> Option<ReportRequest> {
        (*sequence == self.sequence + 1 && header.kind == REPORT_REQUEST && header.vmpck == 0)
            .then_some(())?;
        let mut sealed = [payload.get(..header.size.into())?, tag].concat();
        let plain =
            self.key.open_in_place(nonce(*sequence), Aad::from(header.as_bytes()), &mut sealed);
        Some(ReportRequest::read_from_prefix(plain.ok()?).ok()?.0)
    }
}
