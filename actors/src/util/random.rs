//! Randomness from the operating system.

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has a source of randomness");
    bytes
}

/// 256 random bits as hex digits, for keys, session ids and other handles that must not be guessed.
pub fn random_token() -> String {
    hex::encode(random::<32>())
}
