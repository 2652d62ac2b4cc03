//! The little that the build reads from programs and kernel modules.

use std::io;

use object::LittleEndian;
use object::elf::{EM_X86_64, FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

use crate::error::invalid;

type Header = FileHeader64<LittleEndian>;

/// Refuses a program that could not start in an initrd, which has no loader and no libraries.
pub(crate) fn require_static(program: &[u8]) -> io::Result<()> {
    let segments =
        header(program)?.program_headers(LittleEndian, program).map_err(io::Error::other)?;
    if segments.iter().any(|segment| segment.p_type(LittleEndian) == PT_INTERP) {
        return Err(invalid("expected a statically linked program, found a dynamic one"));
    }
    Ok(())
}

/// The names of the modules that must load before `module`.
pub(crate) fn module_dependencies(module: &[u8]) -> io::Result<Vec<String>> {
    let sections = header(module)?.sections(LittleEndian, module).map_err(io::Error::other)?;
    let (_, section) = sections
        .section_by_name(LittleEndian, b".modinfo")
        .ok_or_else(|| invalid("expected a kernel module, found no .modinfo section"))?;
    Ok(listed_dependencies(section.data(LittleEndian, module).map_err(io::Error::other)?))
}

fn listed_dependencies(modinfo: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(modinfo)
        .split('\0')
        .filter_map(|field| field.strip_prefix("depends="))
        .flat_map(|names| names.split_terminator(','))
        .map(str::to_owned)
        .collect()
}

fn header(file: &[u8]) -> io::Result<&Header> {
    Header::parse(file)
        .ok()
        .filter(|header| header.is_little_endian() && header.e_machine(LittleEndian) == EM_X86_64)
        .ok_or_else(|| invalid("expected an ELF file for x86-64"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An ELF header and one program header of the given type.
    fn program(machine: u16, segment: u32) -> Vec<u8> {
        let mut file = vec![0; 64 + 56];
        file[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        file[18..20].copy_from_slice(&machine.to_le_bytes());
        file[32] = 64;
        file[54] = 56;
        file[56] = 1;
        file[64..68].copy_from_slice(&segment.to_le_bytes());
        file
    }

    #[test]
    fn only_a_static_x86_64_program_can_be_init() {
        use object::elf::{EM_AARCH64, PT_LOAD};
        let whole = program(EM_X86_64, PT_LOAD);
        assert!(require_static(&whole).is_ok());
        assert!(require_static(&program(EM_X86_64, PT_INTERP)).is_err());
        assert!(require_static(&program(EM_AARCH64, PT_LOAD)).is_err());
        assert!((0..whole.len()).all(|end| require_static(&whole[..end]).is_err()));
        assert!(module_dependencies(&whole).is_err());
    }

    #[test]
    fn dependencies_come_from_their_own_field() {
        assert_eq!(listed_dependencies(b"parm=depends=x\0depends=a,b-c\0name=d\0"), ["a", "b-c"]);
        assert!(listed_dependencies(b"depends=\0").is_empty());
    }
}
