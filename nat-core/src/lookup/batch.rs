//! Runs a scan over a batch of addresses, with the fastest instructions that this CPU has.

use std::net::Ipv4Addr;

use super::scan::Scan;

pub(super) fn scan_batch<const N: usize>(scan: &Scan<N>, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = super::x86::Simd::available().next() {
        return simd.batch(scan, input, output);
    }
    scan.portable_batch(input, output);
}

#[cfg(test)]
mod tests {
    use ipnet::Ipv4Net;

    use super::*;
    use crate::lookup::Rule;

    /// Ranges of every length around one address, so that many nest.
    fn rules(rng: &mut fastrand::Rng, count: usize, centre: u32) -> Vec<Rule> {
        let mut rule = |_| {
            let length = rng.u8(1..=32);
            let net = |bits: u32| Ipv4Net::new_assert(bits.into(), length).trunc();
            Rule { from: net(centre ^ (rng.u32(..) >> rng.u32(0..32))), to: net(rng.u32(..)) }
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
        let input: Vec<Ipv4Addr> = (0..length).map(|_| (centre ^ (rng.u32(..) >> rng.u32(0..32))).into()).collect();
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
