//! Only digits change, no alias is left, and the way that a pipe splits the text makes no difference.
#![no_main]

use std::io::Read;

use twinat::translate::text::filter;
use twinat_fuzz::{Pipe, TRANSLATOR};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (output, replaced) = filtered(bytes);
    assert_eq!(output == bytes, replaced == 0);
    let other = |byte: &&u8| !byte.is_ascii_digit();
    assert!(output.iter().filter(other).eq(bytes.iter().filter(other)));
    assert_eq!(filtered(&output[..]).1, 0);
    assert_eq!(filtered(Pipe { bytes, piece: bytes.len() as u8 % 32 }), (output, replaced));
});

fn filtered(input: impl Read) -> (Vec<u8>, u64) {
    let mut output = Vec::new();
    let replaced = filter(TRANSLATOR.address_plan(), input, &mut output).unwrap().replaced;
    (output, replaced)
}
