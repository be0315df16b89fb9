//! The output is a sound capture as long as the sound part of the input, however a pipe splits that.
#![no_main]

use std::io::Read;

use twinat::translate::capture::{Capture, Summary};
use twinat_fuzz::{Pipe, TRANSLATOR};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = rewritten(bytes);
    assert_eq!(rewritten(Pipe { bytes, piece: bytes.len() as u8 % 64 }), whole);
    let Some((output, summary)) = whole else { return };
    assert_eq!(output.len() as u64, summary.bytes);
    assert_eq!(output.len() == bytes.len(), summary.damage.is_none());
    assert_eq!(bytes.starts_with(&output), summary.rewritten == 0);

    let (_, again) = rewritten(&output[..]).unwrap();
    assert_eq!((again.packets, again.rewritten, again.damage), (summary.packets, 0, None));
});

fn rewritten(input: impl Read) -> Option<(Vec<u8>, Summary)> {
    let mut output = Vec::new();
    let summary = Capture::open(input).ok()?.rewrite(TRANSLATOR.address_plan(), &mut output, |_| {}).unwrap();
    Some((output, summary))
}
