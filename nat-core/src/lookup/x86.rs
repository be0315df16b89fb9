//! The scan over 8 or 16 addresses at once.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;
use std::net::Ipv4Addr;

use super::rule::{address, word};
use super::scan::Scan;

/// A SIMD instruction set. Only [`Simd::available`] creates one, so holding a value proves that this CPU supports it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Simd(Kind);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Avx512,
    Avx2,
}

impl Simd {
    /// The instruction sets that this CPU supports, the fastest first.
    #[inline]
    pub fn available() -> impl Iterator<Item = Simd> {
        let avx512 = is_x86_feature_detected!("avx512f").then_some(Kind::Avx512);
        let avx2 = is_x86_feature_detected!("avx2").then_some(Kind::Avx2);
        avx512.into_iter().chain(avx2).map(Simd)
    }

    pub fn batch<const N: usize>(self, scan: &Scan<N>, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
        // SAFETY: only `available` creates a `Simd`, after it has checked that the CPU supports the instructions.
        unsafe {
            match self.0 {
                Kind::Avx512 => avx512(scan, input, output),
                Kind::Avx2 => avx2(scan, input, output),
            }
        }
    }
}

#[target_feature(enable = "avx512f")]
fn avx512<const N: usize>(scan: &Scan<N>, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
    let broadcast = |words: [u32; N]| words.map(|word| _mm512_set1_epi32(word.cast_signed()));
    let (masks, networks, deltas) = (broadcast(scan.masks), broadcast(scan.networks), broadcast(scan.deltas));
    in_lanes(scan, input, output, |words| {
        // SAFETY: both types are 64 bytes, and any bits are valid in either.
        let from = unsafe { transmute::<[u32; 16], __m512i>(words) };
        let mut to = from;
        for index in 0..N {
            let hits = _mm512_cmpeq_epi32_mask(_mm512_and_si512(from, masks[index]), networks[index]);
            to = _mm512_mask_xor_epi32(to, hits, to, deltas[index]);
        }
        // SAFETY: as above.
        unsafe { transmute::<__m512i, [u32; 16]>(to) }
    });
}

#[target_feature(enable = "avx2")]
fn avx2<const N: usize>(scan: &Scan<N>, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
    let broadcast = |words: [u32; N]| words.map(|word| _mm256_set1_epi32(word.cast_signed()));
    let (masks, networks, deltas) = (broadcast(scan.masks), broadcast(scan.networks), broadcast(scan.deltas));
    in_lanes(scan, input, output, |words| {
        // SAFETY: both types are 32 bytes, and any bits are valid in either.
        let from = unsafe { transmute::<[u32; 8], __m256i>(words) };
        let mut to = from;
        for index in 0..N {
            let hits = _mm256_cmpeq_epi32(_mm256_and_si256(from, masks[index]), networks[index]);
            to = _mm256_xor_si256(to, _mm256_and_si256(hits, deltas[index]));
        }
        // SAFETY: as above.
        unsafe { transmute::<__m256i, [u32; 8]>(to) }
    });
}

/// Translates `LANES` addresses at a time, and the remainder one by one.
///
/// The memory layout of `Ipv4Addr` is not guaranteed, so each address is converted to a word instead of casting the
/// slice. The compiler still emits one load and one store for each chunk.
#[inline(always)]
fn in_lanes<const N: usize, const LANES: usize>(
    scan: &Scan<N>,
    input: &[Ipv4Addr],
    output: &mut [Ipv4Addr],
    translate: impl Fn([u32; LANES]) -> [u32; LANES],
) {
    let (input, input_rest) = input.as_chunks::<LANES>();
    let (output, output_rest) = output.as_chunks_mut::<LANES>();
    for (from, to) in input.iter().zip(output) {
        *to = translate(from.map(word)).map(address);
    }
    scan.portable_batch(input_rest, output_rest);
}
