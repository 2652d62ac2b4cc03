//! Files with OVMF's tables and none of its code.

/// The GUIDs as they are stored.
const FOOTER: u128 = 0xde82_b596_b21f_f745_baea_a366_c55a_082d;
pub(crate) const METADATA: u128 = 0x6665_88dc_4a98_9847_a75e_5585_a7bf_67cc;
pub(crate) const RESET_BLOCK: u128 = 0xde71_f700_7e1a_cb4f_890e_68c7_7e2f_b44e;
pub(crate) const HASH_TABLE: u128 = 0x1f37_5572_3b3a_044b_927b_1da6_efa8_d454;

#[derive(Debug, Clone)]
pub(crate) struct Blueprint {
    /// The pages before the last one, which starts with the metadata.
    pub(crate) code: Vec<u8>,
    /// The address, size and type of each.
    pub(crate) sections: Vec<[u32; 3]>,
    /// The GUID and first word of each.
    pub(crate) entries: Vec<(u128, u32)>,
}

impl Blueprint {
    pub(crate) fn new(sections: Vec<[u32; 3]>, hash_table: u32, reset_address: u32) -> Self {
        let entries =
            vec![(METADATA, 4096), (RESET_BLOCK, reset_address), (HASH_TABLE, hash_table)];
        Self { code: Vec::new(), sections, entries }
    }

    /// One section of each type.
    pub(crate) fn usual() -> Self {
        let sections = [1, 2, 3, 4, 0x10].map(|kind| [0x80_0000 + kind * 4096, 4096, kind]);
        Self::new(sections.into(), 0x81_0c00, 0x80_b004)
    }

    pub(crate) fn build(&self) -> Vec<u8> {
        let count = u32::try_from(self.sections.len()).unwrap();
        let mut file = [&self.code[..], b"ASEV"].concat();
        let words = [&[16 + 12 * count, 1, count], self.sections.as_flattened()].concat();
        file.extend(words.into_iter().flat_map(u32::to_le_bytes));

        let entry = |guid: u128, data: &[u8]| {
            let size = u16::try_from(data.len() + 18).unwrap();
            [data, &size.to_le_bytes(), &guid.to_be_bytes()].concat()
        };
        let entries = self.entries.iter();
        let entries = entries.flat_map(|(guid, word)| {
            entry(*guid, [*word, 0x400].map(u32::to_le_bytes).as_flattened())
        });
        let table = entry(FOOTER, &entries.collect::<Vec<_>>());
        file.resize(self.code.len() + 4096 - 32 - table.len(), 0xff);
        file.extend(table);
        file.extend([0x90; 32]);
        file
    }
}
