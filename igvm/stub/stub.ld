/* The part in RAM, padded to its fixed size, then the reset page. entry.s defines the bounds. */
ENTRY(protected_mode)

SECTIONS {
    .stub stub_start : {
        KEEP(*(.magic))
        KEEP(*(.vc_filter))
        *(.text .text.*)
        *(.rodata .rodata.*)
        *(.data.rel.ro .data.rel.ro.* .got .got.*)
    } =0
    .data : { *(.data .data.* .bss .bss.*) }
    ASSERT(SIZEOF(.data) == 0, "the stub has no variables outside its stack")
    ASSERT(. <= stub_end, "the stub has outgrown its pages")

    .reset stub_end : { KEEP(*(.reset)) }

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table .gcc_except_table.* .note .note.* .comment) }
}
