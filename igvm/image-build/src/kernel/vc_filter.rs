//! Wraps `igvm/stub/src/vc_filter.s` as a module for a packaged kernel. Under SEV-SNP, it runs before Linux's
//! handler of the #VC exception, which would hand a workload's registers to the host.
//!
//! That code uses nothing of the kernel's, so it needs neither headers nor a compiler. What the
//! module loader checks is taken from a module of the same kernel.

use std::io;

use object::read::elf::ElfFile64;
use object::write::{Object, Relocation, StandardSection, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, LittleEndian, Object as _, ObjectSection, ObjectSymbol,
    RelocationFlags, RelocationTarget, SectionKind, SymbolFlags, SymbolKind, SymbolScope,
};
use sealroom_guest_contract::SNP_MODULES;

use super::Module;
use crate::error::invalid;

const NAME: &str = "vc_filter";
const INIT: &str = "init_module";
/// Holds a `struct module`.
const THIS_MODULE: &str = ".gnu.linkonce.this_module";
/// The checksums of the kernel's interfaces, in their old form and in that of Linux 6.14.
const VERSIONS: [&str; 3] = ["__versions", "__version_ext_crcs", "__version_ext_names"];
/// In a `struct module`, the name follows a state and a list head.
const NAME_OFFSET: usize = 24;

type Template<'a> = ElfFile64<'a, LittleEndian>;

/// `modules` are the kernel's own. Those for SEV-SNP load before this one.
pub(super) fn module(code: &[u8], modules: &[Module]) -> io::Result<Module> {
    let mut templates = modules.iter().filter_map(|it| Template::parse(&it.code[..]).ok());
    let (template, init_offset) = templates
        .find_map(|template| init_offset(&template).map(|offset| (template, offset)))
        .ok_or_else(|| invalid("expected a kernel module with an init function"))?;
    let section = |name| template.section_by_name(name).and_then(|it| it.data().ok());

    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let text = object.section_id(StandardSection::Text);
    object.append_section_data(text, code, 16);
    let init = object.add_symbol(Symbol {
        name: INIT.into(),
        value: 0,
        size: code.len() as u64,
        kind: SymbolKind::Text,
        scope: SymbolScope::Dynamic,
        weak: false,
        section: SymbolSection::Section(text),
        flags: SymbolFlags::None,
    });
    let mut add = |name: &str, kind, bytes: &[u8]| {
        let id = object.add_section(Vec::new(), name.into(), kind);
        object.append_section_data(id, bytes, 64);
        id
    };

    let mut fields = section(".modinfo").unwrap_or_default().split(|byte| *byte == 0);
    let vermagic = fields.find(|field| field.starts_with(b"vermagic="));
    let vermagic = vermagic.ok_or_else(|| invalid("expected a kernel module with a vermagic"))?;
    let own = format!("\0name={NAME}\0license=Apache-2.0\0retpoline=Y\0depends=\0");
    add(".modinfo", SectionKind::ReadOnlyData, &[vermagic, own.as_bytes()].concat());
    for name in VERSIONS {
        section(name).map(|bytes| add(name, SectionKind::ReadOnlyData, bytes));
    }

    let mut this_module = vec![0; section(THIS_MODULE).unwrap_or_default().len()];
    let name = this_module.get_mut(NAME_OFFSET..NAME_OFFSET + NAME.len());
    name.ok_or_else(|| invalid("expected a whole struct module"))?.copy_from_slice(NAME.as_bytes());
    let this_module = add(THIS_MODULE, SectionKind::Data, &this_module);
    let flags = RelocationFlags::Elf { r_type: object::elf::R_X86_64_64 };
    let relocation = Relocation { offset: init_offset, symbol: init, addend: 0, flags };
    object.add_relocation(this_module, relocation).map_err(io::Error::other)?;
    Ok(Module {
        path: format!("{SNP_MODULES}/{:03}-{NAME}.ko", modules.len()),
        code: object.write().map_err(io::Error::other)?,
    })
}

/// Where this kernel's `struct module` has the address of the init function.
fn init_offset(template: &Template<'_>) -> Option<u64> {
    let init = RelocationTarget::Symbol(template.symbol_by_name(INIT)?.index());
    let mut relocations = template.section_by_name(THIS_MODULE)?.relocations();
    relocations.find(|(_, relocation)| relocation.target() == init).map(|(offset, _)| offset)
}
