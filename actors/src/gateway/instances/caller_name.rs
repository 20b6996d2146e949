//! `${caller:name}` in a server's arguments, variables and working folder.

use std::os::unix::fs::DirBuilderExt;

use crate::gateway::Address;
use crate::util::process::Program;

/// Marks the place of the name in a [`Program`]. No argument can hold a NUL, so no expanded variable can pass for it.
pub const CALLER_NAME: &str = "\0caller:name\0";
/// The name of the copy that only lists. No principal's name becomes this.
pub(super) const NOBODY: &str = "_catalog";
const MAX_PLAIN_BYTES: usize = 64;

/// Returns a name that is safe as a path segment or an argument, and that differs for different principals.
pub(in crate::gateway) fn of(principal: &str) -> String {
    let is_safe = |letter: char| letter.is_ascii_alphanumeric() || "-_.@".contains(letter);
    let starts_well = principal.starts_with(|first: char| first.is_ascii_alphanumeric());
    if starts_well && principal.len() <= MAX_PLAIN_BYTES && principal.chars().all(is_safe) {
        return principal.into();
    }
    format!("_{}", &blake3::hash(principal.as_bytes()).to_hex()[..32])
}

fn is_in_folder(program: &Program) -> bool {
    program.cwd.as_ref().is_some_and(|folder| folder.to_string_lossy().contains(CALLER_NAME))
}

pub(super) fn is_in(address: &Address) -> bool {
    let Address::Child(program) = address else { return false };
    is_in_folder(program) || program.args.iter().chain(program.env.values()).any(|text| text.contains(CALLER_NAME))
}

/// Also creates a working folder that is named after the caller.
pub(super) fn fill_in(address: &Address, name: &str) -> Result<Address, String> {
    let Address::Child(program) = address else { return Ok(address.clone()) };
    let mut own = program.clone();
    own.args.iter_mut().chain(own.env.values_mut()).for_each(|text| *text = text.replace(CALLER_NAME, name));
    if let Some(folder) = own.cwd.as_mut().filter(|_| is_in_folder(program)) {
        *folder = folder.to_string_lossy().replace(CALLER_NAME, name).into();
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        created.map_err(|error| format!("its working folder {} cannot be created: {error}", folder.display()))?;
    }
    if let Some(confinement) = &mut own.confinement {
        confinement.caller = Some(name.into());
        for path in confinement.read.iter_mut().chain(&mut confinement.write) {
            if let Some(text) = path.to_str().filter(|text| text.contains(CALLER_NAME)) {
                *path = text.replace(CALLER_NAME, name).into();
                // If this fails, the jail reports that the folder is missing.
                let _ = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
            }
        }
    }
    Ok(Address::Child(own))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_is_one_plain_path_segment_of_its_own(one in "[a./ _é$-]{0,4}|_catalog", other in "[a./ _é$-]{0,4}") {
            let name = of(&one);
            prop_assert!(!name.is_empty() && !name.starts_with(['.', '-']) && !name.contains(['/', ' ', '$']));
            prop_assert!(name != NOBODY && (name == of(&other)) == (one == other));
        }
    }
}
