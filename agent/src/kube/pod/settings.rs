//! A pod's settings, from its annotation, its containers' variables and its containers' names.

use std::cell::RefCell;

use nat_core::Side;
use serde_saphyr::budget::{Budget, EnforcingPolicy, check_yaml_budget};

use super::names::{API_SERVER_CONTAINER, CONFIG_ANNOTATION, VPN_SERVER_CONTAINER, VPN_SHOOT_CONTAINER_PREFIX};
use super::object::Pod;
use crate::config::{Key, Origin, RawSettings};
use crate::input::BadInput;
use crate::profile::Config;

/// The longest annotation or variable, which is room for about 1,000 ranges. There is a limit because all pods of a
/// node share one agent's memory.
const MAX_BYTES: usize = 16 << 10;

/// The annotation overrides vpn2's variables, which override the side that the containers' names imply.
pub fn config(pod: &Pod) -> Result<Config, BadInput> {
    let mut annotation = pod.config_annotation().map(from_annotation).unwrap_or_default();
    if annotation.is_sites() {
        let remedy = "give a side and its ranges, or run `twinat run` in a container of its own";
        return Err(BadInput::new(format!(
            "{CONFIG_ANNOTATION}: a pod that twinat sets up cannot be a site; {remedy}"
        )));
    }
    let keys: Vec<_> = annotation.entries().map(|(key, _)| key).collect();
    for key in keys.iter().filter(|key| key.is_process_wide()) {
        let fault = format!("{key} (in {CONFIG_ANNOTATION}): it belongs to the node agent, not to a pod; remove it");
        annotation = annotation.with_fault(fault);
    }
    let raw = annotation.over(from_variables(pod, &keys)).over(from_container_names(pod));
    if !raw.has_ranges() {
        return Err(BadInput::new(format!(
            "no container has vpn2's variables; give the side and the ranges in the annotation {CONFIG_ANNOTATION}"
        )));
    }
    Config::new(raw)
}

/// Whether anything says that the pod is an end of a VPN: the annotation, or vpn2's variables.
pub fn is_vpn_pod(pod: &Pod) -> bool {
    let has_variables = pod.containers().any(|container| container.variable("SEED_POD_NETWORK").is_some());
    pod.config_annotation().is_some() || has_variables
}

/// The pod's own `KUBERNETES_SERVICE_HOST`, or else that of this process, which is in the same cluster.
pub fn api_server(pod: &Pod) -> Option<String> {
    const NAME: &str = "KUBERNETES_SERVICE_HOST";
    pod.variable_values(NAME).next().map(|(_, host)| host.into()).or_else(|| std::env::var(NAME).ok())
}

fn from_annotation(text: &str) -> RawSettings {
    let refuse = |cause| RawSettings::unreadable(CONFIG_ANNOTATION, cause);
    if text.len() > MAX_BYTES {
        return refuse(too_long());
    }
    // With YAML aliases, a short text could expand far beyond the limit.
    let mut budget = Budget::default();
    budget.max_aliases = 0;
    match check_yaml_budget(text, budget, EnforcingPolicy::AllContent) {
        Ok(report) if report.aliases > 0 => refuse("it has a YAML alias; write the value out".into()),
        Ok(report) if report.breached.is_some() => refuse("it is too complex; write lines such as `side: seed`".into()),
        _ => RawSettings::from_text(CONFIG_ANNOTATION, text),
    }
}

fn too_long() -> String {
    format!("it is longer than the limit of {} KiB", MAX_BYTES >> 10)
}

/// A variable whose value cannot be known is a fault, since a plan without it would be wrong. It is no fault if the
/// annotation sets the same key, and so overrides it.
fn from_variables(pod: &Pod, overridden: &[Key]) -> RawSettings {
    let faults = RefCell::new(Vec::new());
    let raw = RawSettings::from_vpn2(|name| {
        let key = key_of_variable(name)?;
        match variable(pod, name) {
            Ok(value) => value.map(String::from),
            Err(_) if overridden.contains(&key) => None,
            Err(cause) => {
                faults.borrow_mut().push(format!("{name}: {cause}; give {key} in the annotation {CONFIG_ANNOTATION}"));
                None
            }
        }
    });
    faults.into_inner().into_iter().fold(raw, RawSettings::with_fault)
}

/// The key that one of vpn2's variables sets. It is found by reading an environment that has only this variable.
fn key_of_variable(name: &str) -> Option<Key> {
    let settings = RawSettings::from_vpn2(|other| (other == name).then(|| "true".into()));
    settings.entries().next().map(|(key, _)| key)
}

/// The value on which all containers that set the variable agree. The error says why there is no usable value.
fn variable<'a>(pod: &'a Pod, name: &'a str) -> Result<Option<&'a str>, String> {
    for container in pod.containers() {
        if container.variable(name).is_some_and(|variable| variable.value_from.is_some()) {
            return Err(format!("the container {} has it from valueFrom, which twinat does not read", container.name));
        }
    }
    let mut values = pod.variable_values(name);
    let Some((first, value)) = values.next() else { return Ok(None) };
    match values.find(|&(_, other)| other != value) {
        Some((second, _)) => Err(format!("the containers {first} and {second} have different values")),
        None if value.len() > MAX_BYTES => Err(too_long()),
        None => Ok(Some(value)),
    }
}

fn from_container_names(pod: &Pod) -> RawSettings {
    let looks_like_seed = pod.has_container(VPN_SERVER_CONTAINER) || pod.has_container(API_SERVER_CONTAINER);
    let looks_like_shoot = pod.has_container_with_prefix(VPN_SHOOT_CONTAINER_PREFIX);
    let side = match (looks_like_seed, looks_like_shoot) {
        (true, false) => Some(Side::Seed),
        (false, true) => Some(Side::Shoot),
        _ => None,
    };
    let mut raw = RawSettings::default();
    raw.set(Key::Side, Origin::Vpn2("the containers' names"), side.map(|side| side.to_string()));
    raw
}

#[cfg(test)]
mod tests {
    use nat_core::{Compat, Topology};
    use serde_json::{Value, json};

    use super::*;
    use crate::kube::pod::Exemption;

    const RANGES: [(&str, &str); 2] = [("SEED_POD_NETWORK", "10.1.0.0/16"), ("SHOOT_POD_NETWORKS", "10.1.0.0/16")];

    fn container(name: &str, more: &[(&str, &str)]) -> Value {
        let env: Vec<_> =
            RANGES.iter().chain(more).map(|(name, value)| json!({"name": name, "value": value})).collect();
        json!({"name": name, "env": env})
    }

    fn pod(containers: &[Value], annotation: &str) -> Pod {
        let metadata = json!({"annotations": {CONFIG_ANNOTATION: annotation}});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"containers": containers}})).unwrap()
    }

    fn faults(pod: &Pod) -> String {
        config(pod).unwrap_err().0.join("\n")
    }

    #[test]
    fn gardeners_pods_need_no_annotation() {
        let (ha, shoot) = (("IS_HA", "true"), ("IS_SHOOT_CLIENT", "true"));
        let api_server = json!({"name": "kube-apiserver"});
        for (containers, expected) in [
            (vec![container("vpn-seed-server", &[])], Ok((Side::Seed, Topology::NonHa))),
            (vec![container("vpn-shoot", &[shoot])], Ok((Side::Shoot, Topology::NonHa))),
            (vec![container("vpn-shoot-s0", &[shoot, ha])], Ok((Side::Shoot, Topology::Ha))),
            (vec![api_server.clone(), container("vpn-client-0", &[ha])], Ok((Side::Seed, Topology::Ha))),
            (vec![container("vpn-seed-server", &[ha])], Err(Exemption::HaServer)),
            (vec![api_server], Err(Exemption::NoVpnClient)),
            (vec![container("vpn-shoot", &[shoot]), container("twinat", &[])], Err(Exemption::Sidecar)),
        ] {
            let pod = pod(&containers, "");
            let found = Exemption::of(&pod).map_or_else(|| Ok(config(&pod).unwrap().raw.settings().unwrap()), Err);
            assert!(found.iter().all(|settings| settings.shared.compat == Compat::Vpn2));
            assert_eq!(found.map(|settings| (settings.end.side, settings.shared.topology)), expected, "{containers:?}");
        }
    }

    #[test]
    fn the_side_of_an_unknown_pod_is_not_guessed() {
        assert!(faults(&pod(&[container("openvpn", &[])], "")).contains("side"));
        assert_eq!(
            config(&pod(&[container("openvpn", &[])], "side: shoot")).unwrap().seed_shoot().unwrap().end.side,
            Side::Shoot
        );
        assert!(faults(&pod(&[json!({"name": "web"})], "")).contains("no container has vpn2's variables"));
    }

    #[test]
    fn a_pod_cannot_be_a_site() {
        let sites = "{site: a, sites: {a: {networks: 10.1.0.0/24}, b: {networks: 10.2.0.0/24}}}";
        assert!(faults(&pod(&[container("vpn-seed-server", &[])], sites)).contains("cannot be a site"));
    }

    #[test]
    fn the_annotation_replaces_only_its_own_keys() {
        let pod = pod(&[container("vpn-seed-server", &[])], "\u{feff}shoot-pods:\r\n- 10.2.0.0/16\r\n");
        let settings = config(&pod).unwrap().raw.settings().unwrap();
        let reals: Vec<_> = settings.shared.plan.mappings().iter().map(|mapping| mapping.real.to_string()).collect();
        assert_eq!(reals, ["10.1.0.0/16", "10.2.0.0/16"]);
    }

    #[test]
    fn an_annotation_names_nothing_outside_its_namespace() {
        for (text, word) in [
            ("listen: 127.0.0.1:1", "belongs to the node agent"),
            ("log-level: trace", "belongs to the node agent"),
            ("config: other.yaml", "unknown key"),
            ("tunnel: ../all", "tunnel"),
        ] {
            assert!(faults(&pod(&[container("vpn-seed-server", &[])], text)).contains(word), "{text}");
        }
    }

    #[test]
    fn one_pod_cannot_take_much_memory() {
        let server = |nodes: &str| [container("vpn-seed-server", &[("SHOOT_NODE_NETWORKS", nodes)])];
        let ranges =
            |count: u32| (0..count).map(|at| format!("10.2.{}.{}/30,", at / 64, at % 64 * 4)).collect::<String>();
        assert!(config(&pod(&server(&ranges(1000)), &format!("shoot-services: {}", ranges(1000)))).is_ok());
        assert!(faults(&pod(&server(&ranges(2000)), "")).contains("16 KiB"));
        assert!(faults(&pod(&server(""), &format!("shoot-services: {}", ranges(2000)))).contains("16 KiB"));
        for text in ["shoot-nodes: [&a 10.2.0.0/16, *a]", "\u{feff}&a shoot-nodes: [*a]", "a: &a b\nc: *a\nd: ["] {
            assert!(faults(&pod(&server(""), text)).contains("alias"), "{text}");
        }
        assert!(config(&pod(&server(""), "tunnel: tun*")).is_ok());
    }

    #[test]
    fn a_variable_that_cannot_be_known_needs_the_annotation() {
        let indirect = json!({"name": "b", "env": [{"name": "SHOOT_NODE_NETWORKS", "valueFrom": {"fieldRef": {}}}]});
        let differing = container("b", &[("SHOOT_NODE_NETWORKS", "10.3.0.0/16")]);
        for (other, word) in [(indirect, "valueFrom"), (differing, "different values")] {
            let containers = [container("vpn-seed-server", &[("SHOOT_NODE_NETWORKS", "10.2.0.0/16")]), other];
            assert!(faults(&pod(&containers, "")).contains(word));
            assert!(config(&pod(&containers, "shoot-nodes: 10.4.0.0/16")).is_ok());
        }
    }
}
