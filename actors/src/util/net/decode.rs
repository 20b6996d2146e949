//! Decodes a compressed body. Sentinel asks for none, but some servers and CDNs compress all the same.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

pub(super) struct Decoder {
    format: Format,
    pub unread: Bytes,
}

enum Format {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
    Unknown(String),
}

impl Decoder {
    pub fn of(headers: &HeaderMap) -> Option<Box<Self>> {
        let format = match &*headers.get(CONTENT_ENCODING)?.to_str().ok()?.to_ascii_lowercase() {
            "gzip" | "x-gzip" => Format::Gzip(MultiGzDecoder::new(Vec::new())),
            "deflate" => Format::Deflate(ZlibDecoder::new(Vec::new())),
            other @ ("br" | "zstd" | "compress") => Format::Unknown(other.into()),
            // Some servers put a charset here, and browsers ignore that.
            _ => return None,
        };
        Some(Box::new(Self { format, unread: Bytes::new() }))
    }

    /// Decodes a little of what is unread. The output is small too, so that the reader's size limit acts in time.
    pub fn next(&mut self) -> io::Result<Bytes> {
        const STEP_BYTES: usize = 1024;
        let input = &self.unread[..self.unread.len().min(STEP_BYTES)];
        let step = |decoder: &mut dyn Write| decoder.write(input).and_then(|taken| decoder.flush().map(|()| taken));
        let (taken, output) = match &mut self.format {
            Format::Gzip(decoder) => (step(decoder)?, decoder.get_mut()),
            Format::Deflate(decoder) => (step(decoder)?, decoder.get_mut()),
            Format::Unknown(name) => {
                return Err(io::Error::other(format!("it is in {name}; take Accept-Encoding out of the headers")));
            }
        };
        // Nothing is taken once the compressed data has ended.
        self.unread.advance(if taken == 0 { self.unread.len() } else { taken });
        Ok(std::mem::take(output).into())
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_body_decodes_in_small_steps_however_it_arrives(word in ".{1,9}", times in 1..20_000usize, size in 1..3000usize) {
            let (text, mut encoder) = (word.repeat(times), GzEncoder::new(Vec::new(), Compression::fast()));
            encoder.write_all(text.as_bytes()).unwrap();
            let mut decoder = Decoder::of(&[(CONTENT_ENCODING, "GZip".parse().unwrap())].into_iter().collect()).unwrap();
            let mut decoded = Vec::new();
            for chunk in encoder.finish().unwrap().chunks(size) {
                decoder.unread = Bytes::copy_from_slice(chunk);
                while !decoder.unread.is_empty() {
                    decoded.extend(decoder.next().unwrap());
                }
            }
            prop_assert!(decoded == text.as_bytes());
        }
    }
}
