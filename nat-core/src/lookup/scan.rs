//! The table for a few ranges: compares an address with all of them, without a branch.

use std::net::Ipv4Addr;

use super::{Rule, one_by_one, word};

/// Unused places have a flip of zero.
#[derive(Clone, Debug)]
#[repr(align(16))]
pub(crate) struct Scan<const N: usize> {
    pub(super) masks: [u32; N],
    pub(super) networks: [u32; N],
    /// A nested range's entry also undoes those of the ranges around it. So the XOR of all that match is the flip of
    /// the longest, in whatever order they are compared.
    pub(super) flips: [u32; N],
}

impl<const N: usize> Scan<N> {
    /// `rules` are distinct, at most `N`, and the shortest prefix comes first.
    pub(super) fn new(rules: &[Rule]) -> Self {
        let mut scan = Scan { masks: [0; N], networks: [0; N], flips: [0; N] };
        for (index, rule) in rules.iter().enumerate() {
            let network = word(rule.from.network());
            scan.flips[index] = rule.flip() ^ scan.flip(network);
            scan.masks[index] = word(rule.from.netmask());
            scan.networks[index] = network;
        }
        scan
    }

    #[inline(always)]
    pub(super) fn flip(&self, word: u32) -> u32 {
        let mut flip = 0;
        for index in 0..N {
            flip ^= self.flips[index] & u32::from(word & self.masks[index] == self.networks[index]).wrapping_neg();
        }
        flip
    }

    pub(super) fn batch(&self, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = super::x86::Simd::available().next() {
            return simd.batch(self, input, output);
        }
        self.portable_batch(input, output);
    }

    #[inline]
    pub(super) fn portable_batch(&self, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
        one_by_one(input, output, |word| self.flip(word));
    }
}

#[cfg(test)]
mod tests {
    use ipnet::Ipv4Net;

    use super::*;

    /// Ranges of every length around one address, so that many nest.
    fn rules(rng: &mut fastrand::Rng, count: usize, centre: u32) -> Vec<Rule> {
        let mut rule = |_| {
            let length = rng.u8(1..=32);
            let net = |bits: u32| Ipv4Net::new_assert(bits.into(), length).trunc();
            Rule { from: net(centre ^ rng.u32(..) >> rng.u32(0..32)), to: net(rng.u32(..)) }
        };
        let mut rules: Vec<_> = (0..count).map(&mut rule).collect();
        rules.sort_by_key(|rule| (rule.from.prefix_len(), rule.from));
        rules.dedup_by_key(|rule| rule.from);
        rules
    }

    fn model(rules: &[Rule], address: Ipv4Addr) -> Ipv4Addr {
        let longest =
            rules.iter().filter(|rule| rule.from.contains(&address)).max_by_key(|rule| rule.from.prefix_len());
        longest.map_or(address, |rule| rule.to.network() | (address & rule.from.hostmask()))
    }

    fn check_every_path<const N: usize>(rng: &mut fastrand::Rng, length: usize) {
        let (centre, count) = (rng.u32(..), rng.usize(0..=N));
        let rules = rules(rng, count, centre);
        let scan = Scan::<N>::new(&rules);
        let input: Vec<Ipv4Addr> = (0..length).map(|_| (centre ^ rng.u32(..) >> rng.u32(0..32)).into()).collect();
        let expected: Vec<_> = input.iter().map(|&address| model(&rules, address)).collect();
        let check = |path: &str, run: &dyn Fn(&mut [Ipv4Addr])| {
            let mut output = vec![Ipv4Addr::UNSPECIFIED; length];
            run(&mut output);
            assert_eq!(output, expected, "{path} with {rules:?}");
        };
        check("portable", &|output| scan.portable_batch(&input, output));
        #[cfg(target_arch = "x86_64")]
        for simd in crate::lookup::x86::Simd::available() {
            check(&format!("{simd:?}"), &|output| simd.batch(&scan, &input, output));
        }
    }

    #[test]
    fn every_path_of_this_cpu_agrees_with_the_model_at_every_length() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in (0..100).cycle().take(1000) {
            check_every_path::<4>(&mut rng, length);
            check_every_path::<8>(&mut rng, length);
        }
    }
}
