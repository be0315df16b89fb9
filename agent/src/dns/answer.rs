//! Rewrites the records of a site's response. A site is trusted only with its own names and its own addresses.

use std::net::IpAddr;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::svcb::{SVCB, SvcParamKey, SvcParamValue};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};
use nat_core::SiteId;

use super::zones::{Reverse, Zones};

/// No more CNAMEs are followed. This also ends a loop.
const MAX_CNAMES: usize = 16;
/// LOC, SPF and URI. They are passed on unread, since they have no field for an address or a name.
const OPAQUE_TYPES: [u16; 3] = [29, 99, 256];

/// Fills `reply` with what `site` may say about `asked`.
pub(super) fn forward(zones: &Zones, site: SiteId, asked: &Name, response: Message, reply: &mut Message) {
    let is_own = |name: &Name| zones.belongs_to(name, site);
    let leads_astray = |record: &Record| target(record).is_some_and(|name| zones.belongs_to_another(name, site));
    let rewrite =
        |record| rewrite(record, |address| zones.translate(site, address)).filter(|record| !leads_astray(record));

    let mut name = asked;
    for cname in cname_chain(&response.answers, asked) {
        reply.answers.extend(rewrite(cname.record.clone()));
        name = cname.target;
        if !is_own(name) {
            // Whether the target exists is not for this site to say.
            reply.metadata.response_code = ResponseCode::NoError;
            return;
        }
    }
    let last = response.answers.iter().filter(|record| record.name == *name && !record.record_type().is_cname());
    reply.answers.extend(last.cloned().filter_map(rewrite));

    // NS records are left out here: a resolver that followed them would get real addresses.
    let authorities = response.authorities.into_iter().filter(|record| record.record_type().is_soa());
    reply.authorities.extend(authorities.filter(|record| is_own(&record.name)).filter_map(rewrite));
    reply
        .additionals
        .extend(response.additionals.into_iter().filter(|record| is_own(&record.name)).filter_map(rewrite));
}

/// Fills `reply` with the PTR records of the real address, under the name `asked`.
///
/// A CNAME, as in classless delegation (RFC 2317), leads to a name that holds the real address. So it is followed and
/// left out.
pub(super) fn reverse(reverse: &Reverse, asked: &Name, response: Message, reply: &mut Message) {
    let renamed = |record: &Record, name: &Name| Record::from_rdata(name.clone(), record.ttl, record.data.clone());
    let chain = cname_chain(&response.answers, &reverse.real_name);
    let name = chain.last().map_or(&reverse.real_name, |cname| cname.target);

    let pointers = response.answers.iter().filter(|record| record.name == *name && is_of_type(record, RecordType::PTR));
    reply.answers.extend(pointers.map(|record| renamed(record, asked)));
    // A resolver caches a negative answer only if it has the SOA record of a zone around the name.
    let soa = response.authorities.iter().find(|record| is_of_type(record, RecordType::SOA));
    reply.authorities.extend(soa.map(|record| renamed(record, &reverse.zone)));
}

struct Cname<'a> {
    record: &'a Record,
    target: &'a Name,
}

/// The CNAME records that lead on from `name`, in order, and each at most once.
fn cname_chain<'a>(records: &'a [Record], mut name: &'a Name) -> Vec<Cname<'a>> {
    let mut chain: Vec<Cname> = Vec::new();
    while chain.len() < MAX_CNAMES && !chain.iter().any(|cname| cname.record.name == *name) {
        let next = records.iter().find_map(|record| match &record.data {
            RData::CNAME(target) if record.name == *name && record.dns_class == DNSClass::IN => {
                Some(Cname { record, target })
            }
            _ => None,
        });
        let Some(cname) = next else { break };
        name = cname.target;
        chain.push(cname);
    }
    chain
}

/// The name that a client would dial next.
fn target(record: &Record) -> Option<&Name> {
    match &record.data {
        RData::CNAME(name) => Some(name),
        RData::NS(name) => Some(name),
        RData::MX(mx) => Some(&mx.exchange),
        RData::SRV(srv) => Some(&srv.target),
        RData::NAPTR(naptr) => Some(&naptr.replacement),
        RData::SVCB(service) => Some(&service.target_name),
        RData::HTTPS(https) => Some(&https.0.target_name),
        _ => None,
    }
}

fn is_of_type(record: &Record, kind: RecordType) -> bool {
    record.dns_class == DNSClass::IN && record.record_type() == kind
}

/// The record as a client may see it, if at all.
fn rewrite(mut record: Record, translate: impl Fn(IpAddr) -> Option<IpAddr>) -> Option<Record> {
    let address_record = |address| match address {
        IpAddr::V4(address) => RData::A(address.into()),
        IpAddr::V6(address) => RData::AAAA(address.into()),
    };
    match &mut record.data {
        RData::A(real) => record.data = address_record(translate(real.0.into())?),
        RData::AAAA(real) => record.data = address_record(translate(real.0.into())?),
        RData::SVCB(service) => remove_address_hints(service),
        RData::HTTPS(https) => remove_address_hints(&mut https.0),
        RData::CAA(_)
        | RData::CERT(_)
        | RData::CNAME(_)
        | RData::HINFO(_)
        | RData::MX(_)
        | RData::NAPTR(_)
        | RData::NS(_)
        | RData::OPENPGPKEY(_)
        | RData::PTR(_)
        | RData::SMIMEA(_)
        | RData::SOA(_)
        | RData::SRV(_)
        | RData::SSHFP(_)
        | RData::TLSA(_)
        | RData::TXT(_) => {}
        RData::Unknown { code, .. } if OPAQUE_TYPES.contains(&u16::from(*code)) => {}
        // DNSSEC's records would not match the rewritten ones, and any other type may hold an address.
        _ => return None,
    }
    (record.dns_class == DNSClass::IN).then_some(record)
}

/// Without hints, a client looks up the target's A and AAAA records.
fn remove_address_hints(service: &mut SVCB) {
    let is_hint = |key: &SvcParamKey| matches!(key, SvcParamKey::Ipv4Hint | SvcParamKey::Ipv6Hint);
    service.svc_params.retain_mut(|(key, value)| match value {
        SvcParamValue::Mandatory(mandatory) => {
            mandatory.0.retain(|key| !is_hint(key));
            !mandatory.0.is_empty()
        }
        _ => !is_hint(key),
    });
}
