//! Any config file gives an error or a sound plan. A file with sites also reads back from each form that is printed.
#![no_main]

use nat_core::{SiteId, SitePlan};
use twinat::config::RawSettings;

/// Random text is hardly ever a valid file, so each input is also tried as the rest of this one.
const SEED: &str = "\
hub: noc
allow: [{from: noc, to: '*'}]
sites:
  noc: {networks: 192.168.1.0/24=10.200.1.0/24, dns-listen: '192.168.1.1:53'}
  acme:
    networks: 192.168.1.0/24";

libfuzzer_sys::fuzz_target!(|text: &str| {
    check(text);
    check(&format!("{SEED}{text}"));
});

fn check(text: &str) {
    let raw = RawSettings::from_text("", text);
    if !raw.is_sites() {
        return assert!(raw.plan().err().is_none_or(|faults| !faults.0.is_empty()));
    }
    let (raw, plan) = match raw.with_pinned_sites().and_then(|raw| raw.site_plan().map(|planned| (raw, planned.plan))) {
        Ok(planned) => planned,
        Err(faults) => return assert!(!faults.0.is_empty()),
    };
    for printed in [raw.to_config(), raw.to_json().to_string()] {
        assert_eq!(RawSettings::from_text("", &printed).site_plan().unwrap().plan.sites(), plan.sites());
    }
    for (id, site) in plan.sites().iter().enumerate().map(|(position, site)| (SiteId(position), site)) {
        for &network in &site.networks {
            assert_eq!(plan.locate(network.in_tunnel().broadcast()), Some((id, network)));
        }
        let own = plan.request_for(id);
        assert!(own.sites.len() < 2 || SitePlan::new(&own).is_ok());
    }
}
